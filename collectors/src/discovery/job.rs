//! The processes of one job on this host.

use serde::Serialize;
use snapshot::{Launcher, Pid, Rank};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundJob {
    /// `None` for a singleton, and for ranks that outlived their launcher.
    pub launcher: Option<Launcher>,
    /// The size of `MPI_COMM_WORLD`, as the launcher told it to the ranks.
    pub size: u32,
    /// The executable or Python script of the lowest rank found.
    pub program: Option<String>,
    /// The user ID of the lowest rank found.
    pub owner: u32,
    /// In rank order. Ranks that have ended, run elsewhere or are yet to start are absent.
    pub ranks: Vec<FoundRank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct FoundRank {
    pub rank: Rank,
    pub pid: Pid,
}

impl FoundJob {
    pub fn launcher_pid(&self) -> Option<Pid> {
        self.launcher.as_ref().map(|launcher| launcher.pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> + Clone {
        self.ranks.iter().map(|found| found.pid)
    }

    pub fn is_all_here(&self) -> bool {
        !self.ranks.is_empty() && self.ranks.len() >= self.size as usize
    }
}
