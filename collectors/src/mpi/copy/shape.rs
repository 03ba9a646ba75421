//! Reads the envelope of a request whose layout was learned.
//!
//! No field is taken at its word. We guess the envelope, post a twin with it, and accept the guess
//! only if the two requests agree wherever an envelope leaves a mark.

use itertools::Itertools;
use snapshot::{Peer, Rank};

use super::communicators::Comm;
use super::library::{Answer, Handle, Library};
use super::places::{Object, Place};
use super::trial::{Kind, Trial};

/// Where no field hints at the peer, only so many of the nearest are tried.
const MOST_PEERS: usize = 256;

/// A copy cannot connect, so it may fail to send to a peer. It gives up after so many.
pub const MOST_REFUSED: usize = 4;

/// Some bits of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field {
    pub place: Place,
    pub mask: u64,
}

/// The last thing that decides a mark's value, in the order that they are guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Form,
    Comm,
    Peer,
}

/// The requests of one kind that have the same wildcards.
#[derive(Clone, Default)]
pub struct Form {
    pub any_peer: bool,
    pub any_tag: bool,
    pub tag: Option<Field>,
    /// Fields that may hold the peer's number, in its communicator or in the world.
    pub hints: Vec<Field>,
    /// What the envelope decides, whatever else was posted before.
    pub marks: Vec<(Source, Field)>,
}

pub struct Shape {
    pub kind: Kind,
    /// As [`Object::of`] takes it.
    pub entry: Option<i64>,
    pub forms: Vec<Form>,
    /// It does not always show the tag.
    pub is_vague: bool,
}

/// What a request has in the fields of a [`Form`].
pub struct Values {
    tag: Option<u64>,
    hints: Vec<u64>,
    marks: Vec<Option<u64>>,
}

/// An envelope, with the parts of it that its request does show.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub trial: Trial,
    pub has_comm: bool,
    pub has_peer: bool,
    pub has_tag: bool,
}

impl Field {
    pub fn of(self, word: u64) -> u64 {
        (word & self.mask) >> self.mask.trailing_zeros()
    }

    fn read(self, library: &mut Library, request: &Object) -> Option<u64> {
        Some(self.of(request.read(library, self.place)?))
    }
}

impl Found {
    pub fn contradicts(self, truth: Trial) -> bool {
        (self.has_comm && self.trial.comm != truth.comm)
            || (self.has_peer && self.trial.peer != truth.peer)
            || (self.has_tag && self.trial.tag != truth.tag)
    }
}

impl Shape {
    /// For each form.
    pub fn read(&self, library: &mut Library, request: Handle) -> Answer<Vec<Values>> {
        let request = Object::of(library, request, self.entry)?;
        let mut read = |field: &Field| field.read(library, &request);
        let values = self.forms.iter().map(|form| Values {
            tag: form.tag.as_ref().and_then(&mut read),
            hints: form.hints.iter().filter_map(&mut read).collect(),
            marks: form.marks.iter().map(|it| read(&it.1)).collect(),
        });
        Ok(values.collect())
    }

    pub fn identify(
        &self,
        library: &mut Library,
        comms: &[Comm],
        own: Rank,
        values: &[Values],
    ) -> Option<Found> {
        let mut all = self.forms.iter().zip(values).filter_map(|(form, values)| {
            let trial = self.search(library, comms, own, form, values)?;
            let shows = |source| form.marks.iter().any(|it| it.0 == source);
            let has_comm = shows(Source::Comm) || shared(comms).count() <= 1;
            Some(Found {
                trial,
                has_comm,
                has_peer: form.any_peer || (has_comm && shows(Source::Peer)),
                has_tag: form.any_tag || form.tag.is_some(),
            })
        });
        let mut found = all.next()?;
        // A library may leave it to its network to tell a wildcard from tag 0.
        found.has_tag &= found.trial.tag != Some(0) || all.next().is_none();
        Some(found)
    }

    fn search(
        &self,
        library: &mut Library,
        comms: &[Comm],
        own: Rank,
        form: &Form,
        values: &Values,
    ) -> Option<Trial> {
        let tag = (!form.any_tag).then_some(values.tag.unwrap_or(0) as i32);
        let mut tries_left = MOST_REFUSED;
        for comm in comms {
            let peers = match form.any_peer {
                true => vec![None],
                false => likely_peers(comm, own, &values.hints).map(Some).collect(),
            };
            for peer in peers {
                let (kind, comm) = (self.kind, comm.handle);
                let trial = Trial {
                    kind,
                    comm,
                    peer,
                    tag,
                };
                let Some(difference) =
                    library.experiment(|it| self.difference(it, trial, form, values))
                else {
                    tries_left = tries_left.checked_sub(1)?;
                    continue;
                };
                match difference {
                    None => return Some(trial),
                    Some(Source::Form) if comm == library.constants.world => return None,
                    Some(Source::Form | Source::Comm) => break,
                    Some(Source::Peer) => {}
                }
            }
        }
        None
    }

    /// The first thing that a twin differs by, if it does.
    fn difference(
        &self,
        library: &mut Library,
        trial: Trial,
        form: &Form,
        values: &Values,
    ) -> Answer<Option<Source>> {
        let twin = trial.post(library, 0)?;
        let twin = Object::of(library, twin, self.entry)?;
        let pairs = form.marks.iter().zip(&values.marks);
        let differing = pairs.filter(|&(&(_, field), &value)| field.read(library, &twin) != value);
        Ok(differing.map(|(mark, _)| mark.0).min())
    }
}

/// Those on which there is someone else to exchange messages with.
pub fn shared(comms: &[Comm]) -> impl Iterator<Item = &Comm> {
    comms.iter().filter(|it| it.peers.len() > 1 || it.is_inter)
}

/// Peers by their numbers in `comm`: those hinted at, then the nearest, then the rank itself.
pub fn likely_peers(comm: &Comm, own: Rank, hints: &[u64]) -> impl Iterator<Item = i32> + use<> {
    let number_of = |rank| comm.peers.iter().position(|&it| it == Peer::Rank(rank));
    let (size, own) = (comm.peers.len(), number_of(own));
    let centre = own.unwrap_or(0);
    let hinted = (hints.iter()).flat_map(|&it| [Some(it as usize), number_of(Rank(it as u32))]);
    let hinted = hinted
        .flatten()
        .filter(|&it| it < size && Some(it) != own)
        .collect_vec();
    let around =
        (1..=size.min(MOST_PEERS)).flat_map(move |step| [centre + step, centre + size - step]);
    let all = hinted.into_iter().chain(around.map(move |it| it % size));
    let others = all.unique().filter(move |&it| Some(it) != own);
    others.take(MOST_PEERS).chain(own).map(|it| it as i32)
}
