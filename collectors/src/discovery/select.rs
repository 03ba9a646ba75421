//! Finds the ranks on this host of a job that was named on another.

use itertools::Itertools;
use snapshot::Pid;

use super::find::{FindError, our_jobs, the_only};
use super::job::{FoundJob, SurveyedJob};
use super::launch;
use super::placement::Placement;
use super::processes::{Linkage, ProcessTree};
use crate::launchers::SLURM_STEP_DAEMON;
use crate::route::{Selector, SlurmStep};
use crate::slurm;

/// The part of one job that runs on this host: [`FindError::NoJob`] if there is none.
pub fn select(selector: &Selector) -> Result<FoundJob, FindError> {
    let tree = ProcessTree::read();
    let mut jobs = our_jobs(&tree);
    let own_step = Placement::of(&tree, Pid(nix::unistd::getpid().as_raw()));
    let own_step = own_step.map(Placement::selector);
    // An agent is itself a task of a Slurm step.
    jobs.retain(|found| own_step.is_none() || found.selector != own_step);
    jobs.retain(|found| fits(selector, &tree, found));
    let jobs = jobs.into_iter().coalesce(join_components);
    the_only(jobs.map(|found| found.job).collect(), || FindError::NoJob)
}

/// Components of a heterogeneous job may share a node. One step then has a daemon for each.
#[expect(clippy::result_large_err, reason = "`coalesce` asks for it")]
fn join_components(
    mut one: SurveyedJob,
    other: SurveyedJob,
) -> Result<SurveyedJob, (SurveyedJob, SurveyedJob)> {
    let is_a_step = |found: &SurveyedJob| {
        let mut launcher = found.job.launcher.iter();
        found.selector.is_some() && launcher.any(|it| it.name == SLURM_STEP_DAEMON)
    };
    let has_two_daemons = one.job.launcher != other.job.launcher;
    if !(one.selector == other.selector && has_two_daemons && is_a_step(&one) && is_a_step(&other))
    {
        return Err((one, other));
    }
    one.job.ranks.extend(other.job.ranks);
    one.job.ranks.sort_by_key(|found| found.rank);
    Ok(one)
}

fn fits(selector: &Selector, tree: &ProcessTree, found: &SurveyedJob) -> bool {
    match *selector {
        Selector::Only => may_be_mpi(tree, found),
        Selector::Slurm { job, step } => {
            let first = found.job.pids().next();
            let place = first.and_then(|pid| Placement::of(tree, pid));
            place
                .filter(|it| it.job == job)
                .is_some_and(|place| match step {
                    Some(step) => place.step == step || launched(tree, found, job, step),
                    None => may_be_mpi(tree, found),
                })
        }
        _ => found.selector.iter().any(|name| selector.covers(name)),
    }
}

/// Whether the step holds the daemons of this job's `mpirun`, whose own ranks are outside it.
fn launched(tree: &ProcessTree, found: &SurveyedJob, job: u32, step: SlurmStep) -> bool {
    let launcher = found.job.launcher.iter();
    launcher
        .flat_map(|launcher| launch::daemon_sruns(tree, launcher.pid))
        .filter_map(|srun| slurm::step_started_by(srun.pid, Some(job)))
        .any(|(_, started)| started == step)
}

/// Any step of several tasks looks like a job, such as a monitor or another mpiwhy's agents.
fn may_be_mpi(tree: &ProcessTree, found: &SurveyedJob) -> bool {
    let mut ranks = found.job.pids().filter_map(|pid| tree.get(pid));
    !matches!(found.selector, Some(Selector::Slurm { .. }))
        || ranks.any(|rank| match rank.linkage() {
            Linkage::Mpi | Linkage::Torch => true,
            Linkage::Static => !rank.name.contains("mpiwhy"),
            Linkage::Other => false,
        })
}
