//! Finds the ranks that start one child process after another, as a pool does whose workers die.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use snapshot::{Circumstance, Pid, RankState, Snapshot};

use crate::process::task;

/// So many must end, and so many start, before it is a pattern.
const ENOUGH: usize = 2;

/// How long to go on watching a job that stands still, once a rank has lost a child.
const PATIENCE: Duration = Duration::from_millis(2500);
const PAUSE: Duration = Duration::from_millis(10);

/// The children of one rank, since the watch began.
pub(super) struct Children {
    parent: Pid,
    at_first: usize,
    seen: HashSet<Pid>,
    alive: usize,
    /// The page faults of the children that it has collected, to which each one adds.
    faults: u64,
    /// How often that number was seen to grow. A child may be too brief to be seen itself.
    collected: usize,
}

impl Children {
    pub fn of(parent: Pid) -> Self {
        let seen: HashSet<Pid> = task::children(parent).into_iter().collect();
        Self {
            parent,
            at_first: seen.len(),
            alive: seen.len(),
            seen,
            faults: task::process_stat(parent).map_or(0, |it| it.cminflt),
            collected: 0,
        }
    }

    fn update(&mut self) {
        let now = Self::of(self.parent);
        self.collected += usize::from(now.faults > self.faults);
        (self.faults, self.alive) = (now.faults, now.alive);
        self.seen.extend(now.seen);
    }

    fn ended(&self) -> usize {
        self.collected.max(self.seen.len() - self.alive)
    }

    fn keep_being_replaced(&self) -> bool {
        let started = (self.ended() + self.alive).saturating_sub(self.at_first);
        self.ended().min(started) >= ENOUGH
    }
}

/// Watches on for a while if that may tell. It stops no process.
pub(super) fn note_replaced_children(all: Vec<Children>, snapshot: &mut Snapshot) {
    if snapshot.ranks.iter().any(|it| it.progressed) {
        return;
    }
    let is_outside = |it: &&RankState| {
        it.threads
            .first()
            .is_some_and(|it| it.activity.call().is_none())
    };
    let outside: HashSet<Pid> = snapshot
        .ranks
        .iter()
        .filter(is_outside)
        .map(|it| it.pid)
        .collect();
    let mut suspects: Vec<_> = all
        .into_iter()
        .filter(|it| outside.contains(&it.parent))
        .collect();
    suspects.iter_mut().for_each(Children::update);
    suspects.retain(|it| it.ended() > 0);
    let start = Instant::now();
    while !suspects.iter().all(Children::keep_being_replaced) && start.elapsed() < PATIENCE {
        std::thread::sleep(PAUSE);
        suspects.iter_mut().for_each(Children::update);
    }
    suspects.retain(Children::keep_being_replaced);
    let parents: HashSet<Pid> = suspects.iter().map(|it| it.parent).collect();
    for state in snapshot
        .ranks
        .iter_mut()
        .filter(|it| parents.contains(&it.pid))
    {
        let main = &mut state.threads[0];
        main.circumstances.push(Circumstance::ReplacingChildren);
    }
}
