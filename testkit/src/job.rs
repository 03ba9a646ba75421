//! Launches a job, and ends it whatever becomes of the test.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::geteuid;
use snapshot::Pid;
use tempfile::TempDir;

use super::turn::Turn;
use super::{Mpi, Outcome, PATIENCE, Program, Report, Tries, family, fixture, sandbox, share};
use super::{assert_reproducible, has_namespaces, is_alive, limited, mpiwhy_path, wait_for};

/// Where sessions and shared memory go, so that they vanish with the job's folder.
const SCRATCH_VARIABLES: [&str; 5] = [
    "TMPDIR",
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_osc_sm_backing_directory",
    "OMPI_MCA_osc_rdma_backing_directory",
];

/// A command that is about to become a [`Job`].
#[derive(Default)]
#[must_use]
pub struct Launch {
    words: Vec<OsString>,
    environment: Vec<(String, String)>,
    programs: Vec<Program>,
    private_pids: bool,
    time_limit: Option<Duration>,
    refused: Option<&'static str>,
}

impl Launch {
    pub fn of(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::default().args(words)
    }

    /// A shell script, which gets any [`Launch::args`] as `$1` and on.
    pub fn script(text: &str) -> Self {
        Self::of(["sh", "-c", text, "sh"])
    }

    /// Supplies the settings of a program's MPI, and keeps the program's files.
    pub fn using(mut self, program: &Program) -> Self {
        self.programs.push(program.clone());
        self
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let words = words.into_iter().map(|word| word.as_ref().to_owned());
        self.words.extend(words);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Runs the present command as `"$@"` in a shell script.
    pub fn within_script(mut self, text: &str) -> Self {
        self.words.splice(..0, Self::script(text).words);
        self
    }

    /// Runs the present command under `mpiwhy run`, which writes `report.json` and `report.txt`.
    pub fn under_watchdog(mut self, options: &[&str]) -> Self {
        let run = [
            mpiwhy_path(),
            "run",
            "-o",
            "report.json",
            "-o",
            "report.txt",
        ];
        let words = run.iter().chain(options).chain(&["--"]);
        self.words.splice(..0, words.map(OsString::from));
        self
    }

    /// Has the system refuse the whole command `seccomp` (and so a sandbox), `perf_event_open`,
    /// `memfd_create` or `tracing`.
    pub fn refusing(mut self, what: &'static str) -> Self {
        self.refused = Some(what);
        self
    }

    /// Gives the job a PID namespace, for [`Job::inside`]. Needs [`has_namespaces`].
    pub fn with_private_pids(mut self) -> Self {
        assert!(has_namespaces());
        self.private_pids = true;
        self
    }

    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Starts it niced and under a time limit, with a stdin that stays open and silent.
    pub fn start(self) -> Job {
        let spins = self.programs.iter().any(|it| it.mpi != Mpi::Included);
        let turn = spins.then(Turn::take);
        let scratch = TempDir::with_prefix("mpiwhy-job-").unwrap();
        let folder = scratch.path().canonicalize().unwrap();
        let mut command = share::low_priority();
        if has_namespaces() {
            command.args(sandbox::isolation(self.private_pids));
        }
        let limit = self
            .time_limit
            .unwrap_or(2 * PATIENCE)
            .as_secs()
            .to_string();
        command.args(["timeout", "--kill-after=2", &limit]);
        command.args(["sh", "-c", r#"echo $$ > pid && exec "$@""#, "sh"]);
        command.args(self.refused.iter().flat_map(|what| refusal(&folder, what)));
        command.args(&self.words).current_dir(&folder);
        for program in &self.programs {
            command.envs(program.mpi.environment());
        }
        command.env_remove("GITHUB_ACTIONS");
        command.envs(SCRATCH_VARIABLES.map(|name| (name, &folder)));
        command.envs(self.environment).stdin(Stdio::piped());
        command.stdout(File::create(folder.join("stdout")).unwrap());
        command.stderr(File::create(folder.join("stderr")).unwrap());
        Job {
            child: command.spawn().unwrap(),
            folder,
            private_pids: self.private_pids,
            wrapper: Vec::new(),
            _scratch: scratch,
            _programs: self.programs,
            _turn: turn,
        }
    }
}

/// The words that run a command with something refused.
fn refusal(folder: &Path, what: &str) -> [String; 2] {
    let program = folder.join("refuse");
    if !program.exists() {
        let mut compiler = limited("cc");
        compiler.arg(fixture("sandbox/refuse.c"));
        Outcome::of(compiler.arg("-o").arg(&program)).success();
    }
    [program.display().to_string(), what.to_owned()]
}

/// A running command. Dropping it kills its whole family and removes its files.
pub struct Job {
    child: Child,
    folder: PathBuf,
    private_pids: bool,
    /// The words that its attaches are run behind.
    wrapper: Vec<String>,
    _scratch: TempDir,
    _programs: Vec<Program>,
    _turn: Option<Rc<Turn>>,
}

impl Job {
    /// The command's process, which is usually the launcher, as the job itself numbers it.
    pub fn pid(&self) -> Pid {
        wait_for(|| {
            let pid = self.read("pid").trim().parse();
            pid.map(Pid).map_err(|_| self.log())
        })
    }

    /// An ancestor of the command.
    pub fn ancestor(&self) -> Pid {
        Pid(self.child.id() as i32)
    }

    /// The job's working directory.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A file in the job's folder, such as `stdout` or `stderr`; empty if there is none yet.
    pub fn read(&self, file: &str) -> String {
        let bytes = fs::read(self.folder.join(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn log(&self) -> String {
        let (stdout, stderr) = (self.read("stdout"), self.read("stderr"));
        format!("the job's stdout:\n{stdout}\nthe job's stderr:\n{stderr}")
    }

    pub fn is_running(&self) -> bool {
        is_alive(self.ancestor())
    }

    /// As [`wait_for`], but fails at once if the job ends first.
    #[track_caller]
    pub fn wait_for<T>(&self, mut attempt: impl FnMut() -> Result<T, String>) -> T {
        wait_for(|| {
            let was_running = self.is_running();
            attempt().map_err(|last| {
                assert!(was_running, "the job ended: {last}\n{}", self.log());
                format!("{last}\n{}", self.log())
            })
        })
    }

    /// Waits until `marker` has appeared `times` times in the job's stdout, and returns all of that.
    #[track_caller]
    pub fn wait_for_output(&self, marker: &str, times: usize) -> String {
        self.wait_for(|| {
            let stdout = self.read("stdout");
            let printed = stdout.matches(marker).count() >= times;
            let missing = || format!("{marker:?} was not printed {times} times");
            printed.then_some(stdout).ok_or_else(missing)
        })
    }

    /// Waits for the job to end by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        self.wait_for(|| match self.is_running() {
            true => Err("the job has not ended".to_owned()),
            false => Ok(()),
        });
        Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
        }
    }

    /// Ends a job that runs until a file named `stop` appears. Gives its stdout if it succeeds.
    #[track_caller]
    pub fn stop(&mut self) -> String {
        fs::write(self.folder.join("stop"), "").unwrap();
        self.finish().success()
    }

    /// Attaches again and again until the report is `ready`, and checks its saved form. It fails
    /// if any try says `deadlock`.
    #[track_caller]
    pub fn attach_until(&self, ready: impl FnMut(&Report) -> bool) -> Report {
        self.attach_repeatedly(Tries::without_deadlock(), ready)
    }

    /// The same for a job that does deadlock, whether or not that can be proved.
    #[track_caller]
    pub fn attach_to_deadlock_until(&self, ready: impl FnMut(&Report) -> bool) -> Report {
        self.attach_repeatedly(Tries::with_deadlock(), ready)
    }

    #[track_caller]
    fn attach_repeatedly(
        &self,
        mut tries: Tries,
        mut ready: impl FnMut(&Report) -> bool,
    ) -> Report {
        assert!(!self.private_pids, "use Job::inside");
        let report = self.wait_for(|| {
            let report = self.attach()?;
            tries.take(report, |it| it.snapshot.launch.is_none() && ready(it))
        });
        assert_reproducible(&report.json);
        report
    }

    /// Attaches once. Fails if there is no job yet.
    #[track_caller]
    pub fn attach(&self) -> Result<Report, String> {
        Report::attach_behind(&self.wrapper, self.pid(), &[])
    }

    /// Has the system refuse its attaches what [`Launch::refusing`] would refuse the job.
    #[must_use]
    pub fn refusing(mut self, what: &str) -> Self {
        self.wrapper.extend(refusal(&self.folder, what));
        self
    }

    /// The words that run a command as its attaches are run.
    pub fn wrapper(&self) -> &[String] {
        &self.wrapper
    }

    /// Attaches until a deadlock is proved with each of these sets of ranks in the call given.
    #[track_caller]
    pub fn await_deadlock(&self, calls: &[(&str, &str)]) -> Report {
        // A deadlock of a few can be proved while the others are still on their way.
        let have_settled = |report: &Report| calls.iter().all(|(set, _)| report.is_settled(set));
        self.attach_to_deadlock_until(|report| {
            report.is_deadlock() && report.shows(calls) && have_settled(report)
        })
    }

    /// Runs `mpiwhy` in the job's private PID namespace, where it can see no other job.
    pub fn inside(&self, arguments: &[&str]) -> Outcome {
        assert!(self.private_pids);
        // Once the command has written its PID, the namespace is ready.
        self.pid();
        let init = family::descendants(self.ancestor())[1];
        let mut command = limited("nsenter");
        command.args(["--target", &init.to_string(), "--pid", "--mount"]);
        if !geteuid().is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        Outcome::of(command.arg(mpiwhy_path()).args(arguments))
    }

    /// Checks that the job still runs, with no thread left stopped.
    #[track_caller]
    pub fn assert_unharmed(&self) {
        assert!(self.is_running(), "the job ended\n{}", self.log());
        for pid in family::descendants(self.ancestor()) {
            let states = family::thread_states(pid);
            let stopped = states.iter().any(|state| "tT".contains(*state));
            assert!(!stopped, "process {pid} has threads in states {states:?}");
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // The PID of a child that was reaped may be somebody else's by now.
        let unreaped = matches!(self.child.try_wait(), Ok(None));
        family::end(unreaped.then(|| self.ancestor()), &self.folder);
        let _ = self.child.wait();
    }
}
