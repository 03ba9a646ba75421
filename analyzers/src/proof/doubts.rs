//! Whether a library's state shows that a request without a partner really waits for one.
//!
//! Time shows nothing of the kind: a message may be on its way for minutes.

use std::sync::{Mutex, OnceLock, PoisonError};

use snapshot::shared::{Message, MpiState, Request};
use snapshot::{
    CommId, Doubt, Envelope, Evidence, Lookup, Motion, Operation, Peer, Phase, Rank, RankSet,
    RankState, Snapshot, Tag, Thread, Wait,
};

use crate::facts::{HashMap, states_of, unreceived_at};

/// What keeps a cycle from being a proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhyUnproved {
    /// The job was not read live.
    NotLive(Evidence),
    Unsettled(Rank, Doubt),
    /// This rank polls, and may give up or do something else in between.
    Polling(Rank),
    /// Another thread of this rank could still call MPI.
    OtherThread(Rank),
    /// This rank's call may be ended by a request of an unknown kind.
    UnreadRequest(Rank),
    /// This rank's TCP connection holds bytes whose delivery may end a wait.
    Undelivered(Rank),
    /// These ranks are on different hosts, and nothing shows what is on its way between them.
    BetweenHosts(Rank, Rank),
    /// Nothing shows that this rank's send waits for a receive, rather than for its transport.
    Unannounced(Rank),
    /// This rank may be exchanging data with the members that have joined its collective.
    HiddenSteps(Rank),
    /// A wait is on a communicator whose spawned members were inferred.
    InferredCommunicator,
    /// A call waits for word from the launcher, which may be on its way.
    ThroughLauncher,
    /// A call waits at a port, which a process of another job may use.
    OtherJob,
    /// A neighbour, a member of a group or a leader may have done its part already.
    PartnerMayBeDone,
    /// A rank that is not waiting, or is on another host, may revoke a communicator.
    Revocation,
    /// Something that was not read, or a rank outside the cycle, could end one of the waits.
    Unknowns,
}

/// The sender and the rest of what a message is matched by, and whether it came with its data.
type Announcement = (Peer, Option<CommId>, Tag, bool, bool);

fn announcement(receiver: Rank, message: &Message) -> Announcement {
    let it = message.envelope.of(receiver);
    (it.peer, it.comm, it.tag, message.internal, message.eager)
}

/// Each of its tables is filled when it is first needed.
pub struct Doubts<'a> {
    snapshot: &'a Snapshot,
    announcements: Lookup<Message, Announcement>,
    sized_announcements: Lookup<Message, (Announcement, Option<u64>)>,
    is_at_rest: OnceLock<bool>,
    has_inferred_members: OnceLock<bool>,
    on_communicators: Mutex<HashMap<Option<CommId>, Option<WhyUnproved>>>,
}

