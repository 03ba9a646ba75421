//! The processes of one job on this host.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use serde::Serialize;
use snapshot::{Launcher, Pid, Rank, RankSet};

use super::processes::Process;
use crate::route::Selector;
use crate::worlds::{Spawned, Worlds};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FoundJob {
    /// `None` for a singleton, and for ranks that outlived their launcher.
    pub launcher: Option<Launcher>,
    /// The size of `MPI_COMM_WORLD`, as the launcher told it to the ranks, and of all spawned ones.
    pub size: u32,
    /// Their ranks come after those of the launched world.
    pub spawned: BTreeSet<Spawned>,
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

/// A job, with every process that belongs to one of its ranks.
pub(super) struct SurveyedJob {
    pub job: FoundJob,
    pub members: Vec<Pid>,
    pub selector: Option<Selector>,
}

impl FoundJob {
    /// A process that no launcher has started.
    pub(super) fn alone(process: &Process) -> Self {
        let (rank, pid) = (Rank(0), process.pid);
        Self {
            size: 1,
            program: process.program(),
            owner: process.owner,
            ranks: vec![FoundRank { rank, pid }],
            ..Self::default()
        }
    }

    /// The executable or Python script of each rank on this host, in the order of the ranks.
    pub fn programs(&self) -> Vec<(String, RankSet)> {
        let mut all = IndexMap::<String, RankSet>::new();
        for found in &self.ranks {
            if let Some(program) = Process::of(found.pid).and_then(|it| it.program()) {
                all.entry(program).or_default().insert(found.rank);
            }
        }
        all.into_iter().collect()
    }

    pub fn worlds(&self) -> Worlds {
        let spawned: u32 = self.spawned.iter().map(|world| world.size).sum();
        Worlds {
            launched: self.size - spawned,
            spawned: self.spawned.clone(),
        }
    }

    /// With the numbers that its ranks have among the `agreed` worlds, and without those of others.
    pub fn numbered_by(&self, agreed: &Worlds) -> Self {
        let own = self.worlds();
        let launched = match agreed.spawned.is_empty() {
            true => own.launched,
            false => agreed.launched,
        };
        let in_span = |first: u32, size: u32| {
            let place = |number| self.ranks.partition_point(|it| it.rank.0 < number);
            self.ranks[place(first)..place(first + size)]
                .iter()
                .copied()
        };
        let mut ranks: Vec<_> = in_span(0, own.launched.min(launched)).collect();
        let own_starts: HashMap<_, _> = own.starts().collect();
        for (world, to) in agreed.starts() {
            if let Some(&from) = own_starts.get(world) {
                ranks.extend(in_span(from, world.size).map(|it| it.moved(from, to)));
            }
        }
        Self {
            size: agreed.size() - agreed.launched + launched,
            spawned: agreed.spawned.clone(),
            ranks,
            ..self.clone()
        }
    }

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

impl FoundRank {
    /// As it is numbered once the first rank of its world has become `to`.
    pub(super) fn moved(self, from: u32, to: u32) -> Self {
        let rank = Rank(self.rank.0 - from + to);
        Self { rank, ..self }
    }
}
