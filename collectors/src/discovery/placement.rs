//! The Slurm step in which a process runs.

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
        let daemon = tree.lineage(pid).find(|it| it.name == SLURM_STEP_DAEMON);
        daemon
            .and_then(|daemon| Self::of_title(&daemon.arguments().join(" ")))
            .or_else(|| Self::of_environment(tree.get(pid)?))
    }

    /// Reads `slurmstepd: [8.0]`.
    fn of_title(title: &str) -> Option<Self> {
        let (_, rest) = title.split_once('[')?;
        let (job, step) = rest.split([']', ' ', '+']).next()?.split_once('.')?;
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
