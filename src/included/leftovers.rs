//! Ends whatever a job's ranks started, however the launcher ends.
//!
//! Ranks stay in the launcher's process group, where the terminal's job control reaches them. So a
//! job's processes are known by the key in their environment.

use std::io::{self, PipeWriter, Read, Write};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, setsid};
use procfs::process::{Process, all_processes};

pub const JOB_VARIABLE: &str = "MPIWHY_JOB";

/// For a process that the kernel won't let go of.
const PATIENCE: Duration = Duration::from_secs(5);

/// A process that kills the job's processes once this is dropped, or the launcher is killed.
pub struct Sweeper {
    pid: Pid,
    lifeline: PipeWriter,
}

impl Sweeper {
    /// It must be called while the launcher has one thread.
    #[expect(unsafe_code)]
    pub fn start(key: &str) -> anyhow::Result<Self> {
        let since = Process::myself()?.stat()?.starttime;
        let (mut watched, lifeline) = io::pipe()?;
        // SAFETY: there is no other thread, so the child finds no lock held.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                lifeline,
            }),
            ForkResult::Child => {
                drop(lifeline);
                // Out of reach of signals for the launcher's group.
                let _ = setsid();
                let _ = watched.read_exact(&mut [0]);
                sweep(&format!("{JOB_VARIABLE}={key}"), since);
                process::exit(0)
            }
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // The relay's threads may hold copies of the pipe, so closing it is not enough.
        let _ = self.lifeline.write_all(b".");
        let _ = waitpid(self.pid, None);
    }
}

/// Looks again and again, since a process may start others while it is being ended.
fn sweep(mark: &str, since: u64) {
    let is_marked = |process: &Process| {
        let environment = fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
        let mut entries = environment.split(|&byte| byte == 0);
        entries.any(|entry| entry == mark.as_bytes())
    };
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        let all = all_processes().into_iter().flatten().flatten();
        let recent = all.filter(|it| it.stat().is_ok_and(|stat| stat.starttime >= since));
        let end = |process: &Process| kill(Pid::from_raw(process.pid), Signal::SIGKILL).is_ok();
        if recent.filter(is_marked).filter(end).count() == 0 {
            return;
        }
        thread::sleep(Duration::from_millis(10));
    }
}
