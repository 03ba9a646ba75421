//! Tells the batch job from a process's environment.

use snapshot::{Scheduler, SchedulerJob};

use crate::environment;
use crate::process::environ;

const LONGEST_ID: usize = 128;

/// The variables that hold the job's ID, the ID of its array and its index there. Flux comes first,
/// as it often runs within a job of another scheduler.
#[rustfmt::skip]
const VARIABLES: [(Scheduler, &str, &[&str], &[&str]); 5] = [
    (Scheduler::Flux,       "FLUX_JOB_ID",  &[], &[]),
    (Scheduler::Slurm,      "SLURM_JOB_ID", &["SLURM_ARRAY_JOB_ID"], &["SLURM_ARRAY_TASK_ID"]),
    (Scheduler::Pbs,        "PBS_JOBID",    &[], &["PBS_ARRAY_INDEX", "PBS_ARRAYID"]),
    (Scheduler::Lsf,        "LSB_JOBID",    &[], &["LSB_JOBINDEX"]),
    (Scheduler::GridEngine, "JOB_ID",       &[], &["SGE_TASK_ID"]),
];

pub fn scheduler_job(environment: &[u8]) -> Option<SchedulerJob> {
    let variable = |name: &str| environment::variable(environment, name);
    let number = |names: &[&str]| names.iter().find_map(|name| variable(name)?.parse().ok());
    VARIABLES
        .into_iter()
        .find_map(|(scheduler, id, array, task)| {
            let id = variable(id).filter(|it| is_id(it))?;
            // Other programs set a variable of so plain a name too.
            if scheduler == Scheduler::GridEngine {
                variable("SGE_ROOT")?;
            }
            let step = variable("SLURM_STEP_ID").filter(|_| scheduler == Scheduler::Slurm);
            Some(SchedulerJob {
                scheduler,
                id: id.to_owned(),
                // Slurm's own steps have numbers near the top of the range.
                step: step.and_then(|it| it.parse::<i32>().ok()?.try_into().ok()),
                array: number(array),
                // LSF gives 0 to a job that is in no array.
                array_task: number(task).filter(|&it| it > 0 || scheduler != Scheduler::Lsf),
            })
        })
}

/// As `4711`, `4711[3].server` or `ƒ2A`.
fn is_id(text: &str) -> bool {
    let fits = |it: char| it.is_alphanumeric() || "._-[]".contains(it);
    (1..=LONGEST_ID).contains(&text.len()) && text.chars().all(fits)
}

pub fn scheduler_job_of(pid: snapshot::Pid) -> Option<SchedulerJob> {
    let folder = format!("/proc/{pid}");
    scheduler_job(&environ::read(pid, folder.as_ref(), || true).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheduler_is_told_by_its_variables() {
        let read = |words: &str| {
            let job = scheduler_job(words.replace(' ', "\0").as_bytes())?;
            let numbers = (job.step, job.array, job.array_task);
            Some(format!("{:?} {} {numbers:?}", job.scheduler, job.id))
        };
        for (words, job) in [
            (
                "SLURM_JOB_ID=12 SLURM_STEP_ID=0 SLURM_ARRAY_JOB_ID=9 SLURM_ARRAY_TASK_ID=0",
                "Slurm 12 (Some(0), Some(9), Some(0))",
            ),
            (
                "SLURM_JOB_ID=8 SLURM_STEP_ID=4294967290",
                "Slurm 8 (None, None, None)",
            ),
            (
                "PBS_JOBID=7[2].head PBS_ARRAY_INDEX=2",
                "Pbs 7[2].head (None, None, Some(2))",
            ),
            ("LSB_JOBID=5 LSB_JOBINDEX=0", "Lsf 5 (None, None, None)"),
            (
                "SLURM_JOB_ID=8 SLURM_STEP_ID=0 FLUX_JOB_ID=f2A",
                "Flux f2A (None, None, None)",
            ),
            (
                "JOB_ID=3 SGE_ROOT=/ge SGE_TASK_ID=undefined",
                "GridEngine 3 (None, None, None)",
            ),
        ] {
            assert_eq!(read(words).as_deref(), Some(job));
        }
        assert_eq!(read("JOB_ID=3 SLURM_JOB_ID= MY_SLURM_JOB_ID=4"), None);
    }
}
