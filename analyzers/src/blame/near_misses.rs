//! Describes a send or a receive, with what nearly fits it if nothing does.

use std::sync::OnceLock;

use petgraph::graph::{DiGraph, NodeIndex};
use snapshot::{
    CommId, Envelope, Message, Operation, Peer, Rank, Request, SendMode, Snapshot, StackId, Tag,
};

use super::components::components;
use crate::facts::{
    COMM, Direction, Endpoint, FROM, Facts, HashMap, MatchState, PatternIndex, Slot, TAG, TO,
    offers, posted,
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
            envelope: *own.envelope,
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
    offers: PatternIndex<Slot>,
    receives: PatternIndex<Slot>,
    receives_by_tag: OnceLock<HashMap<(Option<CommId>, Tag), usize>>,
    /// By a rank's place in the snapshot, one node for all ranks on its ring of leads.
    rings: OnceLock<Vec<NodeIndex>>,
    /// Where the latest message of a tag was sent, by its sender, receiver and communicator.
    send_sites: HashMap<(Peer, Rank, Option<CommId>, Tag), StackId>,
}

impl Strays {
    pub fn new(facts: Facts) -> Self {
        let stray = |(slot, it): (Slot, Endpoint)| {
            let is_plain = !is_the_librarys(facts, &it) && !it.matched && it.is_certain();
            (is_plain && facts.matcher.partner(&it).is_none()).then(|| (it.pattern(), slot))
        };
        let mut send_sites = HashMap::default();
        for state in &facts.snapshot.ranks {
            for flow in state.sent() {
                let tag = Tag::Value(flow.last_tag);
                let key = (Peer::Rank(state.rank), flow.peer, Some(flow.comm), tag);
                send_sites.extend(flow.last_site.map(|site| (key, site)));
            }
        }
        let receives = posted(facts.snapshot, Direction::Receive);
        Self {
            offers: offers(facts.snapshot).filter_map(stray).collect(),
            receives: receives.filter_map(stray).collect(),
            receives_by_tag: OnceLock::new(),
            rings: OnceLock::new(),
            send_sites,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub facts: Facts<'a>,
    pub strays: &'a Strays,
}

impl Describer<'_> {
    /// `None` for a message of the library's own.
    pub fn unreceived(self, rank: Rank, message: &Message) -> Option<Pending> {
        let own = Endpoint::of_message(rank, message);
        (!is_the_librarys(self.facts, &own)).then(|| Pending::of(&own, MatchState::Unmatched))
    }

    /// `None` unless the request is point-to-point, and the program's own.
    pub fn pending(self, rank: Rank, request: &Request, awaited: bool) -> Option<Pending> {
        let (own, matcher) = (Endpoint::of_request(rank, request)?, &self.facts.matcher);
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
            for Endpoint { envelope, .. } in endpoints(self.facts.snapshot, &self.strays.receives) {
                *counts.entry((envelope.comm, envelope.tag)).or_default() += 1;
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
            strays.receives.find(reply).is_some()
                && strays.offers.find(reply.ignoring(TAG | COMM)).is_none()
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
            let ahead = endpoints(snapshot, &strays.offers).filter(awaits_reply);
            let leads = DiGraph::<(), ()>::from_edges(ahead.filter_map(|it| lead(&it)));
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
        let (strays, fields) = match (own.direction, own.envelope.peer) {
            (Direction::Send, _) => (&self.strays.receives, &FIELDS[..2]),
            (_, Peer::Rank(_)) => (&self.strays.offers, &FIELDS[..]),
            _ => (&self.strays.offers, &FIELDS[..2]),
        };
        // A probe takes no message, so a stray may fit it exactly.
        if strays.find(own.pattern()).is_some() {
            return None;
        }
        fields.iter().find_map(|&(difference, field)| {
            let slot = strays.find(own.pattern().ignoring(field))?;
            let stray = Endpoint::at(self.facts.snapshot, *slot)?;
            let later_round = own.direction != Direction::Send && self.is_of_later_round(&stray);
            let envelope = *stray.envelope;
            let key = (envelope.peer, stray.rank, envelope.comm, envelope.tag);
            let site = self.strays.send_sites.get(&key).copied();
            // In a stalled exchange, every rank holds the next message of its other neighbours.
            (!later_round || field & (FROM | TO) == 0).then_some(NearMiss {
                difference,
                rank: stray.rank,
                direction: stray.direction,
                envelope,
                later_round,
                sent_at: site.filter(|_| stray.direction == Direction::Unreceived),
            })
        })
    }
}

fn is_the_librarys(facts: Facts, it: &Endpoint) -> bool {
    let disguised = &facts.collectives.disguised;
    it.internal
        || match it.direction {
            Direction::Unreceived => disguised.has_message(it.rank, it.envelope),
            _ => disguised.has_request(it.rank, it.envelope),
        }
}

fn endpoints<'a>(
    snapshot: &'a Snapshot,
    strays: &'a PatternIndex<Slot>,
) -> impl Iterator<Item = Endpoint<'a>> {
    (strays.values()).filter_map(|&slot| Endpoint::at(snapshot, slot))
}
