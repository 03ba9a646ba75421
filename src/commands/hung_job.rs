//! Builds a bundled program, lets it hang, and cleans up after it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use analyzers::VerdictKind;
use anyhow::{Context, bail, ensure};
use collectors::discovery;
use collectors::launchers::LAUNCHERS;
use collectors::route::Overrides;
use collectors::sampling::{InspectError, Plan};
use collectors::session::Session;
use nix::sys::signal::Signal;
use snapshot::{Activity, Pid, RankState};
use tempfile::TempDir;

use crate::included;
use crate::report::Report;
use crate::watchdog::{end_families, preload};

const WATCH: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(10);
const TIME_TO_HANG: Duration = Duration::from_secs(60);
/// A rank that we may not trace refuses us until it reaches `MPI_Init`.
const TIME_TO_SHARE: Duration = Duration::from_secs(10);
/// The job may still be in a call on the way to its hang.
const TRIES_AT_A_PROOF: u32 = 5;
const LOG: &str = "log";

/// A C program that hangs with every rank in MPI.
pub struct Bundled {
    pub file: &'static str,
    pub source: &'static str,
    pub ranks: u32,
}

/// The words that run an MPI's compiler and launcher. Neither is empty.
pub struct Tools {
    pub mpicc: Vec<OsString>,
    pub mpiexec: Vec<OsString>,
}

impl Tools {
    pub fn included() -> std::io::Result<Self> {
        let us = std::env::current_exe()?.into_os_string();
        Ok(Self {
            mpicc: vec![us.clone(), "mpicc".into()],
            mpiexec: vec![us, "mpiexec".into()],
        })
    }
}

/// Diagnoses `program` once it hangs. If it `is_recorded`, its ranks load the recorder.
pub fn diagnose(program: &Bundled, tools: &Tools, is_recorded: bool) -> anyhow::Result<Report> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let Bundled { file, ranks, .. } = *program;
    let folder = TempDir::with_prefix("mpiwhy-trial-")?;
    fs::write(folder.path().join(file), program.source)?;
    let executable = Path::new(".").join(file).with_extension("");
    let log = || fs::read_to_string(folder.path().join(LOG)).unwrap_or_default();

    let mut compiler = command(&tools.mpicc, folder.path())?;
    compiler.args(["-g", "-O2", file, "-o"]).arg(&executable);
    let built = start(compiler)?.wait()?;
    ensure!(built.success(), "cannot compile {file}:\n{}", log());

    let mut launcher = command(&tools.mpiexec, folder.path())?;
    launcher.args(["-n", &ranks.to_string()]).arg(&executable);
    launcher.envs(LAUNCHERS.iter().flat_map(|it| it.oversubscribe).copied());
    let recorder = is_recorded.then(included::recorder).transpose()?;
    if let Some((path, _)) = &recorder {
        launcher.envs(preload::variables(path, None));
    }
    let mut job = RunningJob(start(launcher)?);
    let (start, mut unproved) = (Instant::now(), 0);
    while start.elapsed() < TIME_TO_HANG {
        ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
        let has_ended = job.0.try_wait()?.is_some();
        ensure!(!has_ended, "the job ended by itself:\n{}", log());
        let report = match job.diagnose_if_hung(ranks) {
            Err(InspectError::Refused(_)) if start.elapsed() < TIME_TO_SHARE => None,
            // The launcher is about to end too, and its output will say why.
            Err(InspectError::Ended) => None,
            other => other?,
        };
        match report {
            Some(report) if report.diagnosis.kind == VerdictKind::Deadlock => return Ok(report),
            Some(report) if unproved == TRIES_AT_A_PROOF => return Ok(report),
            Some(_) => unproved += 1,
            None => std::thread::sleep(POLL),
        }
    }
    bail!(
        "its ranks were not found hanging on this host within {TIME_TO_HANG:?}:\n{}",
        log()
    )
}

/// A command that ends with us however we end.
#[allow(unsafe_code)]
fn command(words: &[OsString], folder: &Path) -> anyhow::Result<Command> {
    let mut program = Path::new(&words[0]).to_owned();
    if program.components().count() > 1 {
        program = std::path::absolute(program)?;
    }
    let mut command = Command::new(program);
    let log = File::create(folder.join(LOG))?;
    command.args(&words[1..]).current_dir(folder);
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
    Ok(command)
}

fn start(mut command: Command) -> anyhow::Result<Child> {
    let started = command.spawn();
    started.with_context(|| format!("cannot run {:?}", command.get_program()))
}

struct RunningJob(Child);

impl RunningJob {
    fn pid(&self) -> Pid {
        Pid(self.0.id() as i32)
    }

    fn diagnose_if_hung(&self, ranks: u32) -> Result<Option<Report>, InspectError> {
        let found = discovery::find(Some(self.pid())).ok();
        let Some(job) = found.filter(|job| job.ranks.len() == ranks as usize) else {
            return Ok(None);
        };
        let mut plan = Plan::default();
        plan.watch = Some(WATCH);
        let snapshot = Session::new(Some(job), Overrides::default()).inspect(plan)?;
        // The first ranks can deadlock before the last have caught up.
        let hangs = |rank: &RankState| {
            let main = rank.threads.first().map(|thread| &thread.activity);
            !rank.progressed && !rank.is_in_init() && matches!(main, Some(Activity::Mpi(_)))
        };
        let is_hung = snapshot.ranks.iter().filter(|it| hangs(it)).count() == ranks as usize;
        Ok(is_hung.then(|| Report::new(snapshot)))
    }
}

impl Drop for RunningJob {
    /// A launcher that is asked ends its ranks and removes their files.
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            end_families(&[self.pid()], &[]);
            let _ = self.0.wait();
        }
    }
}
