//! Another tracer.

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid as RawPid;
use snapshot::Pid;

/// Traces processes as a debugger would, until dropped.
pub struct Debugger(Vec<RawPid>);

impl Debugger {
    pub fn on(pids: &[Pid]) -> Self {
        let seize = |pid: &Pid| {
            let pid = RawPid::from_raw(pid.0);
            ptrace::seize(pid, ptrace::Options::empty()).unwrap();
            pid
        };
        Self(pids.iter().map(seize).collect())
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        for &pid in &self.0 {
            let _ = ptrace::interrupt(pid)
                .and_then(|()| waitpid(pid, Some(WaitPidFlag::__WALL)))
                .and_then(|_| ptrace::detach(pid, None));
        }
    }
}
