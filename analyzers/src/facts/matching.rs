//! Whether each send and receive has a partner, by MPI's rules.

use snapshot::shared::{Message, MpiState, Request};
use snapshot::{
    CommId, Counterparts, Envelope, Operation, Peer, Rank, RankSet, SendMode, Snapshot, Tag,
};

use super::endpoints::{Direction, Endpoint, Endpoints, Offers};
use super::patterns::{COMM, Pattern, PatternIndex, TO};
use super::ranks::ranks_where;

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

pub struct Matcher {
    offers: Offers,
    receives: Endpoints,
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
        let ranks = |holds: fn(&MpiState) -> bool| {
            ranks_where(snapshot, |state| state.mpi.as_ref().is_some_and(holds))
        };
        let backlogged = snapshot.backlogs.iter().map(|it| it.rank);
        Self {
            offers: Offers::default(),
            receives: Endpoints::new(Direction::Receive),
            in_transit: in_transit(snapshot),
            fully_read: ranks(|mpi| mpi.requests_complete),
            congested: ranks(|mpi| mpi.congested),
            backlogged: ranks(|mpi| !mpi.sees_internal_traffic())
                .intersection(&backlogged.collect()),
        }
    }

    /// `snapshot` is the one that it was made from.
    pub fn on<'a>(&'a self, snapshot: &'a Snapshot) -> Matching<'a> {
        Matching {
            matcher: self,
            snapshot,
        }
    }
}

/// A matcher with its snapshot.
#[derive(Clone, Copy)]
pub struct Matching<'a> {
    matcher: &'a Matcher,
    snapshot: &'a Snapshot,
}

impl std::ops::Deref for Matching<'_> {
    type Target = Matcher;

    fn deref(&self) -> &Matcher {
        self.matcher
    }
}

impl Matching<'_> {
    /// The first endpoint that could fit `own`.
    #[inline]
    pub fn partner(&self, own: &Endpoint) -> Option<Endpoint> {
        let (snapshot, pattern) = (self.snapshot, own.pattern());
        match own.direction {
            Direction::Send | Direction::Unreceived => self.receives.find(snapshot, pattern, any),
            Direction::Receive | Direction::Probe => self.offers.find(snapshot, pattern, any),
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
            Some(partner) if partner.is_certain() && own.is_certain() => MatchState::Matched,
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
        let hidden = match request.envelope_of(rank).map(|envelope| envelope.peer) {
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
    pub fn is_announcement(&self, rank: Rank, message: &Message) -> bool {
        let pattern = Pattern::inbound(rank, &message.envelope.of(rank), false);
        let offer = self.offers.find(self.snapshot, pattern, any);
        offer.is_some_and(|it| it.direction == Direction::Send && it.is_certain())
    }
}

fn any(_: &Endpoint) -> bool {
    true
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
    let (counterparts, mut channels) = (Counterparts::new(snapshot), Vec::new());
    for state in &snapshot.ranks {
        for tally in state.tallies() {
            let (rank, peer) = (state.rank, tally.peer.of(state.rank));
            if !has_tallies(peer, tally.comm) {
                continue;
            }
            let theirs = counterparts.of(rank, tally);
            let (sent, arrived) = theirs.map_or((0, 0), |it| (it.sent, it.arrived));
            let inbound = any_tag(rank, tally.comm, Peer::Rank(peer));
            if sent != tally.arrived {
                channels.push((inbound, peer));
            }
            if arrived != tally.sent {
                channels.push((inbound.reversed(), rank));
            }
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
