//! The Slurm step in which a process runs.

use itertools::Itertools;
use snapshot::Pid;

use super::processes::{Process, ProcessTree};
use crate::launchers::SLURM_STEP_DAEMON;
use crate::route::{Selector, SlurmStep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Placement {
    pub job: u32,
    pub step: SlurmStep,
}

impl Placement {
    /// The step's daemon comes first, since a launcher may forward its own variables to its ranks.
    pub fn of(tree: &ProcessTree, pid: Pid) -> Option<Self> {
        task_and_daemon(tree, pid)
            .and_then(|(task, daemon)| Self::of_task(task, daemon))
            .or_else(|| Self::of_environment(tree.get(pid)?))
    }

    /// The daemon's title names one component of a heterogeneous job, and the task the whole.
    fn of_task(task: &Process, daemon: &Process) -> Option<Self> {
        let titled = Self::of_title(&daemon.arguments().join(" "))?;
        let job = Self::of_environment(task).map_or(titled.job, |place| place.job);
        Some(Self { job, ..titled })
    }

    /// Reads `slurmstepd: [8.0]`.
    fn of_title(title: &str) -> Option<Self> {
        let (_, rest) = title.split_once('[')?;
        let (job, step) = rest.split([']', ' ']).next()?.split_once('.')?;
        Some(Self {
            job: job.parse().ok()?,
            step: step.parse().ok()?,
        })
    }

    fn of_environment(process: &Process) -> Option<Self> {
        let number = |name| process.variable(name)?.parse().ok();
        Some(Self {
            job: number("SLURM_JOB_ID")?,
            step: number("SLURM_STEP_ID").map_or(SlurmStep::Batch, SlurmStep::Numbered),
        })
    }

    pub fn selector(self) -> Selector {
        Selector::Slurm {
            job: self.job,
            step: Some(self.step),
        }
    }
}

/// Slurm's name for this host. Intel MPI gives every rank that of the launcher's host instead.
pub(super) fn node_of(tree: &ProcessTree, pid: Pid) -> Option<String> {
    task_and_daemon(tree, pid)?.0.variable("SLURMD_NODENAME")
}

/// The process that Slurm itself started, at or above `pid`, and its parent.
fn task_and_daemon(tree: &ProcessTree, pid: Pid) -> Option<(&Process, &Process)> {
    let mut pairs = tree.lineage(pid).tuple_windows();
    pairs.find(|(_, parent)| parent.name == SLURM_STEP_DAEMON)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_daemons_title_names_its_step() {
        let read = |title| Placement::of_title(title).map(|place| (place.job, place.step));
        assert_eq!(
            read("slurmstepd: [8.12]  "),
            Some((8, SlurmStep::Numbered(12)))
        );
        assert_eq!(read("slurmstepd: [8.batch]"), Some((8, SlurmStep::Batch)));
        assert_eq!(
            read("slurmstepd: [8.0+1]"),
            Some((8, SlurmStep::Numbered(0)))
        );
        assert_eq!(
            read("slurmstepd: [8.extern stepmgr]"),
            Some((8, SlurmStep::Extern))
        );
        assert_eq!(read("/usr/sbin/slurmstepd infinity"), None);
    }
}
