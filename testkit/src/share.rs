//! Divides the processors between the tests and their jobs.
//!
//! Linux shares them among sessions first (`sched(7)`, "autogroup"), and only then by niceness. A
//! niced job in the tests' session starves beside their attaches. A rank in a session of its own,
//! as Hydra, ssh and Slurm start it, gets as much as all the tests together.

use std::fs;
use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use procfs::process::Process;
use snapshot::Pid;

use super::descendants;

/// A third of what the tests get.
const JOB_NICENESS: u8 = 5;
/// Five such sessions get as much as a job.
const RANK_NICENESS: u8 = 12;
const PAUSE: Duration = Duration::from_millis(250);

static IS_ALONE: AtomicBool = AtomicBool::new(false);

/// For a benchmark, whose jobs must compete with mpiwhy as they do for a user.
pub fn leave_sessions_alone() {
    IS_ALONE.store(true, Ordering::Relaxed);
}

/// Runs its arguments as a job. From then on, every new session is held back.
pub(super) fn low_priority() -> Command {
    static HOLDING: Once = Once::new();
    let mut command = Command::new("nice");
    command.args(["-n", "19"]);
    if !IS_ALONE.load(Ordering::Relaxed) {
        HOLDING.call_once(|| drop(std::thread::spawn(hold_sessions_back)));
        command.arg("setsid");
    }
    command
}

fn hold_sessions_back() {
    let ourselves = std::process::id() as i32;
    // It names the group of a session, and gives its niceness. Not every kernel has such groups.
    let file_of = |pid| format!("/proc/{pid}/autogroup");
    while let Ok(ours) = fs::read_to_string(file_of(ourselves)) {
        let below = descendants(Pid(ourselves)).into_iter();
        let stats = below.filter_map(|pid| Process::new(pid.0).and_then(|it| it.stat()).ok());
        for leader in stats.filter(|it| it.session == it.pid) {
            let niceness = match leader.ppid == ourselves {
                true => JOB_NICENESS,
                false => RANK_NICENESS,
            };
            let is_new = |group: String| group != ours && group.ends_with(" nice 0\n");
            if fs::read_to_string(file_of(leader.pid)).is_ok_and(is_new) {
                // The kernel takes ten changes a second from an ordinary user. The rest come later.
                let _ = fs::write(file_of(leader.pid), niceness.to_string());
            }
        }
        std::thread::sleep(PAUSE);
    }
}
