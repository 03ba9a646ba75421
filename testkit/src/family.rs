//! Finds and ends the processes that a test started.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use procfs::process::{Process, all_processes};
use snapshot::Pid;

fn processes() -> impl Iterator<Item = Process> {
    all_processes().unwrap().flatten()
}

/// A process and all below it, parents first.
pub fn descendants(top: Pid) -> Vec<Pid> {
    let stats = processes().filter_map(|process| process.stat().ok());
    let mut children = stats.map(|it| (it.ppid, Pid(it.pid))).into_group_map();
    let mut found = vec![top];
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.0).unwrap_or_default());
        next += 1;
    }
    found
}

/// The state letter of each thread, such as `R`, `S` or `T`.
pub(super) fn thread_states(pid: Pid) -> Vec<char> {
    let threads = Process::new(pid.0).and_then(|process| process.tasks());
    let threads = threads.into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| thread.stat().ok());
    stats.map(|stat| stat.state).collect()
}

pub fn is_alive(pid: Pid) -> bool {
    thread_states(pid)
        .iter()
        .any(|state| !"ZX".contains(*state))
}

/// Kills the family of `top`, a child that is not yet reaped. Orphans are known by their working
/// directory, the job's private folder.
pub(super) fn end(top: Option<Pid>, folder: &Path) {
    let mut doomed = BTreeSet::new();
    super::wait_until("the job's processes to end", || {
        doomed.extend(top.into_iter().flat_map(descendants));
        let orphans = processes().filter(|it| it.cwd().is_ok_and(|cwd| cwd.starts_with(folder)));
        doomed.extend(orphans.map(|process| Pid(process.pid)));
        doomed.retain(|&pid| is_alive(pid));
        for pid in &doomed {
            // It may have ended by itself just now.
            let _ = kill(nix::unistd::Pid::from_raw(pid.0), Signal::SIGKILL);
        }
        doomed.is_empty()
    });
}
