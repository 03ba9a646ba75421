//! How a rank ended.

use crate::{Condition, PastCall, PeerRule, Record};

/// The signals that a process brings on itself: SIGILL to SIGFPE, SIGSEGV and SIGSYS.
const FAULTS: [i32; 7] = [4, 5, 6, 7, 8, 11, 31];
const ABORT: &str = "MPI_Abort";

impl Condition {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Exited { .. } | Self::Killed { .. } | Self::Gone)
    }

    pub fn is_crash(self) -> bool {
        matches!(self, Self::Killed { signal } if FAULTS.contains(&signal))
    }
}

impl Record {
    pub fn has_aborted(&self) -> bool {
        self.calls().any(|name| name == ABORT) || self.recorded_abort().is_some()
    }

    /// Some libraries return from it, and let the rank run on until the launcher kills it.
    pub fn recorded_abort(&self) -> Option<&PastCall<PeerRule>> {
        self.history()?.calls.iter().find(|it| it.name == ABORT)
    }

    /// Whether it gave up or crashed.
    pub fn ended_by_own_doing(&self) -> bool {
        self.has_given_up() || self.condition.is_crash()
    }

    /// Whether it chose to end, as opposed to being killed.
    pub fn has_given_up(&self) -> bool {
        self.has_aborted() || matches!(self.condition, Condition::Exited { .. })
    }
}
