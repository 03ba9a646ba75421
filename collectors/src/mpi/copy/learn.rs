//! Learns where a library keeps the envelope of a request.
//!
//! Each trial starts from the same memory, so two that differ in one part of the envelope differ
//! only where that part leaves its mark. What also depends on the buffer, or on earlier requests,
//! is then struck out. A shape counts only if it predicts trials that it was not learned from.

use std::collections::BTreeMap;

use itertools::Itertools;
use snapshot::Rank;

use super::communicators::Comm;
use super::library::{Answer, Handle, Library, OUT, SECOND, mpi};
use super::marks::{CLASS, differences, distance, holding, is_steady, kind_mark};
use super::places::{Base, Dump, Object};
use super::shape::{Field, Form, MOST_REFUSED, Shape, Source, likely_peers, shared};
use super::trial::{self, Kind, Trial};

/// Cut to the library's range, each bit differs between the first two. The last is for the check.
const TAGS: [i32; 4] = [0x2b6c_5a17, 0x5493_a5e8, 0x1ed4_7331, 0x34f2_6e09];
const WILDCARDS: [(bool, bool); 4] = [(false, false), (true, false), (false, true), (true, true)];
const MOST_COMMS: usize = 4;
/// How many pasts a mark must be steady in.
const PASTS: i32 = 4;

/// A library may lay out a request for another host in another way than one for a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Near,
    Far,
}

struct Learner<'a> {
    comms: &'a [Comm],
    own: Rank,
    reach: Reach,
    base: Trial,
    /// All ones.
    most_tag: i32,
    entry: Option<i64>,
}

/// A form, with what it was learned from.
struct Learned {
    form: Form,
    pasts: Vec<Dump>,
    /// With tag 0, for which a wildcard is most easily mistaken.
    zero: Dump,
}

impl Learned {
    /// The few fields that tell it from another form.
    fn marks_against<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Field> + 'a {
        let tag = self.form.tag.or(other.form.tag);
        // A field that the peer or the communicator decides is a mark already.
        let is_taken = |field| {
            self.form
                .marks
                .iter()
                .any(|it| it.1 == field && it.0 != Source::Form)
        };
        let pairs = [(&self.pasts[0], &other.pasts[0]), (&self.zero, &other.zero)];
        pairs.into_iter().flat_map(move |(own, theirs)| {
            let is_fit = |&it: &Field| {
                is_steady(&self.pasts, it) && is_steady(&other.pasts, it) && !is_taken(it)
            };
            differences(own, theirs)
                .filter(is_fit)
                .min_set_by_key(|&it| distance(it, tag))
        })
    }
}

pub fn learn(
    library: &mut Library,
    comms: &[Comm],
    own: Rank,
    kind: Kind,
    reach: Reach,
) -> Option<Shape> {
    let world = comms.first()?;
    let most_tag = library.attempt(|it| {
        mpi!(
            it,
            "Comm_get_attr",
            world.handle,
            it.constants.tag_bound_key,
            OUT,
            SECOND
        )?;
        let bound = it.pointer(OUT)?;
        Ok(((1u32 << (it.int(bound)?.max(0x7fff) as u32 + 1).ilog2()) - 1) as i32)
    })?;
    let others = likely_peers(world, own, &[]).filter(|_| reach == Reach::Near);
    let peers = peer_at(world, own, reach)
        .into_iter()
        .chain(others)
        .unique();
    let mut trials = peers.take(MOST_REFUSED).map(|peer| Trial {
        kind,
        comm: world.handle,
        peer: Some(peer),
        tag: Some(TAGS[0] & most_tag),
    });
    let base = trials.find(|trial| library.experiment(|it| trial.post(it, 0)).is_some())?;
    let mut learner = Learner {
        comms,
        own,
        reach,
        base,
        most_tag,
        entry: None,
    };
    let plain = learner.shape(library);
    if kind.is_send() || plain.as_ref().is_some_and(|it| !it.is_vague) {
        return plain;
    }
    let entry = library.experiment(|it| {
        let (request, tag) = (base.post(it, 0)?, TAGS[0] & most_tag);
        Ok(Object::of(it, request, None)?.entry_offset(it, tag as u64, most_tag as u64))
    });
    learner.entry = entry.flatten();
    learner.entry.and_then(|_| learner.shape(library)).or(plain)
}

fn peer_at(comm: &Comm, own: Rank, reach: Reach) -> Option<i32> {
    let (nearest, size) = (
        likely_peers(comm, own, &[]).next()?,
        comm.peers.len() as i32,
    );
    Some(match reach {
        Reach::Near => nearest,
        Reach::Far => (nearest + (size - 2).max(0) / 2) % size,
    })
}

