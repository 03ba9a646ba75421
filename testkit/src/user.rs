//! Acts as a user without privileges.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::{Job, Launch, Outcome, Program, Report, Tries, announce_skip, limited, mpiwhy_path};

const NOBODY: u32 = 65534;

/// `nobody` if we are root, and otherwise ourselves. It has a home with `mpiwhy` in it.
pub struct OrdinaryUser {
    home: TempDir,
}

impl OrdinaryUser {
    /// `None`, and the test is skipped, where such a user may not attach to their own job.
    pub fn new() -> Option<Self> {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        if geteuid().is_root() && scope.is_ok_and(|scope| scope.trim() != "0") {
            announce_skip("a ptrace_scope of 0");
            return None;
        }
        let home = TempDir::with_prefix("mpiwhy-home-").unwrap();
        // A child makes the copy: were it open here, another test's fork would keep it busy.
        let mut copy = limited("sh");
        copy.args(["-c", r#"ln "$0" "$1" || install "$0" "$1""#, mpiwhy_path()]);
        Outcome::of(copy.arg(home.path())).success();
        if geteuid().is_root() {
            std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Some(Self { home })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    fn binary(&self) -> PathBuf {
        self.home().join("mpiwhy")
    }

    /// Words that run a command as this user.
    fn prefix(&self) -> Vec<OsString> {
        let mut words = Vec::new();
        if geteuid().is_root() {
            let ids = ["reuid", "regid"].map(|id| format!("--{id}={NOBODY}"));
            words.extend(["setpriv", "--clear-groups", &ids[0], &ids[1]].map(OsString::from));
        }
        let home = format!("HOME={}", self.home().display());
        words.extend(["env", "-u", "XDG_CACHE_HOME", &home].map(OsString::from));
        words
    }

    pub fn mpiwhy(&self) -> Command {
        let words = self.prefix();
        let mut command = limited(&words[0]);
        command.args(&words[1..]).arg(self.binary());
        command.current_dir(self.home());
        command
    }

    /// The MPI must be one that every user can read.
    pub fn launch(&self, program: &Program, ranks: u32) -> Launch {
        self.launch_from(Launch::of(self.prefix()), program, ranks)
    }

    pub fn launch_under_watchdog(&self, program: &Program, ranks: u32) -> Launch {
        let watchdog = Launch::of(self.prefix()).args([self.binary()]);
        self.launch_from(watchdog.args(["run", "--"]), program, ranks)
    }

    fn launch_from(&self, start: Launch, program: &Program, ranks: u32) -> Launch {
        let mut launcher = program.mpi.tool("mpiexec");
        if launcher[0] == mpiwhy_path() {
            launcher[0] = self.binary().display().to_string();
        }
        let launch = start.args(launcher).using(program);
        let launch = launch.args(["-n", &ranks.to_string()]);
        let hand_over = format!(r#"chown {NOBODY} . 2> /dev/null; exec "$@""#);
        launch.args([&program.path]).within_script(&hand_over)
    }

    /// Attaches as this user to a job that deadlocks, until the report is `ready`. Its `text` is not filled in.
    #[track_caller]
    pub fn attach_until(&self, job: &Job, ready: impl Fn(&Report) -> bool) -> Report {
        let mut tries = Tries::with_deadlock();
        job.wait_for(|| {
            let mut command = self.mpiwhy();
            command.args(["attach", "--interval=100ms", "--format=json"]);
            let outcome = Outcome::of(command.arg(job.pid().to_string()));
            let report = serde_json::from_str(&outcome.stdout).ok();
            tries.take(report.ok_or(outcome.stderr)?, &ready)
        })
    }
}
