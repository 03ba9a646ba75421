//! Gets along with other tracers, since a thread can have only one.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use snapshot::Pid;

use super::task;

/// More than the longest hold. Whoever keeps the lock beyond this has been suspended.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// A profiler is gone by then, and a debugger's user is not kept waiting for the message.
const TRACER_PATIENCE: Duration = Duration::from_millis(300);

const POLL_PAUSE: Duration = Duration::from_millis(2);

/// While it lasts, no other mpiwhy holds the job or judges its threads by how they run.
///
/// It is an advisory lock on a file in `/proc` that only the job's owner and root can open. The job
/// cannot feel it, and it leaves nothing behind if we are killed.
pub(super) struct JobLock {
    _lock: File,
}

impl JobLock {
    /// `None` if it cannot be had. A hold is still safe then, but may be refused.
    pub fn take(job: &[Pid]) -> Option<Self> {
        let open = |pid| File::open(format!("/proc/{pid}/syscall")).ok();
        let lock = job.iter().find_map(open)?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Some(Self { _lock: lock }),
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(POLL_PAUSE);
                }
                Err(_) => return None,
            }
        }
    }
}

/// Waits briefly for the tracers of these processes to leave. Tells whether to try again.
pub(super) fn wait_until_gone(refused: &[Pid]) -> bool {
    let start = Instant::now();
    while refused.iter().any(|&pid| is_traced(pid)) && start.elapsed() < TRACER_PATIENCE {
        std::thread::sleep(POLL_PAUSE);
    }
    (refused.iter()).any(|&pid| is_permitted(pid) && !is_traced(pid))
}

fn is_traced(pid: Pid) -> bool {
    let mut threads = task::threads(pid).into_iter();
    threads.any(|tid| task::status(pid, tid).is_some_and(|status| status.tracerpid != 0))
}

fn is_permitted(pid: Pid) -> bool {
    let mut threads = task::threads(pid).into_iter();
    threads.any(|tid| task::asleep(pid, tid).is_ok())
}
