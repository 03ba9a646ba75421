//! From padb's ways of naming jobs to ours.

use std::ffi::OsStr;

use anyhow::{anyhow, bail};
use collectors::discovery::{self, FindError, FoundJob};
use collectors::permission::user_name;
use collectors::session::Session;
use collectors::slurm::{self, SlurmError};
use itertools::Itertools;
use nix::unistd::{User, geteuid};
use snapshot::Pid;

use super::args::PadbArgs;
use super::settings::{Manager, Settings};
use crate::job::TargetArgs;
use crate::job::listing::targets;
use crate::status::UsageError;

/// The IDs of the user's jobs: those on this host or, if there are none, Slurm's.
pub fn list(args: &PadbArgs, settings: &Settings) -> anyhow::Result<(Manager, Vec<String>)> {
    let user = match &args.user {
        Some(name) => user_id(name)?,
        None => geteuid().as_raw(),
    };
    if settings.manager != Manager::Slurm {
        let mut jobs = discovery::jobs();
        jobs.retain(|job| job.owner == user);
        let pids = targets(&jobs).into_iter().flatten();
        if settings.manager != Manager::Any || !jobs.is_empty() {
            return Ok((Manager::Launcher, pids.map(|pid| pid.to_string()).collect()));
        }
    }
    let jobs = match slurm::jobs_of(user) {
        Err(SlurmError::Absent(_)) if settings.manager == Manager::Any => Vec::new(),
        jobs => jobs?,
    };
    let labels = jobs.into_iter().map(|job| job.label);
    Ok((Manager::Slurm, labels.collect()))
}

/// The jobs that the command line means.
pub fn choose(args: &PadbArgs, settings: &Settings) -> anyhow::Result<(Manager, Vec<String>)> {
    let named = args.full_report.iter().chain(&args.jobs);
    let named = named.map(|id| id.trim().to_owned()).unique().collect_vec();
    if !named.is_empty() {
        return Ok((settings.manager, named));
    }
    let (manager, ids) = list(args, settings)?;
    match ids.len() {
        0 => {
            let user = args.user.clone();
            let user = user.unwrap_or_else(|| user_name(geteuid().as_raw()));
            bail!("found no MPI job of user {user:?}; name a job, or a user with -u")
        }
        2.. if !args.all => bail!("found jobs {}; name one, or use --all", ids.join(" ")),
        _ => Ok((manager, ids)),
    }
}

pub fn open(id: &str, manager: Manager, settings: &Settings) -> anyhow::Result<Session> {
    let pid = id.parse().ok().filter(|&pid| pid > 0).map(Pid);
    let under_slurm = || {
        let step = settings.slurm_step.as_ref().filter(|_| !id.contains('.'));
        let name = [id].into_iter().chain(step.map(String::as_str)).join(".");
        let job = name
            .parse()
            .map_err(|why| UsageError(format!("{name:?} is no job: {why}")))?;
        TargetArgs::of_slurm(job).open()
    };
    if manager == Manager::Pbs
        && let Some(pid) = under_pbs(id)?
    {
        return TargetArgs::of_pid(pid).open();
    }
    match (manager, pid) {
        (Manager::Slurm, _) | (Manager::Any, None) => under_slurm(),
        (Manager::Pbs, None) => bail!("no MPI job of PBS job {id:?} runs on this host"),
        (_, None) => bail!(UsageError(format!(
            "{id:?} is no PID; --show-jobs lists them"
        ))),
        (_, Some(pid)) => TargetArgs::of_pid(pid).open().or_else(|here| {
            if manager != Manager::Any || !here.is::<FindError>() {
                return Err(here);
            }
            under_slurm().map_err(|there| anyhow!("{here}; and {there}"))
        }),
    }
}

/// The job on this host whose `PBS_JOBID` is `id`, with or without the server's name.
fn under_pbs(id: &str) -> anyhow::Result<Option<Pid>> {
    let is_meant = |job: &FoundJob| {
        let pid = job.launcher_pid().or(job.pids().next())?;
        let environment = procfs::process::Process::new(pid.0).ok()?.environ().ok()?;
        let own = environment.get(OsStr::new("PBS_JOBID"))?.to_str()?;
        Some(own == id || own.split('.').next() == Some(id))
    };
    let jobs = discovery::jobs();
    let meant = jobs.iter().zip(targets(&jobs));
    let meant = meant.filter_map(|(job, pid)| pid.filter(|_| is_meant(job) == Some(true)));
    let several = |mut pids: itertools::ExactlyOneError<_>| {
        anyhow!(
            "PBS job {id} runs several MPI jobs; give one of the PIDs {}",
            pids.join(" ")
        )
    };
    meant.at_most_one().map_err(several)
}

fn user_id(name: &str) -> Result<u32, UsageError> {
    let user = User::from_name(name.trim()).ok().flatten();
    let id = user
        .map(|user| user.uid.as_raw())
        .or(name.trim().parse().ok());
    id.ok_or_else(|| UsageError(format!("there is no user {name:?}")))
}
