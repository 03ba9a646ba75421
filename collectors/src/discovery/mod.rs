//! Finds the MPI jobs on this host, from `/proc` alone.

mod conventions;
mod daemons;
mod descendants;
pub(crate) mod launch;
mod open_mpi_hosts;
mod placement;
mod processes;
mod routes;
mod selector;
mod survey;
mod visibility;

use std::collections::HashSet;

use nix::unistd::geteuid;
use snapshot::{Launcher, Pid, Rank};

use crate::permission::{explain_refusal, user_name};
pub use descendants::{families, jobs_under, strays};
use processes::{Process, ProcessTree, ROOT};
pub use routes::{reach_of, selector_of};
pub use selector::{Selector, select};
use survey::{Survey, SurveyedJob};
pub use visibility::{calls_init, may_run_elsewhere, ranks_without_strict_mode, requested_size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundJob {
    /// `None` for a singleton, and for ranks that outlived their launcher.
    pub launcher: Option<Launcher>,
    /// The size of `MPI_COMM_WORLD`, as the launcher told it to the ranks.
    pub size: u32,
    /// The executable or Python script of the lowest rank found.
    pub program: Option<String>,
    /// The user ID of the lowest rank found.
    pub owner: u32,
    /// In rank order. Ranks that have ended, run elsewhere or are yet to start are absent.
    pub ranks: Vec<FoundRank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundRank {
    pub rank: Rank,
    pub pid: Pid,
}

/// Why there is not exactly one job. Text from a target is already escaped in the messages.
#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("there is no process {0} on this host")]
    NoSuchProcess(Pid),
    #[error(
        "process {pid} ({}) is not an MPI job, and no rank runs under it on this host; \
         `mpiwhy jobs` lists the jobs here",
        name.escape_debug()
    )]
    NotMpi { pid: Pid, name: String },
    #[error("process {pid} belongs to another user, {owner}; run mpiwhy as that user or as root")]
    AnotherUser { pid: Pid, owner: String },
    #[error("{0}")]
    Refused(String),
    #[error("you have no MPI job running on this host")]
    NoJob,
    #[error("found {} MPI jobs; give the PID of one", .0.len())]
    Several(Vec<FoundJob>),
}

/// The user's jobs, or everyone's for root.
pub fn jobs() -> Vec<FoundJob> {
    let tree = ProcessTree::read();
    let found = our_jobs(&tree);
    let names: HashSet<Selector> = found.iter().filter_map(|it| it.selector.clone()).collect();
    let mut jobs: Vec<_> = found.into_iter().map(|found| found.job).collect();
    let mut ours = tree.family(ROOT);
    ours.retain(|process| is_ours(process));
    let mut launchers = launch::without_ranks(&tree, &ours, &jobs);
    // Under Slurm, Hydra's ranks don't descend from their `mpiexec`, even on its own node.
    launchers.retain(|job| !routes::name_in(&tree, job).is_some_and(|it| names.contains(&it)));
    jobs.extend(launchers);
    jobs
}

fn our_jobs(tree: &ProcessTree) -> Vec<SurveyedJob> {
    Survey::of_family(tree, ROOT, is_ours).jobs()
}

fn is_ours(process: &Process) -> bool {
    let user = geteuid();
    user.is_root() || process.owner == user.as_raw()
}

/// The job of a launcher, rank, wrapper, ancestor or thread; with no target, the user's only job.
pub fn find(target: Option<Pid>) -> Result<FoundJob, FindError> {
    let Some(target) = target else {
        return the_only(jobs(), || FindError::NoJob);
    };
    let tree = ProcessTree::read();
    let target = tree
        .get(target)
        .or_else(|| tree.get(process_of_thread(target)?))
        .ok_or(FindError::NoSuchProcess(target))?;
    let survey = Survey::of_family(&tree, Survey::scope(&tree, target), |_| true);
    let family = tree.family(target.pid);
    let pids: HashSet<Pid> = family.iter().map(|process| process.pid).collect();
    let refused = survey
        .refused
        .iter()
        .find(|it| pids.contains(&it.pid))
        .copied();
    let mut jobs = closest(survey.jobs(), target.pid, &pids);
    if jobs.is_empty() && refused.is_none() {
        jobs = launch::without_ranks(&tree, &family, &[]);
        jobs.extend(launch::steps(&tree, &family));
    }
    the_only(jobs, || why_no_job(target, refused))
}

fn process_of_thread(thread: Pid) -> Option<Pid> {
    let entry = procfs::process::Process::new(thread.0).ok()?;
    Some(Pid(entry.status().ok()?.tgid))
}

/// The jobs most closely related to the target. It can be related to several, as when a rank of
/// one job launches another.
fn closest(jobs: Vec<SurveyedJob>, target: Pid, family: &HashSet<Pid>) -> Vec<FoundJob> {
    let distance = |SurveyedJob { job, members, .. }: &SurveyedJob| {
        let relations = [
            job.ranks.iter().any(|rank| rank.pid == target),
            job.launcher.as_ref().is_some_and(|it| it.pid == target),
            job.ranks.iter().any(|rank| family.contains(&rank.pid)),
            members.contains(&target),
        ];
        relations.iter().position(|&holds| holds)
    };
    let Some(least) = jobs.iter().filter_map(distance).min() else {
        return Vec::new();
    };
    let nearest = jobs.into_iter().filter(|job| distance(job) == Some(least));
    nearest.map(|found| found.job).collect()
}

fn the_only(
    mut jobs: Vec<FoundJob>,
    if_none: impl FnOnce() -> FindError,
) -> Result<FoundJob, FindError> {
    match jobs.len() {
        0 | 1 => jobs.pop().ok_or_else(if_none),
        _ => Err(FindError::Several(jobs)),
    }
}

/// A process that could not be read may be a rank, so it is not called "no MPI job".
fn why_no_job(target: &Process, refused: Option<&Process>) -> FindError {
    let user = geteuid();
    match refused {
        Some(process) if process.owner != user.as_raw() && !user.is_root() => {
            FindError::AnotherUser {
                pid: process.pid,
                owner: user_name(process.owner),
            }
        }
        Some(process) => FindError::Refused(explain_refusal(process.pid).to_string()),
        None => FindError::NotMpi {
            pid: target.pid,
            name: target.name.clone(),
        },
    }
}
