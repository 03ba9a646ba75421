//! What the tests and benchmarks share. It builds MPI programs, launches them safely and asks
//! `mpiwhy` about them (see `tests/README.md`), and it makes up snapshots.

mod announce;
mod cluster;
mod cores;
mod debugger;
mod family;
mod hpcc;
mod job;
pub mod large_jobs;
mod mpi;
mod program;
mod report;
pub mod rounds;
mod sandbox;
mod saved;
mod share;
pub mod sketch;
mod tries;
mod turn;
mod user;

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, NODES};
pub use cores::{Cores, kernel_dumps_cores};
pub use debugger::Debugger;
pub use family::{descendants, is_alive};
pub use hpcc::{has_hpcc, hpcc};
pub use job::{Job, Launch};
pub use mpi::{Mpi, cached};
pub use program::{Program, fixture};
pub use report::{Group, Report, Verdict, ranks};
pub use sandbox::has_namespaces;
pub use saved::{assert_reproducible, json_of, show, validate};
pub use share::leave_sessions_alone;
pub use tries::Tries;
pub use user::OrdinaryUser;

/// Generous, since it only passes when a test fails.
const PATIENCE: Duration = Duration::from_secs(90);

/// The binary under test.
pub fn mpiwhy_path() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        std::env::var("CARGO_BIN_EXE_mpiwhy").expect("`cargo test` or `cargo bench` runs this")
    });
    &PATH
}

/// What a command did.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output();
        let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The standard output of a command that must have exited with 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// A command that is killed if it takes too long.
pub fn limited(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.env_remove("GITHUB_ACTIONS");
    command.args(["--foreground", "--signal=KILL"]);
    command.arg(PATIENCE.as_secs().to_string()).arg(program);
    command
}

/// Runs `mpiwhy`. Always name a PID: other jobs may be running. Otherwise see [`Job::inside`].
pub fn mpiwhy(arguments: &[&str]) -> Outcome {
    Outcome::of(limited(mpiwhy_path()).args(arguments))
}

/// Polls until `attempt` succeeds. At the deadline, panics with its last error.
#[track_caller]
pub fn wait_for<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > PATIENCE => panic!("gave up waiting: {last}"),
            Err(_) => std::thread::sleep((start.elapsed() / 10).min(Duration::from_millis(250))),
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(|| holds().then_some(()).ok_or_else(|| what.to_owned()));
}

/// Returns `present`. If it is false, the test is skipped: see [`announce_skip`].
#[must_use]
#[track_caller]
pub fn require(present: bool, what: &str) -> bool {
    if !present {
        announce_skip(what);
    }
    present
}

/// Fails under CI. Elsewhere says that the test, or a part of it, is skipped: at once, where the test
/// runner's capture of output can't hide it, and in the list with which `scripts/test` ends.
#[track_caller]
pub fn announce_skip(needs: &str) {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty());
    assert!(
        variable("CI").is_none(),
        "CI skips no test, and this needs {needs}"
    );
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let line = format!("SKIPPED {test}: it needs {needs}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(list) = variable("MPIWHY_TEST_SKIPS") {
        let list = std::fs::File::options().append(true).open(list);
        list.unwrap().write_all(line.as_bytes()).unwrap();
    }
}

/// The text on one line, wherever it was wrapped.
pub fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_mentions(text: &str, expected: &[&str]) {
    for words in expected {
        assert!(text.contains(words), "{words:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_omits(text: &str, unwanted: &[&str]) {
    for words in unwanted {
        assert!(!text.contains(words), "{words:?} is in:\n{text}");
    }
}
