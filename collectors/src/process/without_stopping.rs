//! What a hold would tell of a process, as far as it can be had without stopping any thread.

use std::io::ErrorKind;

use procfs::process::Stat;
use snapshot::Pid;

use super::hold::HeldProcess;
use super::task;
use crate::arch::Registers;
use crate::image::{Thread, ThreadState};

/// `stat` is the whole process's, just read.
pub(crate) fn read_threads(pid: Pid, stat: Option<&Stat>) -> HeldProcess {
    let mut process = HeldProcess::new(pid);
    for tid in task::threads(pid) {
        let (asleep, state) = match task::asleep(pid, tid) {
            Ok(None) => (None, ThreadState::LeftRunning),
            // A thread that has exited shows no registers.
            Ok(Some(asleep)) if asleep.sp.is_null() => continue,
            Ok(Some(asleep)) => (
                Some(asleep),
                ThreadState::LeftAsleep(Registers::new(asleep.pc, asleep.sp)),
            ),
            Err(error) => {
                process.was_refused |=
                    error.kind() == ErrorKind::PermissionDenied && !task::has_exited(pid, tid);
                continue;
            }
        };
        process.threads.push(Thread { tid, asleep, state });
    }
    let state = process.threads.first().and_then(|thread| match stat {
        Some(stat) if thread.tid == pid.main_thread() => Some(stat.state),
        _ => Some(task::stat(pid, thread.tid)?.state),
    });
    process.was_paused = matches!(state, Some('T' | 't'));
    process
}