fn with_wildcards(trial: Trial, (any_peer, any_tag): (bool, bool)) -> Trial {
    Trial {
        peer: trial.peer.filter(|_| !any_peer),
        tag: trial.tag.filter(|_| !any_tag),
        ..trial
    }
}

impl Learner<'_> {
    /// Style 0 has no past.
    fn dump(&self, library: &mut Library, trial: Trial, style: i32) -> Option<Dump> {
        library.experiment(|it| {
            let request = self.post_after_others(it, trial, style)?;
            Ok(Object::of(it, request, self.entry)?.dump(it))
        })
    }

    fn wildcards(&self) -> &'static [(bool, bool)] {
        &WILDCARDS[..if self.base.kind.is_send() { 1 } else { 4 }]
    }

    /// Peers in the world that differ from `first` in each quarter of their numbers.
    fn other_peers(&self, first: i32) -> impl Iterator<Item = i32> {
        let size = self.comms[0].peers.len() as i32;
        let flipped = [1, 2, 1 << 16].map(|bit| first ^ bit);
        let all = flipped.into_iter().chain([first ^ 3, 0, size - 1]).unique();
        let others = all.filter(move |&it| it < size && it != first);
        // A message to oneself may take another way, so it is the last resort.
        others.filter(move |&it| it != self.own.0 as i32 || size == 2)
    }

    fn shape(&self, library: &mut Library) -> Option<Shape> {
        let mut learned = Vec::new();
        for &wildcards in self.wildcards() {
            let trial = with_wildcards(self.base, wildcards);
            let pasts: Option<Vec<_>> = (0..=PASTS)
                .map(|style| self.dump(library, trial, style))
                .collect();
            let zero = self.dump(
                library,
                Trial {
                    tag: trial.tag.and(Some(0)),
                    ..trial
                },
                0,
            );
            learned.extend(pasts.zip(zero).and_then(|(pasts, zero)| {
                let form = self.form(library, trial, &pasts)?;
                Some(Learned { form, pasts, zero })
            }));
        }
        let mut forms = Vec::new();
        for (own, form) in learned.iter().enumerate() {
            let mut marks = form.form.marks.clone();
            for other in learned.iter().enumerate().filter(|it| it.0 != own) {
                marks.extend(form.marks_against(other.1).map(|it| (Source::Form, it)));
            }
            let marks = marks.into_iter().sorted().dedup().collect();
            forms.push(Form {
                marks,
                ..form.form.clone()
            });
        }
        let (kind, entry) = (self.base.kind, self.entry);
        self.check(
            library,
            Shape {
                kind,
                entry,
                forms,
                is_vague: false,
            },
        )
    }

    fn form(&self, library: &mut Library, base: Trial, pasts: &[Dump]) -> Option<Form> {
        if base.kind == Kind::AnySend {
            let marks = self.marks_of_a_send(library, pasts)?;
            return Some(Form {
                marks,
                ..Form::default()
            });
        }
        let (first, mut marks, mut hints) = (&pasts[0], BTreeMap::new(), Vec::new());
        let mut note = |source: Source, other: &Dump| {
            marks.extend(
                differences(first, other)
                    .filter(|&it| is_steady(pasts, it))
                    .map(|it| (it, source)),
            );
        };
        let mut tag = None;
        if base.tag.is_some() {
            let [one, other] = [1, 2].map(|it| {
                self.dump(
                    library,
                    Trial {
                        tag: Some(TAGS[it] & self.most_tag),
                        ..base
                    },
                    0,
                )
            });
            let dumps = [(TAGS[0], first), (TAGS[1], &one?), (TAGS[2], &other?)];
            tag = holding(&dumps, self.most_tag as u64).find(|&it| is_steady(pasts, it));
        }
        for comm in shared(self.comms).skip(1).take(MOST_COMMS) {
            let peer = base.peer.and(peer_at(comm, self.own, self.reach));
            let trial = Trial {
                comm: comm.handle,
                peer,
                ..base
            };
            self.dump(library, trial, 0)
                .inspect(|it| note(Source::Comm, it));
        }
        for (own, peer) in base
            .peer
            .into_iter()
            .flat_map(|own| self.other_peers(own).map(move |it| (own, it)))
        {
            let Some(dump) = self.dump(
                library,
                Trial {
                    peer: Some(peer),
                    ..base
                },
                0,
            ) else {
                continue;
            };
            note(Source::Peer, &dump);
            if hints.is_empty() && (peer ^ own) & 1 == 1 {
                let mask = (self.comms[0].peers.len() as u64).next_power_of_two() - 1;
                hints = holding(&[(own, first), (peer, &dump)], mask)
                    .filter(|&it| is_steady(pasts, it))
                    .collect();
            }
        }
        // Far from a request, what seems to be its mark may be the state of a queue or a connection.
        let is_near = |field: &Field| {
            let beside = tag.filter(|it| it.place.base == field.place.base);
            let is_pointer = field.mask == u64::MAX;
            let is_close = |it: Field| it.place.offset.abs_diff(field.place.offset) <= 32;
            // A send may name its peer only by a pointer to their connection.
            field.place.base == Base::Request
                || beside.is_some_and(|it| is_close(it) || (is_pointer && base.kind.is_send()))
        };
        let mut kept = Vec::from_iter(tag.map(|it| (Source::Form, it)));
        for source in [Source::Comm, Source::Peer] {
            let own = marks.iter().filter(|it| *it.1 == source).map(|it| *it.0);
            let nearest = own
                .clone()
                .min_by_key(|&it| distance(it, tag))
                .map(|it| it.place);
            kept.extend(
                own.filter(|it| is_near(it) || Some(it.place) == nearest)
                    .map(|it| (source, it)),
            );
        }
        if base.kind.is_send() {
            kept.extend(self.marks_of_a_send(library, pasts).into_iter().flatten());
        }
        Some(Form {
            any_peer: base.peer.is_none(),
            any_tag: base.tag.is_none(),
            tag,
            hints,
            marks: kept,
        })
    }

    /// What tells a send from a receive, and from a request of any other kind.
    fn marks_of_a_send(
        &self,
        library: &mut Library,
        sends: &[Dump],
    ) -> Option<Vec<(Source, Field)>> {
        let kind = Kind::Receive;
        let receive = self.dump(library, Trial { kind, ..self.base }, 0)?;
        let class = library.is_open_mpi().then_some(CLASS);
        let marks = class.into_iter().chain([kind_mark(sends, &receive)?]);
        Some(marks.map(|it| (Source::Form, it)).collect())
    }

    /// Posts it among others like it, and into memory that requests unlike it have used.
    fn post_after_others(&self, library: &mut Library, trial: Trial, style: i32) -> Answer<Handle> {
        if style > 1 {
            trial.post(library, style + 1)?;
        }
        if style > 0 {
            let last = shared(self.comms).last().unwrap_or(&self.comms[0]);
            let unlike = Trial {
                kind: Kind::Receive,
                comm: last.handle,
                peer: likely_peers(last, self.own, &[]).nth(1).or(Some(0)),
                tag: Some(TAGS[1] & self.most_tag),
            };
            let unlike = with_wildcards(unlike, WILDCARDS[style as usize % WILDCARDS.len()]);
            for other in [
                unlike.post(library, style + 2)?,
                unlike.post(library, style)?,
            ] {
                trial::cancel(library, other)?;
            }
        }
        let request = trial.post(library, style)?;
        if style > 2 {
            trial.post(library, 0)?;
        }
        Ok(request)
    }

    /// Drops the forms that predict nothing, and the whole shape if it ever predicts wrongly.
    fn check(&self, library: &mut Library, mut shape: Shape) -> Option<Shape> {
        let identify = |library: &mut Library, trial: Trial, style| {
            let values = library.experiment(|it| {
                let request = self.post_after_others(it, trial, style)?;
                shape.read(it, request)
            })?;
            shape.identify(library, self.comms, self.own, &values)
        };
        let (world, last) = (
            &self.comms[0],
            shared(self.comms).last().unwrap_or(&self.comms[0]),
        );
        let other_reach = if self.reach == Reach::Near {
            Reach::Far
        } else {
            Reach::Near
        };
        let mut predicted = Vec::new();
        let trials = [
            (world, self.base.peer, TAGS[3], 1),
            (
                world,
                peer_at(world, self.own, other_reach),
                TAGS[3] >> 8,
                3,
            ),
            (last, peer_at(last, self.own, self.reach), 0, 2),
        ];
        for (comm, peer, tag, style) in trials {
            let trial = Trial {
                comm: comm.handle,
                peer,
                tag: Some(tag & self.most_tag),
                ..self.base
            };
            for &wildcards in self.wildcards() {
                let trial = with_wildcards(trial, wildcards);
                match identify(library, trial, PASTS + style) {
                    Some(found) if found.contradicts(trial) => return None,
                    found => predicted.extend(found.map(|it| (wildcards, it.has_tag))),
                }
            }
            let receive = Trial {
                kind: Kind::Receive,
                ..trial
            };
            if trial.kind.is_send() && identify(library, receive, PASTS + style).is_some() {
                return None;
            }
        }
        shape.is_vague = predicted.is_empty() || predicted.iter().any(|it| !it.1);
        shape.forms.retain(|form| {
            predicted
                .iter()
                .any(|it| it.0 == (form.any_peer, form.any_tag))
        });
        Some(shape)
    }
}
