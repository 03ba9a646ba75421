//! Describes a send or a receive, with what nearly fits it if nothing does.

use std::sync::OnceLock;

use petgraph::graph::{DiGraph, NodeIndex};
use snapshot::shared::{Flow, Message, Request};
use snapshot::{CommId, Envelope, Lookup, Operation, Peer, Rank, Record, SendMode, StackId, Tag};

use super::components::components;
use crate::facts::{
    COMM, Direction, Endpoint, Endpoints, FROM, Facts, HashMap, MatchState, Offers, Pattern, TAG,
    TO,
};

/// The one field in which a near miss differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Difference {
    Tag,
    Communicator,
    Source,
    Destination,
}

/// An operation without a partner that would fit but for one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NearMiss {
    pub difference: Difference,
    /// The rank that posted it or, for an unreceived message, holds it.
    pub rank: Rank,
    pub direction: Direction,
    pub envelope: Envelope,
    /// Its sender awaits just such a message in return, so it looks like the next round of an
    /// exchange rather than a mistake.
    pub later_round: bool,
    /// Where an unreceived message was sent.
    pub sent_at: Option<StackId>,
}

/// One rank's point-to-point operation or unreceived message, and how it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    pub rank: Rank,
    pub direction: Direction,
    pub envelope: Envelope,
    pub state: MatchState,
    pub near_miss: Option<NearMiss>,
    /// A call of the rank is waiting for it.
    pub awaited: bool,
    pub synchronous: bool,
    pub inferred: bool,
    pub posted_at: Option<StackId>,
}

impl Pending {
    fn of(own: &Endpoint, state: MatchState) -> Self {
        Self {
            rank: own.rank,
            direction: own.direction,
            envelope: own.envelope,
            state,
            near_miss: None,
            awaited: false,
            synchronous: false,
            inferred: own.inferred,
            posted_at: None,
        }
    }
}

/// The program's own operations and messages that nothing could fit.
pub struct Strays {
    offers: Offers,
    receives: Endpoints,
    receives_by_tag: OnceLock<HashMap<(Option<CommId>, Tag), usize>>,
    /// By a rank's place in the snapshot, one node for all ranks on its ring of leads.
    rings: OnceLock<Vec<NodeIndex>>,
    /// The flows that show where their latest message was sent, by its receiver, communicator and tag.
    sited_flows: Lookup<Flow, Option<(Rank, Option<CommId>, Tag)>>,
}

