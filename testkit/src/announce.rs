//! Jobs whose ranks say who they are and then sleep.

use itertools::Itertools;
use snapshot::Pid;

use super::{Job, Mpi, Program};

impl Mpi {
    /// Its arguments are a label and, optionally, a mode.
    pub fn announcer(self) -> Program {
        self.build("discovery/announce.c")
    }
}

impl Job {
    /// Waits for `count` announcements with this label, and returns their PIDs in rank order.
    #[track_caller]
    pub fn announced(&self, label: &str, count: usize) -> Vec<Pid> {
        self.wait_for(|| {
            let stdout = self.read("stdout");
            let parse = |line: &str| {
                let (said, rank, pid) = line.strip_suffix(';')?.split(' ').collect_tuple()?;
                (said == label).then_some((rank.parse::<u32>().ok()?, Pid(pid.parse().ok()?)))
            };
            let found = stdout.lines().filter_map(parse).sorted();
            let pids: Vec<Pid> = found.map(|(_, pid)| pid).collect();
            let missing = || format!("{count} ranks to announce {label}");
            (pids.len() == count).then_some(pids).ok_or_else(missing)
        })
    }
}
