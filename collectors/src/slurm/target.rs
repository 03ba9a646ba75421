//! From `JOB[.STEP]` to the nodes that hold its ranks.

use std::fmt;
use std::str::FromStr;

use super::command::SlurmError;
use super::queue::{self, Job, JobStep};
use crate::hosts;
use crate::route::{Route, Selector, SlurmStep, Via};

/// A job or step, as the user names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub(crate) job: String,
    pub(crate) step: Option<SlurmStep>,
}

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error(transparent)]
    Slurm(#[from] SlurmError),
    #[error("Slurm has no running job {0}; `mpiwhy jobs` lists yours")]
    NoJob(String),
    #[error("{} Slurm jobs are running; choose one with --slurm JOB", .0.len())]
    SeveralJobs(Vec<Job>),
    #[error("Slurm job {} has no running step {}", .0.label, .1)]
    NoStep(Box<Job>, u32),
    #[error("Slurm job {} is running several steps; choose one with --slurm JOB.STEP", .0.label)]
    SeveralSteps(Box<Job>),
    #[error("Slurm's list of the job's nodes can't be read: {0}")]
    Nodes(#[from] hosts::HostsError),
}

impl TargetError {
    /// What the user can choose from.
    pub fn choices(&self) -> &[Job] {
        match self {
            Self::SeveralJobs(jobs) => jobs,
            Self::NoStep(job, _) | Self::SeveralSteps(job) => std::slice::from_ref(job),
            Self::Slurm(_) | Self::NoJob(_) | Self::Nodes(_) => &[],
        }
    }
}

impl Target {
    pub fn route(&self) -> Result<Route, TargetError> {
        let jobs = queue::labelled(&self.job)?;
        match &jobs[..] {
            [] => Err(TargetError::NoJob(self.job.clone())),
            [job] => job.route(self.step),
            _ => Err(TargetError::SeveralJobs(jobs)),
        }
    }
}

impl Job {
    /// The way to one step's MPI job, or to the only one of the allocation.
    pub fn route(&self, step: Option<SlurmStep>) -> Result<Route, TargetError> {
        let (nodes, step) = match step {
            Some(SlurmStep::Numbered(number)) => {
                let found = self.steps.iter().find(|step| step.number == number);
                let found =
                    found.ok_or_else(|| TargetError::NoStep(self.clone().into(), number))?;
                (self.nodes_of(found), step)
            }
            // The MPI job of a script is the one that its `mpirun` has spread over the nodes.
            Some(_) => match self.only_step(JobStep::carries_daemons)? {
                Some(found) => (
                    self.nodes_of(found),
                    Some(SlurmStep::Numbered(found.number)),
                ),
                None => (self.nodes.clone(), step),
            },
            // A step of one task is usually a shell. The agents tell if there is more than we see.
            None => {
                self.only_step(|step| step.tasks > 1 || step.carries_daemons())?;
                (self.nodes.clone(), None)
            }
        };
        Ok(Route {
            hosts: hosts::parse_list(&nodes)?,
            via: Via::Slurm { job: self.id },
            selector: Selector::Slurm { job: self.id, step },
        })
    }

    fn only_step(&self, counts: fn(&JobStep) -> bool) -> Result<Option<&JobStep>, TargetError> {
        let mut steps = self.steps.iter().filter(|step| counts(step));
        match (steps.next(), steps.next()) {
            (only, None) => Ok(only),
            _ => Err(TargetError::SeveralSteps(self.clone().into())),
        }
    }

    /// Open MPI starts no daemon on the node of `mpirun`, which starts the ranks there itself.
    fn nodes_of(&self, step: &JobStep) -> String {
        let nodes = hosts::parse_list(&self.nodes).unwrap_or_default();
        if step.carries_daemons() && nodes.contains(&self.batch_host) {
            format!("{},{}", self.batch_host, step.nodes)
        } else {
            step.nodes.clone()
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (job, step) = match text.split_once('.') {
            Some((job, step)) => (job, Some(step.parse()?)),
            None => (text, None),
        };
        let is_number = |part: &str| !part.starts_with('+') && part.parse::<u32>().is_ok();
        if !job.splitn(2, ['_', '+']).all(is_number) {
            return Err("give a job's ID, and perhaps a step: 4711, 4711.0 or 4711_3".into());
        }
        let job = job.to_owned();
        Ok(Self { job, step })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.job)?;
        self.step.map_or(Ok(()), |step| write!(out, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nodes and the step selected, in a job on `n[1-3]`.
    fn reached(steps: &[(&str, u32, &str)], wanted: &str) -> Result<String, String> {
        let steps = (0..)
            .zip(steps)
            .map(|(number, &(name, tasks, nodes))| JobStep {
                number,
                tasks,
                nodes: nodes.into(),
                name: name.into(),
            });
        let job = Job {
            id: 8,
            label: "8".into(),
            user: "ann".into(),
            nodes: "n[1-3]".into(),
            batch_host: "n1".into(),
            name: "wrap".into(),
            steps: steps.collect(),
        };
        let route = job.route(wanted.parse::<Target>()?.step);
        let route = route.map_err(|error| error.to_string())?;
        Ok(format!("{} on {}", route.selector, route.hosts.join(" ")))
    }

    #[test]
    fn an_mpiruns_step_takes_in_the_batch_host() {
        let steps = [("bash", 1, "n1"), ("orted", 1, "n2")];
        for wanted in ["8.1", "8.batch", " 8.BATCH "] {
            assert_eq!(reached(&steps, wanted).unwrap(), "Slurm step 8.1 on n1 n2");
        }
        assert_eq!(reached(&steps, "8").unwrap(), "Slurm job 8 on n1 n2 n3");
    }

    #[test]
    fn several_steps_need_a_choice() {
        let steps = [("solver", 2, "n1"), ("solver", 4, "n[2-3]")];
        assert_eq!(reached(&steps, "8.1").unwrap(), "Slurm step 8.1 on n2 n3");
        assert!(reached(&steps, "8").unwrap_err().contains("several steps"));
        assert!(
            reached(&steps, "8.2")
                .unwrap_err()
                .contains("no running step 2")
        );
    }

    #[test]
    fn targets_are_read_as_squeue_shows_them() {
        for text in ["8", "8.0", "8_3.12", "8+1", "8.batch"] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
        for text in ["", "solver", "8.", "8.x", "-8", "8,9", "8_", "8_1_2", ".0"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
