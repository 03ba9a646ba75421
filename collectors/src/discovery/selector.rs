//! Names a job in a way that holds on every host, and finds its ranks on this one.

use std::fmt;

use serde::{Deserialize, Serialize};
use snapshot::Pid;

use super::placement::Placement;
use super::processes::{Linkage, ProcessTree};
use super::survey::{Survey, SurveyedJob};
use super::{FindError, FoundJob, launch, our_jobs, the_only};
use crate::slurm::{self, Step};

/// Which job is meant. Unlike a PID, it means the same on each of the job's hosts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    /// The user's only job. Hosts may disagree on which that is: compare their `selector_of`.
    Only,
    OpenMpi {
        namespace: String,
        /// Open MPI 4 names a job with a 16-bit hash, so its launcher's address counts too.
        launcher: Option<String>,
    },
    Hydra {
        /// Where the proxies reach `mpiexec`, as `HOST:PORT`.
        control_port: String,
        /// Above 0 for what `MPI_Comm_spawn` started.
        group: String,
    },
    /// The only MPI job of an allocation or of one of its steps. Hosts may disagree here too.
    Slurm { job: u32, step: Option<Step> },
}

/// The part of one job that runs on this host: [`FindError::NoJob`] if there is none.
pub fn select(selector: &Selector) -> Result<FoundJob, FindError> {
    let tree = ProcessTree::read();
    let mut jobs = our_jobs(&tree);
    let own_step = Placement::of(&tree, Pid(nix::unistd::getpid().as_raw()));
    let own_step = own_step.map(Placement::selector);
    // An agent is itself a task of a Slurm step.
    jobs.retain(|found| own_step.is_none() || found.selector != own_step);
    jobs.retain(|found| selector.matches(&tree, found));
    let jobs = jobs.into_iter().map(|found| found.job).collect();
    the_only(jobs, || FindError::NoJob)
}

pub(super) fn of_ranks(tree: &ProcessTree, job: &FoundJob) -> Option<Selector> {
    let rank = job.ranks.iter().find_map(|rank| tree.get(rank.pid))?;
    Survey::selector_of(tree, rank)
}

impl Selector {
    fn matches(&self, tree: &ProcessTree, found: &SurveyedJob) -> bool {
        match *self {
            Self::Only => may_be_mpi(tree, found),
            Self::OpenMpi { .. } | Self::Hydra { .. } => found.selector.as_ref() == Some(self),
            Self::Slurm { job, step } => {
                let first = found.job.ranks.first();
                let place = first.and_then(|rank| Placement::of(tree, rank.pid));
                place.is_some_and(|place| {
                    place.job == job
                        && match step {
                            Some(step) => place.step == step || launched(tree, found, job, step),
                            None => may_be_mpi(tree, found),
                        }
                })
            }
        }
    }
}

/// Whether the step holds the daemons of this job's `mpirun`, whose own ranks are outside it.
fn launched(tree: &ProcessTree, found: &SurveyedJob, job: u32, step: Step) -> bool {
    let launcher = found.job.launcher.iter();
    launcher
        .flat_map(|launcher| launch::daemon_sruns(tree, launcher.pid))
        .filter_map(|srun| slurm::step_started_by(srun.pid, Some(job)))
        .any(|(_, started)| started == step)
}

/// Any step of several tasks looks like a job, such as a monitor or another mpiwhy's agents.
fn may_be_mpi(tree: &ProcessTree, found: &SurveyedJob) -> bool {
    let mut ranks = found.job.ranks.iter().filter_map(|rank| tree.get(rank.pid));
    !matches!(found.selector, Some(Selector::Slurm { .. }))
        || ranks.any(|rank| match rank.linkage() {
            Linkage::Mpi => true,
            Linkage::Static => !rank.name.contains("mpiwhy"),
            Linkage::Other => false,
        })
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Only => write!(out, "your only job"),
            Self::OpenMpi { namespace, .. } => {
                write!(out, "Open MPI job {}", namespace.escape_debug())
            }
            Self::Hydra { control_port, .. } => {
                write!(out, "the job of mpiexec at {}", control_port.escape_debug())
            }
            Self::Slurm { job, step: None } => write!(out, "Slurm job {job}"),
            Self::Slurm {
                job,
                step: Some(step),
            } => write!(out, "Slurm step {job}.{step}"),
        }
    }
}
