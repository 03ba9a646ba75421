//! How a process ended, which shows until its parent collects it.

use itertools::Itertools;
use snapshot::{Condition, Pid};

use super::task;

/// `None` unless the process is a zombie.
pub(crate) fn of(pid: Pid) -> Option<Condition> {
    let stat = task::stat(pid, pid.main_thread())?;
    let status = stat
        .exit_code
        .filter(|_| stat.state == 'Z' && stat.num_threads <= 1)?;
    Some(match libc::WIFSIGNALED(status) {
        true => Condition::Killed {
            signal: libc::WTERMSIG(status),
        },
        false => Condition::Exited {
            status: libc::WEXITSTATUS(status),
        },
    })
}

/// The only zombie that has the name and the parent of `rank`, and is not one of `known`. A
/// zombie has no environment left to tell its rank by.
pub(crate) fn lone_sibling(rank: Pid, known: impl Fn(Pid) -> bool) -> Option<Pid> {
    let stat = |pid: Pid| task::stat(pid, pid.main_thread());
    let live = stat(rank)?;
    let others = task::children(Pid(live.ppid))
        .into_iter()
        .filter(|&pid| !known(pid));
    let alike = others.filter(|&pid| stat(pid).is_some_and(|it| it.comm == live.comm));
    alike.filter(|&pid| of(pid).is_some()).exactly_one().ok()
}
