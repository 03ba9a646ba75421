//! The ends of a job's messages, and the search for one that fits a pattern.

use std::sync::OnceLock;

use snapshot::shared::{Message, MpiState, Request};
use snapshot::{Certainty, Envelope, Operation, Peer, Rank, RankState, Snapshot, Tag, parallel};

use super::patterns::{COMM, FROM, Pattern, PatternIndex, TAG};
use super::requests::{requests_of, unreceived_at};

/// A list of up to this length is gone through, which takes no index.
const SHORT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Receive,
    Probe,
    Send,
    /// A message that has arrived and that no receive has taken.
    Unreceived,
}

/// One end of a message: a send, a receive, a probe, or the message as it lies unreceived.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub rank: Rank,
    pub direction: Direction,
    pub envelope: Envelope,
    pub internal: bool,
    pub inferred: bool,
    pub matched: bool,
}

/// Where an [`Endpoint`] is in its rank's lists.
#[derive(Clone, Copy)]
enum Slot {
    Request(Rank, u32),
    Message(Rank, u32),
}

impl Endpoint {
    #[inline]
    pub fn of_request(rank: Rank, request: &Request) -> Option<Self> {
        let (direction, envelope) = match &request.operation {
            Operation::Send(envelope, _) => (Direction::Send, envelope),
            Operation::Receive(envelope) => (Direction::Receive, envelope),
            Operation::Probe(envelope) => (Direction::Probe, envelope),
            Operation::Collective(..) | Operation::Other => return None,
        };
        Some(Self {
            rank,
            direction,
            envelope: envelope.of(rank),
            internal: request.internal,
            inferred: request.certainty == Certainty::Inferred,
            matched: request.matched,
        })
    }

    #[inline]
    pub fn of_message(rank: Rank, message: &Message) -> Self {
        Self {
            rank,
            direction: Direction::Unreceived,
            envelope: message.envelope.of(rank),
            internal: message.internal,
            inferred: false,
            matched: false,
        }
    }

    fn at(snapshot: &Snapshot, slot: Slot) -> Option<Self> {
        let (Slot::Request(rank, index) | Slot::Message(rank, index)) = slot;
        let (state, index) = (snapshot.rank(rank)?, index as usize);
        match slot {
            Slot::Request(..) => Self::of_request(rank, requests_of(state).get(index)?),
            Slot::Message(..) => Some(Self::of_message(rank, unreceived_at(state).get(index)?)),
        }
    }

    #[inline]
    pub fn pattern(&self) -> Pattern {
        let mut pattern = Pattern::inbound(self.rank, &self.envelope, self.internal);
        if self.inferred {
            pattern = pattern.ignoring(FROM | COMM | TAG);
        }
        match self.direction {
            Direction::Send => pattern.reversed(),
            _ => pattern,
        }
    }

    #[inline]
    pub fn is_certain(&self) -> bool {
        let Envelope { peer, tag, .. } = self.envelope;
        let is_named = peer != Peer::Unknown && tag != Tag::Unknown;
        !self.inferred && self.envelope.comm.is_some() && is_named
    }
}

/// The job's sends, receives or unreceived messages that may be looking for a partner.
///
/// A pattern that names the rank that would hold one is looked for on that rank alone. Each method
/// must be given the same snapshot and the same `keep` every time.
pub struct Endpoints {
    direction: Direction,
    of_long_lists: OnceLock<PatternIndex<Slot>>,
    of_all: OnceLock<PatternIndex<Slot>>,
}

impl Endpoints {
    pub fn new(direction: Direction) -> Self {
        Self {
            direction,
            of_long_lists: OnceLock::new(),
            of_all: OnceLock::new(),
        }
    }