impl<'a> Doubts<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            announcements: Lookup::new(unreceived_at, announcement),
            sized_announcements: Lookup::new(unreceived_at, |receiver, it| {
                (announcement(receiver, it), it.envelope.bytes)
            }),
            is_at_rest: OnceLock::new(),
            has_inferred_members: OnceLock::new(),
            on_communicators: Mutex::default(),
        }
    }

    /// Why a request that nothing fits may complete all the same. Where no arrivals are seen,
    /// [`super::recorded`] has judged that already.
    pub fn of_request(&self, rank: Rank, request: &Request) -> Option<WhyUnproved> {
        let own = self.snapshot.rank(rank)?;
        let envelope = &request.envelope_of(rank)?;
        if let Some(doubt) = self.of_members(envelope.comm) {
            return Some(doubt);
        }
        if !own.mpi.as_ref()?.sees_arrivals() {
            return None;
        }
        let peer = match envelope.peer {
            Peer::Rank(peer) => self.snapshot.rank(peer),
            _ => None,
        };
        let Operation::Send(..) = request.operation else {
            return unseen_between([own, peer?], envelope.comm);
        };
        let is_shown = peer.is_some_and(|peer| {
            self.is_announced(rank, peer, envelope, request.internal)
                || (own.host == peer.host && has_shut_down(peer))
                || (has_freed(peer, envelope.comm) && self.is_at_rest())
        });
        (!is_shown).then_some(WhyUnproved::Unannounced(rank))
    }

    pub fn of_members(&self, comm: Option<CommId>) -> Option<WhyUnproved> {
        let any = || self.snapshot.communicators.iter().any(|it| it.is_inferred);
        let is_inferred = match comm.and_then(|id| self.snapshot.communicator(id)) {
            Some(comm) => comm.is_inferred,
            None => *self.has_inferred_members.get_or_init(any),
        };
        is_inferred.then_some(WhyUnproved::InferredCommunicator)
    }

    /// Whether the receiver holds a note that this send waits for a receive.
    fn is_announced(
        &self,
        from: Rank,
        to: &RankState,
        envelope: &Envelope,
        internal: bool,
    ) -> bool {
        let ranks = &self.snapshot.ranks;
        let is_listed = |comm| {
            let key = (Peer::Rank(from), comm, envelope.tag, internal, false);
            let has_size = |bytes| {
                self.sized_announcements
                    .last(ranks, to, (key, bytes))
                    .is_some()
            };
            match envelope.bytes {
                None => self.announcements.last(ranks, to, key).is_some(),
                bytes => has_size(bytes) || has_size(None),
            }
        };
        // A receiver that has freed the communicator may still list the notice.
        envelope.tag != Tag::Unknown && (is_listed(envelope.comm) || is_listed(None))
    }

    /// Whether all ranks are on one host, waiting, and moving no data. No buffer is then taken, so
    /// a short message would have gone out.
    fn is_at_rest(&self) -> bool {
        *self.is_at_rest.get_or_init(|| {
            let ranks = &self.snapshot.ranks;
            let waits = |it: &Thread| it.activity.call().is_some() && it.motion == Motion::Settled;
            let is_idle =
                |it: &MpiState| it.requests_complete && it.requests.iter().all(|it| !it.matched);
            ranks.len() == self.snapshot.job.size as usize
                && ranks.iter().all(|it| {
                    it.host == ranks[0].host
                        && it.threads.iter().any(waits)
                        && it.mpi.as_ref().is_some_and(is_idle)
                })
        })
    }

    /// Whether a message on a communicator could be on its way with nothing to show it. An unknown
    /// communicator may hold any rank.
    pub fn on_communicator(&self, comm: Option<CommId>) -> Option<WhyUnproved> {
        let known = self.on_communicators.lock();
        let mut known = known.unwrap_or_else(PoisonError::into_inner);
        *known.entry(comm).or_insert_with(|| {
            let members = match comm.and_then(|id| self.snapshot.communicator(id)) {
                Some(comm) => &comm.members,
                None => &RankSet::world(self.snapshot.job.size),
            };
            let states = || states_of(self.snapshot, members);
            let uncounted = states().find(|it| !counts(it, comm))?;
            states().find_map(|other| unseen_between([uncounted, other], comm))
        })
    }

    /// Two of `members` that run on different hosts.
    pub fn between_hosts(&self, members: &RankSet) -> Option<WhyUnproved> {
        let mut states = states_of(self.snapshot, members);
        let first = states.next()?;
        let other = states.find(|it| it.host != first.host)?;
        Some(WhyUnproved::BetweenHosts(first.rank, other.rank))
    }
}

/// Such a library has dropped its queues, and takes in no message any more.
fn has_shut_down(state: &RankState) -> bool {
    let mut calls = state.threads.iter().filter_map(|it| it.activity.call());
    let mpi = state.mpi.as_ref();
    mpi.is_some_and(|it| it.phase == Phase::Finalizing && it.unexpected.is_none())
        && !calls.any(|it| matches!(it.wait, Wait::All(_)))
}

/// Freeing a communicator drops its notices. The libraries that count buffer only short messages.
fn has_freed(state: &RankState, comm: Option<CommId>) -> bool {
    let mpi = state.mpi.as_ref().filter(|it| !it.tallied.is_empty());
    mpi.zip(comm)
        .is_some_and(|(mpi, comm)| !mpi.tallied.contains(&comm))
}

/// Within a host, a message is in its sender's requests or within its receiver's reach.
fn unseen_between(ends: [&RankState; 2], comm: Option<CommId>) -> Option<WhyUnproved> {
    let [one, other] = ends;
    (one.host != other.host && !ends.iter().all(|end| counts(end, comm)))
        .then_some(WhyUnproved::BetweenHosts(one.rank, other.rank))
}

fn counts(state: &RankState, comm: Option<CommId>) -> bool {
    (state.mpi.as_ref()).is_some_and(|mpi| mpi.counts_messages_on(comm))
}
