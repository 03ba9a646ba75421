//! The running jobs and their steps.

use itertools::Itertools;
use snapshot::Pid;

use super::command::{SlurmError, output};
use crate::hosts;
use crate::launchers::is_daemon;
use crate::route::SlurmStep;

// Names come last, since they may hold the separator.
const JOB_FORMAT: &str = "--format=%A|%i|%u|%N|%B|%j";
const STEP_FORMAT: &str = "--format=%i|%A|%N|%j";

/// A running allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// What `SLURM_JOB_ID` holds.
    pub id: u32,
    /// What `squeue` shows, which differs in a job array (`8_3`) or a heterogeneous job (`8+1`).
    pub label: String,
    pub user: String,
    /// A hostlist.
    pub nodes: String,
    pub(super) batch_host: String,
    pub name: String,
    /// The steps that `srun` started, other than mpiwhy's own.
    pub steps: Vec<JobStep>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobStep {
    pub number: u32,
    pub tasks: u32,
    /// A hostlist.
    pub nodes: String,
    pub name: String,
}

impl JobStep {
    /// Whether its tasks are the daemons of an `mpirun`, and not ranks.
    pub fn carries_daemons(&self) -> bool {
        is_daemon(&self.name)
    }
}

pub fn my_jobs() -> Result<Vec<Job>, SlurmError> {
    jobs_of(nix::unistd::geteuid().as_raw())
}

pub fn jobs_of(uid: u32) -> Result<Vec<Job>, SlurmError> {
    running(&format!("--user={uid}"))
}

pub(crate) fn job(id: u32) -> Option<Job> {
    let jobs = labelled(&id.to_string()).ok()?;
    jobs.into_iter().find(|job| job.id == id)
}

pub(crate) fn has_ended(id: u32) -> bool {
    labelled(&id.to_string()).is_ok_and(|jobs| jobs.is_empty())
}

/// The ID of a job array gives each of its running jobs.
pub(super) fn labelled(label: &str) -> Result<Vec<Job>, SlurmError> {
    match running(&format!("--jobs={label}")) {
        Err(SlurmError::Failed(_, why)) if why.contains("Invalid job id") => Ok(Vec::new()),
        answer => answer,
    }
}

fn running(filter: &str) -> Result<Vec<Job>, SlurmError> {
    let ask = |what, format| output("squeue", &["--noheader", "--all", filter, what, format]);
    let jobs = ask("--states=RUNNING", JOB_FORMAT)?;
    if jobs.trim().is_empty() {
        return Ok(Vec::new());
    }
    Ok(parse(&jobs, &ask("--steps", STEP_FORMAT)?))
}

fn parse(jobs: &str, steps: &str) -> Vec<Job> {
    let mut steps = steps.lines().filter_map(parse_step).into_group_map();
    let job = |line: &str| {
        let [id, label, user, nodes, batch_host, name] = line.splitn(6, '|').collect_array()?;
        let mut steps = steps.remove(label).unwrap_or_default();
        steps.sort_by_key(|step| step.number);
        Some(Job {
            id: id.parse().ok()?,
            label: label.into(),
            user: user.into(),
            nodes: nodes.into(),
            batch_host: batch_host.into(),
            name: name.into(),
            steps,
        })
    };
    let jobs = jobs.lines().filter_map(job);
    jobs.sorted_by_key(|job| job.id).collect()
}

/// A step, and the label of its job.
fn parse_step(line: &str) -> Option<(&str, JobStep)> {
    let [id, tasks, nodes, name] = line.splitn(4, '|').collect_array()?;
    let (label, number) = id.split_once('.')?;
    let step = JobStep {
        number: number.parse().ok()?,
        tasks: tasks.parse().ok()?,
        nodes: nodes.into(),
        name: name.into(),
    };
    (name != "mpiwhy").then_some((label, step))
}

/// The job and step of an `srun` on this host. Knowing the job spares the controller.
pub(crate) fn step_started_by(srun: Pid, job: Option<u32>) -> Option<(String, SlurmStep)> {
    let job = job.map(|id| id.to_string());
    let mut arguments = vec!["--oneliner", "--all", "show", "step"];
    arguments.extend(job.as_deref());
    let steps = output("scontrol", &arguments).ok()?;
    step_among(&steps, srun, hosts::is_this_host)
}

fn step_among(
    steps: &str,
    srun: Pid,
    is_here: impl Fn(&str) -> bool,
) -> Option<(String, SlurmStep)> {
    steps.lines().find_map(|line| {
        let (_, origin) = line.rsplit_once(" SrunHost:Pid=")?;
        let (host, pid) = origin.split(' ').next()?.rsplit_once(':')?;
        let id = line.strip_prefix("StepId=")?.split(' ').next()?;
        let (label, step) = id.split_once('.')?;
        let step = step.parse().ok()?;
        (pid.parse() == Ok(srun.0) && is_here(host)).then(|| (label.to_owned(), step))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_join_their_jobs_and_agents_are_left_out() {
        let jobs = parse(
            "12|9_3|ann|n[1-2]|n1|a|b\nnoise\n8|8|ann|n3|n3|wrap\n",
            "9_3.1|2|n[1-2]|mpiwhy\n9_3.0|1|n2|orted\n9_3.batch|1|n1|batch\n7.0|4|n1|gone\n",
        );
        let [plain, array] = &jobs[..] else {
            panic!("{jobs:?}")
        };
        assert_eq!((plain.id, plain.steps.len()), (8, 0));
        assert_eq!((array.id, &*array.label, &*array.name), (12, "9_3", "a|b"));
        let step = JobStep {
            number: 0,
            tasks: 1,
            nodes: "n2".into(),
            name: "orted".into(),
        };
        assert!(step.carries_daemons());
        assert_eq!(array.steps, [step]);
    }

    #[test]
    fn an_srun_is_known_by_its_host_and_pid() {
        let steps = "StepId=1.batch UserId=0 Name=batch SrunHost:Pid=(null):0\n\
                     StepId=1.0 UserId=0 Name=a SrunHost:Pid=n2:93\n\
                     StepId=9_3.4 UserId=0 Name=a SrunHost:Pid=n1:93 TresBind=x\n";
        let step_of = |pid| step_among(steps, Pid(pid), |host| host == "n1");
        assert_eq!(step_of(93), Some(("9_3".into(), SlurmStep::Numbered(4))));
        assert_eq!(step_of(9), None);
    }
}
