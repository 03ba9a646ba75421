//! Whether each send and receive has a partner, by MPI's rules.

use snapshot::{
    Certainty, CommId, Envelope, Message, MpiState, Operation, Peer, Rank, RankSet, Request,
    SendMode, Snapshot, Tag,
};

use super::patterns::{COMM, FROM, Pattern, PatternIndex, TAG, TO};
use super::ranks::ranks_where;
use super::requests::{requests_of, unreceived_at};
use super::tables::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Receive,
    Probe,
    Send,
    /// A message that has arrived and that no receive has taken.
    Unreceived,
}

/// Whether an operation can complete without a further MPI call by its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MatchState {
    /// Nothing that is posted or under way fits it.
    Unmatched,
    /// Something that could not be read might fit it.
    Unsure,
    /// A message that no queue shows is travelling between the two ranks.
    InTransit,
    Matched,
}

/// One end of a message: a send, a receive, a probe, or the message as it lies unreceived.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub rank: Rank,
    pub direction: Direction,
    pub envelope: &'a Envelope,
    pub internal: bool,
    pub inferred: bool,
    pub matched: bool,
}

/// Where an [`Endpoint`] is in its rank's lists.
#[derive(Clone, Copy)]
pub enum Slot {
    Request(Rank, u32),
    Message(Rank, u32),
}

impl<'a> Endpoint<'a> {
    pub fn of_request(rank: Rank, request: &'a Request) -> Option<Self> {
        let (direction, envelope) = match &request.operation {
            Operation::Send(envelope, _) => (Direction::Send, envelope),
            Operation::Receive(envelope) => (Direction::Receive, envelope),
            Operation::Probe(envelope) => (Direction::Probe, envelope),
            Operation::Collective(..) | Operation::Other => return None,
        };
        Some(Self {
            rank,
            direction,
            envelope,
            internal: request.internal,
            inferred: request.certainty == Certainty::Inferred,
            matched: request.matched,
        })
    }

    pub fn of_message(rank: Rank, message: &'a Message) -> Self {
        Self {
            rank,
            direction: Direction::Unreceived,
            envelope: &message.envelope,
            internal: message.internal,
            inferred: false,
            matched: false,
        }
    }

    pub fn at(snapshot: &'a Snapshot, slot: Slot) -> Option<Self> {
        let (Slot::Request(rank, index) | Slot::Message(rank, index)) = slot;
        let (state, index) = (snapshot.rank(rank)?, index as usize);
        match slot {
            Slot::Request(..) => Self::of_request(rank, requests_of(state).get(index)?),
            Slot::Message(..) => Some(Self::of_message(rank, unreceived_at(state).get(index)?)),
        }
    }

    pub fn pattern(&self) -> Pattern {
        let mut pattern = Pattern::inbound(self.rank, self.envelope, self.internal);
        if self.inferred {
            pattern = pattern.ignoring(FROM | COMM | TAG);
        }
        match self.direction {
            Direction::Send => pattern.reversed(),
            _ => pattern,
        }
    }

    pub fn is_certain(&self) -> bool {
        let Envelope { peer, tag, .. } = *self.envelope;
        let is_named = peer != Peer::Unknown && tag != Tag::Unknown;
        !self.inferred && self.envelope.comm.is_some() && is_named
    }
}

/// The job's sends or receives that may be looking for a partner.
pub fn posted(
    snapshot: &Snapshot,
    direction: Direction,
) -> impl Iterator<Item = (Slot, Endpoint<'_>)> {
    let all = snapshot.ranks.iter().flat_map(|state| {
        // Where a library marks a match, the partner may not have heard of it yet.
        let keeps_matched = state.mpi.as_ref().is_some_and(MpiState::sees_arrivals);
        let requests = (0..).zip(requests_of(state));
        let open = requests.filter(move |(_, it)| keeps_matched || !it.matched);
        open.filter_map(|(index, request)| {
            let endpoint = Endpoint::of_request(state.rank, request)?;
            Some((Slot::Request(state.rank, index), endpoint))
        })
    });
    all.filter(move |(_, endpoint)| endpoint.direction == direction)
}

/// What a receive could take: pending sends, then unreceived messages.
pub fn offers(snapshot: &Snapshot) -> impl Iterator<Item = (Slot, Endpoint<'_>)> {
    posted(snapshot, Direction::Send).chain(snapshot.ranks.iter().flat_map(|state| {
        (0..).zip(unreceived_at(state)).map(|(index, message)| {
            let endpoint = Endpoint::of_message(state.rank, message);
            (Slot::Message(state.rank, index), endpoint)
        })
    }))
}

/// What must be known of an endpoint that fits another.
pub struct Partner {
    direction: Direction,
    is_certain: bool,
}

pub struct Matcher {
    offers: PatternIndex<Partner>,
    receives: PatternIndex<Partner>,
    /// With the sender.
    in_transit: PatternIndex<Rank>,
    /// The ranks whose requests were all read.
    pub fully_read: RankSet,
    /// The ranks whose library holds back what it should send, until a receiver frees its buffers.
    pub congested: RankSet,
    /// The ranks whose TCP connections hold undelivered bytes that may be the library's own
    /// traffic, which their source does not count.
    pub backlogged: RankSet,
}

