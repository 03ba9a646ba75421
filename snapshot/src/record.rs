//! What alike ranks have in common.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MpiState, PeerRule, Thread};

/// What a rank does, in terms that hold for every rank that does the same.
///
/// [`PeerRule::of`] gives one rank's peer. Thread IDs tell the record's threads apart, and
/// [`RankState::tid`](crate::RankState::tid) gives those of one rank's process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    pub condition: Condition,
    /// It sent or received a message, or got through a blocking call, while it was watched.
    pub progressed: bool,
    /// Every thread, the main one first.
    pub threads: Vec<Thread>,
    pub mpi: Option<MpiState<PeerRule>>,
}

/// The state of a rank's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Alive,
    /// Paused by a signal.
    Stopped,
    /// It has ended. In a live job, its parent has yet to collect it.
    Exited {
        status: i32,
    },
    /// The same, by a signal.
    Killed {
        signal: i32,
    },
    /// It has ended, and the kernel did not tell how.
    Gone,
    /// Its host has stopped answering since its record was read.
    OutOfReach,
}

impl Record {
    /// Of a process of which nothing more is known.
    pub fn bare(condition: Condition) -> Self {
        Self {
            condition,
            progressed: false,
            threads: Vec::new(),
            mpi: None,
        }
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &str> {
        let calls = self
            .threads
            .iter()
            .filter_map(|thread| thread.activity.call());
        calls.map(|call| call.name.as_str())
    }

    /// Whether any of its threads is in an MPI call.
    pub fn is_in_mpi(&self) -> bool {
        self.calls().next().is_some()
    }

    pub fn is_in_init(&self) -> bool {
        self.calls()
            .any(|name| matches!(name, "MPI_Init" | "MPI_Init_thread"))
    }

    /// Whether anything shows that the rank has got through `MPI_Init`.
    pub fn is_past_init(&self) -> bool {
        let is_up = |mpi: &MpiState<PeerRule>| {
            mpi.thread_level.is_some()
                && !matches!(
                    mpi.phase,
                    crate::Phase::BeforeInit | crate::Phase::Initializing
                )
        };
        let needs_init = self.calls().any(|it| !crate::calls::may_precede_init(it));
        !self.is_in_init() && (needs_init || self.mpi.as_ref().is_some_and(is_up))
    }
}
