//! From `JOB[.STEP]` to the nodes that hold its ranks.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use super::command::SlurmError;
use super::queue::{self, Component, Job, JobStep};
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
            [job] => self.route_in(job),
            _ => Err(TargetError::SeveralJobs(jobs)),
        }
    }

    fn route_in(&self, job: &Job) -> Result<Route, TargetError> {
        let is_named = |it: &&Component| match self.job.split_once('+') {
            Some((_, group)) => it.group == group.parse().ok(),
            None => it.group > Some(0) && self.job.parse() == Ok(it.id),
        };
        match (job.components.iter().find(is_named), self.step) {
            (None, _) if self.job.contains('+') => Err(TargetError::NoJob(self.job.clone())),
            (Some(component), None) => job.route_through(component),
            (_, step) => job.route(step),
        }
    }
}

impl Job {
    /// The way to one step's MPI job, or to the only one of the allocation.
    pub fn route(&self, step: Option<SlurmStep>) -> Result<Route, TargetError> {
        match step {
            Some(SlurmStep::Numbered(number)) => {
                let found = self.steps.iter().find(|step| step.number == number);
                self.route_to(
                    found.ok_or_else(|| TargetError::NoStep(self.clone().into(), number))?,
                )
            }
            // The MPI job of a script is the one that its `mpirun` has spread over the nodes.
            Some(_) => match self.only_launch(JobStep::carries_daemons)?[..] {
                [] => self.route_on(&self.nodes, step),
                [only] => self.route_to(only),
                _ => self.route_to_daemons(),
            },
            // The agents tell if there is more than we see.
            None => {
                self.only_launch(may_be_mpi)?;
                self.route_on(&self.nodes, None)
            }
        }
    }

    /// The way to every host that has a daemon of some `mpirun`.
    pub(crate) fn route_to_daemons(&self) -> Result<Route, TargetError> {
        let steps = self.steps.iter().filter(|step| step.carries_daemons());
        match &*steps.map(|step| &step.nodes).join(",") {
            // It may have started them over ssh.
            "" => self.route_on(&self.nodes, None),
            nodes => self.route_on(nodes, None),
        }
    }

    /// The way to the whole of the only MPI job that has ranks in this component.
    fn route_through(&self, component: &Component) -> Result<Route, TargetError> {
        let nodes: HashSet<String> = hosts::parse_list(&component.nodes)?.into_iter().collect();
        let is_there = |step: &JobStep| hosts_of(step).any(|host| nodes.contains(&host));
        match self.only_launch(|step| may_be_mpi(step) && is_there(step))?[..] {
            [only] => self.route_to(only),
            _ => self.route_on(&component.nodes, None),
        }
    }

    fn route_to(&self, step: &JobStep) -> Result<Route, TargetError> {
        self.route_on(&self.nodes_of(step), Some(SlurmStep::Numbered(step.number)))
    }

    fn route_on(&self, nodes: &str, step: Option<SlurmStep>) -> Result<Route, TargetError> {
        Ok(Route {
            hosts: hosts::parse_list(nodes)?,
            via: Via::Slurm { job: self.id },
            selector: Selector::Slurm { job: self.id, step },
        })
    }

    /// The steps that count, if they can be one launch. Intel MPI's proxies may start more steps.
    fn only_launch(&self, counts: impl Fn(&JobStep) -> bool) -> Result<Vec<&JobStep>, TargetError> {
        let steps = self.steps.iter().filter(|step| counts(step)).collect_vec();
        let is_a_tree = || {
            steps.iter().all(|step| step.carries_intels_proxies())
                && steps.iter().flat_map(|step| hosts_of(step)).all_unique()
        };
        match steps.len() <= 1 || is_a_tree() {
            true => Ok(steps),
            false => Err(TargetError::SeveralSteps(self.clone().into())),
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

/// A step of one task is usually a shell.
fn may_be_mpi(step: &JobStep) -> bool {
    step.tasks > 1 || step.carries_daemons()
}

fn hosts_of(step: &JobStep) -> impl Iterator<Item = String> + use<> {
    hosts::parse_list(&step.nodes).into_iter().flatten()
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
        let line = |(number, (name, tasks, nodes))| format!("8.{number}|{tasks}|{nodes}|{name}");
        let steps = steps.iter().copied().enumerate().map(line).join("\n");
        reached_in("8|8|ann|n[1-3]|n1|wrap", &steps, wanted)
    }

    fn reached_in(jobs: &str, steps: &str, wanted: &str) -> Result<String, String> {
        let route = (wanted.parse::<Target>()?).route_in(&queue::parse(jobs, steps)[0]);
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
    fn intel_mpis_tree_of_steps_is_one_job() {
        let step = |nodes| ("hydra_bstrap_proxy", 1, nodes);
        let (tree, two_jobs) = (["n1", "n3"].map(step), ["n1", "n[1-2]"].map(step));
        assert_eq!(reached(&tree, "8").unwrap(), "Slurm job 8 on n1 n2 n3");
        assert_eq!(reached(&tree, "8.batch").unwrap(), "Slurm job 8 on n1 n3");
        assert!(reached(&two_jobs, "8").is_err());
    }

    #[test]
    fn a_component_leads_to_the_whole_step_that_runs_on_it() {
        let jobs = "3|3+0|ann|n1|n1|a\n4|3+1|ann|n2|n2|a\n5|3+2|ann|n3|n3|a\n";
        let steps = "3.0|1|n1|ocean\n4.0|1|n2|air\n5.1|2|n3|plot\n";
        for wanted in ["3+0", "3+1", "4", "3.0", "3+1.0", "4.0", "3.0+1"] {
            let found = reached_in(jobs, steps, wanted);
            assert_eq!(found.unwrap(), "Slurm step 3.0 on n1 n2", "{wanted}");
        }
        let found = |wanted| reached_in(jobs, steps, wanted);
        assert_eq!(found("3+2").unwrap(), "Slurm step 3.1 on n3");
        assert!(found("3").unwrap_err().contains("several steps"));
        assert!(found("3+3").unwrap_err().contains("no running job 3+3"));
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
