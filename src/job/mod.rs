//! Finds the job that the user means, and opens a session on it.

mod hosts;
pub mod listing;
mod progress;

use anyhow::{anyhow, bail};
use clap::Args;
use collectors::discovery::{self, FindError, FoundJob};
use collectors::launchers::SRUN;
use collectors::remote::ConnectError;
use collectors::route::{Overrides, Route, Selector};
use collectors::sampling::Plan;
use collectors::session::Session;
use collectors::slurm::{self, SlurmError, TargetError};
use snapshot::{Pid, Snapshot};

pub use hosts::HostArgs;
use progress::ProgressLine;

#[derive(Args, Default)]
pub struct TargetArgs {
    /// The PID of the launcher, a rank or an ancestor [default: your only job]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub target: Option<i32>,

    /// A Slurm job, or one of its steps
    #[arg(long, value_name = "JOB[.STEP]", conflicts_with = "target")]
    slurm: Option<slurm::Target>,

    #[command(flatten)]
    hosts: HostArgs,
}

impl TargetArgs {
    pub fn of_pid(pid: Pid) -> Self {
        Self {
            target: Some(pid.0),
            ..Self::default()
        }
    }

    pub fn of_slurm(job: slurm::Target) -> Self {
        Self {
            slurm: Some(job),
            ..Self::default()
        }
    }

    pub fn open(&self) -> anyhow::Result<Session> {
        self.open_showing(&mut ProgressLine::default())
    }

    pub fn inspect(&self, plan: Plan) -> anyhow::Result<Snapshot> {
        let mut line = ProgressLine::default();
        Ok(self.open_showing(&mut line)?.inspect(plan)?)
    }

    fn open_showing(&self, line: &mut ProgressLine) -> anyhow::Result<Session> {
        let given = self.hosts.overrides();
        let only_job = given.route(|| self.target.is_none().then_some(Selector::Only));
        let route = match (&self.slurm, only_job) {
            (Some(target), _) => target.route().map_err(with_choices)?,
            (None, Some(route)) => route,
            (None, None) => match discovery::find(self.target.map(Pid)) {
                Ok(job) => return open_through(job, given, line),
                Err(FindError::NoJob) => only_slurm_job()?,
                Err(ref error @ FindError::Several(ref found)) => {
                    bail!("{error}\n\n{}", listing::table(found))
                }
                Err(error) => bail!(error),
            },
        };
        let mut session = Session::new(None, given);
        session.connect_by(route, |it| line.show(it))?;
        Ok(session)
    }
}

fn open_through(
    job: FoundJob,
    given: Overrides,
    line: &mut ProgressLine,
) -> anyhow::Result<Session> {
    let srun = job.launcher.clone().filter(|it| it.name == SRUN);
    let has_ranks = !job.ranks.is_empty();
    let mut session = Session::new(Some(job), given);
    match session.connect(|it| line.show(it)) {
        Err(error @ ConnectError::Refused(..)) if has_ranks => {
            line.say(&format!("Only this host's ranks are read: {error}"));
        }
        connected => connected?,
    }
    match srun {
        Some(srun) if !session.knows_other_hosts() => bail!(
            "Slurm did not tell which step srun (PID {}) is running; try --slurm JOB.STEP",
            srun.pid
        ),
        _ => Ok(session),
    }
}

fn only_slurm_job() -> anyhow::Result<Route> {
    let jobs = match slurm::my_jobs() {
        Ok(jobs) => jobs,
        Err(SlurmError::Absent(_)) => bail!(FindError::NoJob),
        Err(error) => bail!("{}, and {error}", FindError::NoJob),
    };
    match &jobs[..] {
        [] => bail!("{}, and none under Slurm", FindError::NoJob),
        [job] => job.route(None).map_err(with_choices),
        _ => Err(with_choices(TargetError::SeveralJobs(jobs))),
    }
}

fn with_choices(error: TargetError) -> anyhow::Error {
    match error.choices() {
        [] => error.into(),
        choices => anyhow!("{error}\n\n{}", listing::slurm_table(choices)),
    }
}