    /// The first, in rank order, that agrees with `query` wherever both have a value.
    #[inline]
    pub fn find(
        &self,
        snapshot: &Snapshot,
        query: Pattern,
        keep: impl Fn(&Endpoint) -> bool + Sync,
    ) -> Option<Endpoint> {
        let holder = match self.direction {
            Direction::Send => query.reversed().receiver(),
            _ => query.receiver(),
        };
        let (index, shortest) = match holder.map(|it| snapshot.rank(it)) {
            Some(None) => return None,
            Some(Some(state)) if self.length(state) <= SHORT => {
                for index in 0..self.length(state) {
                    match self.nth(state, index) {
                        Some(it) if it.pattern().fits(query) && keep(&it) => return Some(it),
                        _ => {}
                    }
                }
                return None;
            }
            Some(Some(_)) => (&self.of_long_lists, SHORT + 1),
            None => (&self.of_all, 1),
        };
        let entry = |slot, it| keep(&it).then(|| (it.pattern(), slot));
        let index = index.get_or_init(|| self.pick_among(snapshot, shortest, &entry).collect());
        Endpoint::at(snapshot, *index.find(query)?)
    }

    /// What `pick` makes of each, in rank order.
    pub fn pick<T: Send, F: Fn(Endpoint) -> Option<T> + Sync>(
        &self,
        snapshot: &Snapshot,
        pick: F,
    ) -> impl Iterator<Item = T> + use<T, F> {
        self.pick_among(snapshot, 1, &|_, it| pick(it))
    }

    fn pick_among<T: Send>(
        &self,
        snapshot: &Snapshot,
        shortest: usize,
        pick: &(dyn Fn(Slot, Endpoint) -> Option<T> + Sync),
    ) -> impl Iterator<Item = T> + use<T> {
        let parts = parallel::by_ranges(snapshot.ranks.len(), |places| {
            let states = snapshot.ranks[places].iter();
            let states = states.filter(|it| self.length(it) >= shortest);
            let all = states.flat_map(|it| self.of_rank(it));
            Vec::from_iter(all.filter_map(|(slot, it)| pick(slot, it)))
        });
        parts.into_iter().flatten()
    }

    #[inline]
    fn length(&self, state: &RankState) -> usize {
        match self.direction {
            Direction::Unreceived => unreceived_at(state).len(),
            _ => requests_of(state).len(),
        }
    }

    #[inline(always)]
    fn nth(&self, state: &RankState, index: usize) -> Option<Endpoint> {
        if self.direction == Direction::Unreceived {
            return Some(Endpoint::of_message(
                state.rank,
                &unreceived_at(state)[index],
            ));
        }
        let request = &requests_of(state)[index];
        // Where a library marks a match, the partner may not have heard of it yet.
        let keeps_matched = || state.mpi.as_ref().is_some_and(MpiState::sees_arrivals);
        let is_wanted = match request.operation {
            Operation::Send(..) => self.direction == Direction::Send,
            Operation::Receive(_) => self.direction == Direction::Receive,
            _ => false,
        };
        (is_wanted && (!request.matched || keeps_matched())).then_some(())?;
        Endpoint::of_request(state.rank, request)
    }

    fn of_rank(&self, state: &RankState) -> impl Iterator<Item = (Slot, Endpoint)> {
        let slot = match self.direction {
            Direction::Unreceived => Slot::Message,
            _ => Slot::Request,
        };
        let entry = move |index| Some((slot(state.rank, index as u32), self.nth(state, index)?));
        (0..self.length(state)).filter_map(entry)
    }
}

/// What a receive could take: pending sends, then unreceived messages.
pub struct Offers([Endpoints; 2]);

impl Default for Offers {
    fn default() -> Self {
        Self([Direction::Send, Direction::Unreceived].map(Endpoints::new))
    }
}

impl Offers {
    /// As [`Endpoints::find`].
    #[inline]
    pub fn find(
        &self,
        snapshot: &Snapshot,
        query: Pattern,
        keep: impl Fn(&Endpoint) -> bool + Sync,
    ) -> Option<Endpoint> {
        (self.0.iter()).find_map(|it| it.find(snapshot, query, &keep))
    }

    pub fn pick<T: Send>(
        &self,
        snapshot: &Snapshot,
        pick: &(impl Fn(Endpoint) -> Option<T> + Sync),
    ) -> impl Iterator<Item = T> {
        self.0.iter().flat_map(move |it| it.pick(snapshot, pick))
    }
}