impl Matcher {
    pub fn new(snapshot: &Snapshot) -> Self {
        let entry = |(_, it): (Slot, Endpoint)| {
            let partner = Partner {
                direction: it.direction,
                is_certain: it.is_certain(),
            };
            (it.pattern(), partner)
        };
        let ranks = |holds: fn(&MpiState) -> bool| {
            ranks_where(snapshot, |state| state.mpi.as_ref().is_some_and(holds))
        };
        let backlogged = snapshot.backlogs.iter().map(|it| it.rank);
        Self {
            offers: offers(snapshot).map(entry).collect(),
            receives: posted(snapshot, Direction::Receive).map(entry).collect(),
            in_transit: in_transit(snapshot),
            fully_read: ranks(|mpi| mpi.requests_complete),
            congested: ranks(|mpi| mpi.congested),
            backlogged: ranks(|mpi| !mpi.sees_internal_traffic())
                .intersection(&backlogged.collect()),
        }
    }

    /// The first endpoint that could fit `own`.
    pub fn partner(&self, own: &Endpoint) -> Option<&Partner> {
        match own.direction {
            Direction::Send | Direction::Unreceived => self.receives.find(own.pattern()),
            Direction::Receive | Direction::Probe => self.offers.find(own.pattern()),
        }
    }

    /// What the queues and counts that were read say about a request.
    pub fn visible_state(&self, rank: Rank, request: &Request) -> MatchState {
        let Some(own) = Endpoint::of_request(rank, request) else {
            return MatchState::Unsure;
        };
        let travelling = || self.in_transit.find(own.pattern().external()).is_some();
        match self.partner(&own) {
            _ if own.matched => MatchState::Matched,
            _ if request.unmatched => MatchState::Unmatched,
            Some(partner) if partner.is_certain && own.is_certain() => MatchState::Matched,
            Some(_) => MatchState::Unsure,
            None if own.inferred || self.is_held_back(&own) => MatchState::Unsure,
            None if travelling() => MatchState::InTransit,
            None => MatchState::Unmatched,
        }
    }

    /// Whether its partner, or the answer that would end it, may lie in a congested library.
    pub fn is_held_back(&self, own: &Endpoint) -> bool {
        self.congested.contains(own.rank)
            || matches!(own.envelope.peer, Peer::Rank(peer) if self.congested.contains(peer))
    }

    /// As [`Self::visible_state`], allowing for what a named peer may hide.
    pub fn state(&self, rank: Rank, request: &Request) -> MatchState {
        let hidden = match request.operation.envelope().map(|envelope| envelope.peer) {
            Some(Peer::Rank(peer)) => !self.fully_read.contains(peer),
            Some(Peer::Any | Peer::Unknown) => false,
            Some(Peer::Outsider | Peer::Foreign(_)) | None => true,
        };
        let buffered = match request.operation {
            Operation::Send(_, SendMode::Buffered) => true,
            Operation::Send(_, SendMode::Synchronous) => false,
            // It may wait only for room in its connection.
            Operation::Send(..) => self.backlogged.contains(rank),
            _ => false,
        };
        match self.visible_state(rank, request) {
            MatchState::Unmatched if (hidden || buffered) && !request.unmatched => {
                MatchState::Unsure
            }
            state => state,
        }
    }

    /// The sender of a message that is on its way to `rank`.
    pub fn sender_in_transit(&self, rank: Rank, comm: CommId) -> Option<Rank> {
        let pattern = any_tag(rank, comm, Peer::Any);
        self.in_transit.find(pattern).copied()
    }

    /// Whether a message at `rank` only announces a send that is still pending at its source.
    pub fn is_announcement(&self, rank: Rank, message: &Envelope) -> bool {
        let offer = self.offers.find(Pattern::inbound(rank, message, false));
        offer.is_some_and(|it| it.direction == Direction::Send && it.is_certain)
    }
}

fn any_tag(to: Rank, comm: CommId, peer: Peer) -> Pattern {
    let envelope = Envelope {
        comm: Some(comm),
        peer,
        tag: Tag::Any,
        bytes: None,
    };
    Pattern::inbound(to, &envelope, false)
}

/// The channels on which the sender's count differs from the receiver's.
fn in_transit(snapshot: &Snapshot) -> PatternIndex<Rank> {
    let mpi_of = |rank| snapshot.rank(rank)?.mpi.as_ref();
    // A rank that has freed a communicator has lost its counts, which are not zero for that.
    let has_tallies = |rank, comm| {
        mpi_of(rank).is_some_and(|mpi| mpi.tallies.is_some() && mpi.counts_messages_on(Some(comm)))
    };
    let all = || {
        snapshot.ranks.iter().flat_map(|state| {
            let tallies = state.mpi.iter().flat_map(|m| m.tallies.iter().flatten());
            tallies.map(|tally| (state.rank, tally))
        })
    };
    let counts: HashMap<_, _> = all()
        .map(|(rank, t)| ((t.comm, rank, t.peer), (t.sent, t.arrived)))
        .collect();
    let mut channels = Vec::new();
    for (rank, tally) in all().filter(|(_, tally)| has_tallies(tally.peer, tally.comm)) {
        let theirs = counts.get(&(tally.comm, tally.peer, rank));
        let (sent, arrived) = theirs.copied().unwrap_or_default();
        let inbound = any_tag(rank, tally.comm, Peer::Rank(tally.peer));
        if sent != tally.arrived {
            channels.push((inbound, tally.peer));
        }
        if arrived != tally.sent {
            channels.push((inbound.reversed(), rank));
        }
    }
    // Where nothing counts a rank's messages, undelivered bytes may be any message of its.
    for sender in snapshot.backlogs.iter().map(|backlog| backlog.rank) {
        if !mpi_of(sender).is_some_and(MpiState::counts_messages) {
            let from_it = any_tag(sender, CommId(0), Peer::Rank(sender));
            channels.push((from_it.ignoring(TO | COMM), sender));
        }
    }
    channels.into_iter().collect()
}
