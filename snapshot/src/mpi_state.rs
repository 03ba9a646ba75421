//! A rank's MPI state, and what the source of it can see.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::peer_rule::PeerForm;
use crate::{
    CommId, History, Message, Neighbours, Phase, Rank, Request, RequestId, Tally, ThreadLevel, Tid,
    Underlying, Wait, is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(bound = "P: PeerForm")]
#[schemars(bound = "P: PeerForm")]
pub struct MpiState<P = Rank> {
    pub phase: Phase,
    /// `None` counts as [`ThreadLevel::Multiple`].
    pub thread_level: Option<ThreadLevel>,
    /// Incomplete operations, in the order posted where that is known.
    pub requests: Vec<Request<P>>,
    /// `requests` lacks no pending send or receive of this rank.
    pub requests_complete: bool,
    /// The library has run out of buffers, and holds back what it should send. That includes
    /// acknowledgements, which no request shows, and messages to ranks that are ready for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub congested: bool,
    /// Its library had nothing to do at a moment when all ranks of its host were held. A copy of
    /// the rank ran its waiting loops from there, and neither got on nor touched anything shared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_rest: bool,
    /// Messages that have arrived and match no receive, oldest first for each source.
    pub unexpected: Option<Vec<Message<P>>>,
    /// Message counts by peer. A peer that is not listed has counts of zero, or counts that
    /// agree with that peer's own and were dropped on both sides.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tallies: Option<Vec<Tally<P>>>,
    /// The communicators that `tallies` cover, or empty for all. Freeing one ends its counts,
    /// although its messages may still be on their way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tallied: Vec<CommId>,
    /// How many collectives, blocking or not, the rank has entered on each communicator that it
    /// belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collectives_entered: Option<Vec<(CommId, u64)>>,
    /// Those that are known. A communicator that is not listed may have a topology too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub neighbours: Vec<Neighbours>,
    /// The program may go on after an error, so one failed request may end an `MPI_Waitall`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handles_errors: bool,
    /// The program may revoke a communicator, which ends every wait on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_revoke: bool,
    /// Present if all of this comes from a recorder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Option<Arc<History<P>>>,
}

impl<P> MpiState<P> {
    pub fn request(&self, id: RequestId) -> Option<&Request<P>> {
        self.requests.get(id.0 as usize)
    }

    pub fn neighbours_on(&self, comm: Option<CommId>) -> Option<&Neighbours> {
        self.neighbours.iter().find(|it| Some(it.comm) == comm)
    }

    /// Whether its source sees a request complete. If not, a listed request may be over already.
    pub fn sees_completions(&self) -> bool {
        self.history.is_none()
    }

    /// Whether its source sees messages arrive and find their receives.
    pub fn sees_arrivals(&self) -> bool {
        self.history.is_none()
    }

    /// Whether its source sees the messages that the library sends for its own purposes.
    pub fn sees_internal_traffic(&self) -> bool {
        self.history.is_none()
    }

    /// Whether its source counts messages, which shows those that are on their way.
    pub fn counts_messages(&self) -> bool {
        self.history.is_some() || self.tallies.is_some()
    }

    /// The same for one communicator, which may be unknown.
    pub fn counts_messages_on(&self, comm: Option<CommId>) -> bool {
        let covers = |comm| self.tallied.is_empty() || self.tallied.contains(&comm);
        self.history.is_some() || (self.tallies.is_some() && comm.is_some_and(covers))
    }
}

impl<P: Clone + Default> Underlying<P> {
    pub fn new(state: MpiState<P>, waits: Vec<(Tid, Wait)>) -> Self {
        Self {
            phase: state.phase,
            requests: state.requests,
            requests_complete: state.requests_complete,
            congested: state.congested,
            unexpected: state.unexpected,
            tallies: state.tallies,
            tallied: state.tallied,
            waits,
        }
    }

    /// As it would have been read without a recorder.
    pub fn state(&self) -> MpiState<P> {
        MpiState {
            phase: self.phase,
            requests: self.requests.clone(),
            requests_complete: self.requests_complete,
            congested: self.congested,
            unexpected: self.unexpected.clone(),
            tallies: self.tallies.clone(),
            tallied: self.tallied.clone(),
            ..MpiState::default()
        }
    }
}
