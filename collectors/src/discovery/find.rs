//! Finds the job that a user means, from `/proc` alone.

use std::collections::HashSet;
use std::path::Path;

use nix::unistd::geteuid;
use snapshot::Pid;

use super::clients::is_client;
use super::job::{FoundJob, SurveyedJob};
use super::processes::{Process, ProcessTree, ROOT};
use super::survey::Survey;
use super::{launch, routes};
use crate::permission::{explain_refusal, user_name};
use crate::route::Selector;

/// Each try at finding a job through one of its processes reads all of `/proc`.
const MOST_TRIES: usize = 4;

/// Why there is not exactly one job. Text from a target is already escaped in the messages.
#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("there is no process {0} on this host")]
    NoSuchProcess(Pid),
    #[error(
        "process {pid} ({}) is not an MPI job, and no rank runs under it on this host; \
         `mpiwhy jobs` lists the jobs here, and `mpiwhy stacks {pid}` shows what it does",
        name.escape_debug()
    )]
    NotMpi { pid: Pid, name: String },
    #[error(
        "torchrun (PID {0}) has no worker that shows its rank: it is starting, waits for other \
         nodes to join, or has `--run_path`; \
         `mpiwhy stacks --full {0}` shows where it is"
    )]
    NoWorkers(Pid),
    #[error(
        "no rank on this host is known to be of {} (PID {pid}); `mpiwhy jobs` lists the jobs \
         here, and `mpiwhy attach --hosts HOSTS` looks on other hosts",
        name.escape_debug()
    )]
    Unpaired { pid: Pid, name: String },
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
    let mut launchers = idle_launchers(&tree, &ours, &jobs);
    // Under Slurm, Hydra's ranks don't descend from their `mpiexec`, even on its own node.
    let has_ranks = |job: Selector| names.iter().any(|name| job.covers(name));
    launchers.retain(|job| !routes::name_in(&tree, job).is_some_and(has_ranks));
    jobs.extend(launchers);
    jobs
}

/// The launchers in `family` that have no ranks here, below them or under a daemon.
pub(super) fn idle_launchers(
    tree: &ProcessTree,
    family: &[&Process],
    known: &[FoundJob],
) -> Vec<FoundJob> {
    let mut idle = launch::without_ranks(tree, family, known);
    idle.retain(|job| known.iter().all(|it| it.launcher != job.launcher));
    idle
}

pub(super) fn our_jobs(tree: &ProcessTree) -> Vec<SurveyedJob> {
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
    let mut refused = survey.refused.iter().copied();
    let refused = refused.find(|it| pids.contains(&it.pid));
    let mut jobs = closest(survey.jobs(), target.pid, &pids);
    if jobs.is_empty() && refused.is_none() {
        jobs = launch::without_ranks(&tree, &family, &[]);
        jobs.extend(launch::steps(&tree, &family));
    }
    the_only(jobs, || why_no_job(target, refused))
}

/// A job as it is by now. Ranks start and end, and the PID of one that has ended may be another's.
pub fn find_again(job: &FoundJob) -> Option<FoundJob> {
    let exists = |pid: &Pid| Path::new(&format!("/proc/{pid}")).exists();
    let is_the_same = |found: &FoundJob| match job.ranks.is_empty() {
        true => true,
        false if found.ranks.is_empty() => found.launcher == job.launcher,
        false => found.program == job.program || found.launcher == job.launcher,
    };
    // A rank comes before the launcher, which may have several jobs.
    let ranks = job.pids().filter(exists).take(MOST_TRIES);
    (ranks.chain(job.launcher_pid())).find_map(|pid| find(Some(pid)).ok().filter(is_the_same))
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
            job.pids().any(|pid| pid == target),
            job.launcher_pid() == Some(target),
            (job.pids().chain(job.launcher_pid())).any(|pid| family.contains(&pid)),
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

pub(super) fn the_only(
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
        None if target.is_torchrun() => FindError::NoWorkers(target.pid),
        None if is_client(target) => FindError::Unpaired {
            pid: target.pid,
            name: target.name.clone(),
        },
        None => FindError::NotMpi {
            pid: target.pid,
            name: target.name.clone(),
        },
    }
}
