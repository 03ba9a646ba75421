//! Which job the user means, and where it runs.

mod hosts;
mod progress;
mod session;

use anyhow::{anyhow, bail};
use clap::Args;
use collectors::discovery::{self, FindError, FoundJob, Selector};
use collectors::remote::{Cluster, Reach};
use collectors::sampling::{InspectError, Plan, inspect};
use collectors::slurm::{self, SlurmError, TargetError};
use snapshot::{Pid, Snapshot};

use crate::commands::jobs;
pub use hosts::HostArgs;
use progress::ProgressLine;
pub use session::Session;

#[derive(Args, Default)]
pub struct TargetArgs {
    /// The PID of the launcher, a rank or an ancestor [default: your only job]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    target: Option<i32>,

    /// A Slurm job, or one of its steps
    #[arg(long, value_name = "JOB[.STEP]", conflicts_with = "target")]
    slurm: Option<slurm::Target>,

    #[command(flatten)]
    hosts: HostArgs,
}

pub enum Target {
    Here(FoundJob),
    Spread {
        reach: Reach,
        /// The launcher or ranks on this host, if the job was found through them.
        local: Option<FoundJob>,
    },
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

    pub fn locate(&self) -> anyhow::Result<Target> {
        let elsewhere = |reach| Target::Spread {
            reach: self.hosts.applied_to(reach),
            local: None,
        };
        if let Some(target) = &self.slurm {
            return target.reach().map(elsewhere).map_err(with_choices);
        }
        if self.target.is_none()
            && let Some(reach) = self.hosts.reach_for(|| Some(Selector::Only))
        {
            return Ok(elsewhere(reach));
        }
        match discovery::find(self.target.map(Pid)) {
            Ok(job) => self.whole_of(job),
            Err(FindError::NoJob) => only_slurm_job().map(elsewhere),
            Err(error) => Err(match &error {
                FindError::Several(found) => anyhow!("{error}\n\n{}", jobs::table(found)),
                _ => error.into(),
            }),
        }
    }

    fn whole_of(&self, job: FoundJob) -> anyhow::Result<Target> {
        match (self.hosts.reach_of(&job), &job.launcher) {
            (Some(reach), _) => Ok(Target::Spread {
                reach,
                local: Some(job),
            }),
            (None, Some(launcher)) if launcher.name == "srun" => bail!(
                "Slurm did not tell which step srun (PID {}) is running; try --slurm JOB.STEP",
                launcher.pid
            ),
            (None, _) => Ok(Target::Here(job)),
        }
    }
}

fn only_slurm_job() -> anyhow::Result<Reach> {
    let jobs = match slurm::my_jobs() {
        Ok(jobs) => jobs,
        Err(SlurmError::Absent(_)) => bail!(FindError::NoJob),
        Err(error) => bail!("{}, and {error}", FindError::NoJob),
    };
    match &jobs[..] {
        [] => bail!("{}, and none under Slurm", FindError::NoJob),
        [job] => job.reach(None).map_err(with_choices),
        _ => Err(with_choices(TargetError::SeveralJobs(jobs))),
    }
}

fn with_choices(error: TargetError) -> anyhow::Error {
    match error.choices() {
        [] => error.into(),
        choices => anyhow!("{error}\n\n{}", jobs::slurm_table(choices)),
    }
}

impl Target {
    pub fn inspect(&self, plan: Plan) -> anyhow::Result<Snapshot> {
        match self {
            Self::Here(job) => Ok(inspect_here(job, plan)?),
            Self::Spread { reach, local } => {
                let mut line = ProgressLine::default();
                let mut cluster = Cluster::connect(reach, local.as_ref(), |it| line.show(it))?;
                Ok(cluster.inspect(plan)?)
            }
        }
    }
}

fn inspect_here(job: &FoundJob, plan: Plan) -> Result<Snapshot, InspectError> {
    let snapshot = inspect(job, plan)?;
    // A launcher that started ranks while we watched was only slow.
    let is_starting = snapshot.launch.is_some();
    let may_grow = is_starting || job.ranks.len() < job.size as usize;
    let launcher = job.launcher.as_ref().filter(|_| may_grow);
    match launcher.and_then(|launcher| discovery::find(Some(launcher.pid)).ok()) {
        Some(later) if is_starting && later.ranks != job.ranks => inspect(&later, plan),
        Some(later) if later.ranks.len() > job.ranks.len() => inspect(&later, plan),
        _ => Ok(snapshot),
    }
}