impl Default for Strays {
    fn default() -> Self {
        Self {
            offers: Offers::default(),
            receives: Endpoints::new(Direction::Receive),
            receives_by_tag: OnceLock::new(),
            rings: OnceLock::new(),
            sited_flows: Lookup::new(Record::sent, |sender, it| {
                let key = (it.peer.of(sender), Some(it.comm), Tag::Value(it.last_tag));
                it.last_site.and(Some(key))
            }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub facts: Facts<'a>,
    pub strays: &'a Strays,
}

impl Describer<'_> {
    fn is_stray(self, it: &Endpoint) -> bool {
        let is_plain = !is_the_librarys(self.facts, it) && !it.matched && it.is_certain();
        is_plain && self.facts.matching().partner(it).is_none()
    }

    fn stray_offer(self, pattern: Pattern) -> Option<Endpoint> {
        (self.strays.offers).find(self.facts.snapshot, pattern, |it| self.is_stray(it))
    }

    fn stray_receive(self, pattern: Pattern) -> Option<Endpoint> {
        (self.strays.receives).find(self.facts.snapshot, pattern, |it| self.is_stray(it))
    }

    /// `None` for a message of the library's own.
    pub fn unreceived(self, rank: Rank, message: &Message) -> Option<Pending> {
        let own = Endpoint::of_message(rank, message);
        (!is_the_librarys(self.facts, &own)).then(|| Pending::of(&own, MatchState::Unmatched))
    }

    /// `None` unless the request is point-to-point, and the program's own.
    pub fn pending(self, rank: Rank, request: &Request, awaited: bool) -> Option<Pending> {
        let (own, matcher) = (Endpoint::of_request(rank, request)?, self.facts.matching());
        if is_the_librarys(self.facts, &own) {
            return None;
        }
        let state = matcher.state(rank, request);
        let is_stray =
            state <= MatchState::Unsure && own.is_certain() && !matcher.is_held_back(&own);
        Some(Pending {
            near_miss: is_stray.then(|| self.near_miss(&own)).flatten(),
            awaited,
            synchronous: matches!(request.operation, Operation::Send(_, SendMode::Synchronous)),
            posted_at: request.posted_at,
            ..Pending::of(&own, state)
        })
    }

    /// How many receives in the whole job lack a message of this tag and communicator.
    pub fn receives_lacking(self, envelope: &Envelope) -> usize {
        let counts = self.strays.receives_by_tag.get_or_init(|| {
            let mut counts = HashMap::default();
            let sort = |it: Endpoint| {
                self.is_stray(&it)
                    .then_some((it.envelope.comm, it.envelope.tag))
            };
            for sort in self.strays.receives.pick(self.facts.snapshot, sort) {
                *counts.entry(sort).or_default() += 1;
            }
            counts
        });
        *counts.get(&(envelope.comm, envelope.tag)).unwrap_or(&0)
    }

    /// Ranks cannot each be a round ahead of the next all the way round, so a ring of such leads
    /// counts for nothing.
    fn is_of_later_round(self, offer: &Endpoint) -> bool {
        let (snapshot, strays) = (self.facts.snapshot, self.strays);
        let awaits_reply = |offer: &Endpoint| {
            let reply = offer.pattern().reversed();
            self.stray_receive(reply).is_some()
                && self.stray_offer(reply.ignoring(TAG | COMM)).is_none()
        };
        // A rank that was not read claims no lead, so is on no ring.
        let lead = |offer: &Endpoint| {
            let Peer::Rank(peer) = offer.envelope.peer else {
                return None;
            };
            let (own, peer) = (snapshot.place_of(offer.rank)?, snapshot.place_of(peer)?);
            Some(match offer.direction {
                Direction::Send => (own as u32, peer as u32),
                _ => (peer as u32, own as u32),
            })
        };
        let rings = strays.rings.get_or_init(|| {
            let ahead =
                |it: Endpoint| (self.is_stray(&it) && awaits_reply(&it)).then(|| lead(&it))?;
            let leads = DiGraph::<(), ()>::from_edges(strays.offers.pick(snapshot, &ahead));
            components(&leads, |_| true)
        });
        let ring = |place: u32| rings.get(place as usize);
        let is_on_a_ring = |(one, other)| ring(one).is_some() && ring(one) == ring(other);
        awaits_reply(offer) && !lead(offer).is_some_and(is_on_a_ring)
    }

    fn near_miss(self, own: &Endpoint) -> Option<NearMiss> {
        const FIELDS: [(Difference, u8); 4] = [
            (Difference::Tag, TAG),
            (Difference::Communicator, COMM),
            (Difference::Source, FROM),
            (Difference::Destination, TO),
        ];
        // A wrong peer is told from the receiver's side only, so that it is told once.
        let fields = match (own.direction, own.envelope.peer) {
            (Direction::Receive | Direction::Probe, Peer::Rank(_)) => &FIELDS[..],
            _ => &FIELDS[..2],
        };
        let find = |pattern| match own.direction {
            Direction::Send => self.stray_receive(pattern),
            _ => self.stray_offer(pattern),
        };
        // Whatever fits but for its tag or its communicator is found by this one search.
        let fields = match find(own.pattern().ignoring(TAG | COMM)) {
            None => &fields[2..],
            // A probe takes no message, so a stray may fit it exactly.
            Some(_) if find(own.pattern()).is_some() => return None,
            Some(_) => fields,
        };
        fields.iter().find_map(|&(difference, field)| {
            let stray = find(own.pattern().ignoring(field))?;
            let later_round = own.direction != Direction::Send && self.is_of_later_round(&stray);
            // In a stalled exchange, every rank holds the next message of its other neighbours.
            (!later_round || field & (FROM | TO) == 0).then(|| NearMiss {
                difference,
                rank: stray.rank,
                direction: stray.direction,
                envelope: stray.envelope,
                later_round,
                sent_at: self.send_site(&stray),
            })
        })
    }

    fn send_site(self, message: &Endpoint) -> Option<StackId> {
        let (snapshot, it) = (self.facts.snapshot, message.envelope);
        let (Direction::Unreceived, Peer::Rank(sender)) = (message.direction, it.peer) else {
            return None;
        };
        let (flows, key) = (&self.strays.sited_flows, (message.rank, it.comm, it.tag));
        (flows.last(&snapshot.ranks, snapshot.rank(sender)?, Some(key))?).last_site
    }
}

fn is_the_librarys(facts: Facts, it: &Endpoint) -> bool {
    let disguised = &facts.collectives.disguised;
    it.internal
        || match it.direction {
            Direction::Unreceived => disguised.has_message(it.rank, &it.envelope),
            _ => disguised.has_request(it.rank, &it.envelope),
        }
}
