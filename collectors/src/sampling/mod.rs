//! Samples a job's ranks and makes a snapshot of them.

mod announcements;
mod assemble;
mod callbacks;
mod launch;
mod monitor;
mod polling;
mod proof;
mod python;
mod rank_process;
mod recovery;
mod roles;
mod sample;
mod stack_call;
mod stacks;
mod underlying;
mod variables;

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use snapshot::{Job, Missing, Observation, Snapshot};

use crate::binary::Lines;
use crate::context::{Surroundings, sources};
use crate::discovery::FoundJob;
use crate::permission::explain_refusal;
use crate::process::{glimpse, hold::hold, task};
use crate::variables::VariableReader;
pub(crate) use launch::add_if_starting as add_launch_if_starting;
pub use monitor::Monitor;
use proof::Baseline;
use rank_process::RankProcess;
use sample::{Absence, Outcome};

/// How long to go on, past the interval, for ranks that an overloaded machine has not yet run.
const PATIENCE: Duration = Duration::from_secs(8);
const PATIENCE_POLL: Duration = Duration::from_millis(50);

/// A rank can be caught halfway through an update. Such a sample is taken again, this often.
const MOST_RETAKES: u32 = 3;

/// What to collect.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// Read communicators, requests and messages as well as stacks.
    pub mpi_state: bool,
    /// Look up source lines in MPI and system libraries too, which is slow.
    pub library_lines: bool,
    /// Read the scalar parameters and locals of the program's frames.
    pub locals: bool,
    /// Watch for this long to see what moves. Without it, one sample is taken.
    pub watch: Option<Duration>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            mpi_state: true,
            library_lines: false,
            locals: false,
            watch: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InspectError {
    #[error("{0}")]
    Refused(Missing),
    #[error("the job ended before it could be inspected")]
    Ended,
    #[error("all of the job's ranks run on other hosts; name them with --hosts")]
    Elsewhere,
    #[error("no rank could be inspected: {0}")]
    Unreachable(String),
    #[error("none of the hosts runs a rank of the job")]
    NoRanks,
    #[error("cannot start tracing: {0}")]
    Tracer(#[from] std::io::Error),
}

/// Inspects a job. It fails only if no part of it can be inspected.
pub fn inspect(job: &FoundJob, plan: Plan) -> Result<Snapshot, InspectError> {
    let mut snapshot = inspect_ranks(job, plan)?;
    launch::add_if_starting(&mut snapshot, job, plan)?;
    let is_launched = snapshot
        .launch
        .as_ref()
        .is_some_and(|launch| launch.answered > 0 && launch.unanswered() == 0);
    if snapshot.ranks.is_empty() && is_launched {
        return Err(InspectError::Elsewhere);
    }
    Ok(snapshot)
}

pub(crate) fn inspect_ranks(job: &FoundJob, plan: Plan) -> Result<Snapshot, InspectError> {
    let Some(interval) = plan.watch else {
        let mut sampler = Sampler::new(job, plan, Touch::Hold);
        let only = sampler.sample()?;
        return Ok(sampler.snapshot(job, only, None));
    };
    let inspection = Inspection::begin(job, plan)?;
    std::thread::sleep(interval);
    inspection.finish(job)
}

/// The ranks of one host, while they are watched.
pub(crate) struct Inspection {
    sampler: Sampler,
    baseline: Baseline,
    start: Instant,
}

impl Inspection {
    pub fn begin(job: &FoundJob, plan: Plan) -> Result<Self, InspectError> {
        let mut sampler = Sampler::new(job, plan, Touch::Hold);
        let first = sampler.sample()?;
        let start = Instant::now();
        let baseline = Baseline::establish(&mut sampler, first)?;
        Ok(Self {
            sampler,
            baseline,
            start,
        })
    }

    /// Until every host had its baseline, a rank there could still send. So only from now on
    /// does it show anything that a rank here ran and received nothing.
    pub fn open_window(&mut self) {
        self.baseline.restart_usage();
    }

    pub fn finish(mut self, job: &FoundJob) -> Result<Snapshot, InspectError> {
        let mut last = last_sample(&mut self.sampler, &self.baseline)?;
        polling::catch_polls(&mut self.sampler, &self.baseline, &mut last)?;
        self.sampler.observation.watched_ms = self.start.elapsed().as_millis() as u64;
        Ok(self.sampler.snapshot(job, last, Some(&self.baseline)))
    }
}

fn last_sample(sampler: &mut Sampler, baseline: &Baseline) -> Result<Vec<Outcome>, InspectError> {
    let start = Instant::now();
    let mut last = sampler.sample()?;
    for _ in 0..MOST_RETAKES {
        if !baseline.is_worth_retaking(&last) || start.elapsed() > PATIENCE {
            break;
        }
        loop {
            std::thread::sleep(PATIENCE_POLL);
            if baseline.all_have_run(&last) || start.elapsed() > PATIENCE {
                break;
            }
        }
        last = sampler.sample()?;
    }
    Ok(last)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Touch {
    Hold,
    /// No thread is stopped.
    Look,
}

struct Sampler {
    plan: Plan,
    touch: Touch,
    size: u32,
    processes: Vec<RankProcess>,
    observation: Observation,
    surroundings: Surroundings,
    variables: VariableReader,
}

impl Sampler {
    fn new(job: &FoundJob, plan: Plan, touch: Touch) -> Self {
        let process = |found: &crate::discovery::FoundRank| {
            let mut process = RankProcess::new(found.rank, found.pid);
            process.wants_proof = touch == Touch::Hold && plan.watch.is_some();
            process
        };
        Self {
            plan,
            touch,
            size: job.size,
            processes: job.ranks.iter().map(process).collect(),
            observation: Observation::default(),
            variables: VariableReader::default(),
            surroundings: Surroundings::read(
                job.launcher.as_ref(),
                job.ranks.iter().map(|it| it.pid),
            ),
        }
    }

    fn lines(&self) -> Lines {
        match (self.touch, self.plan.library_lines) {
            (Touch::Look, _) => Lines::None,
            (Touch::Hold, false) => Lines::Users,
            (Touch::Hold, true) => Lines::All,
        }
    }

    fn snapshot(
        &mut self,
        job: &FoundJob,
        last: Vec<Outcome>,
        baseline: Option<&Baseline>,
    ) -> Snapshot {
        let library = self.processes.iter().find_map(RankProcess::library);
        let mut living = self.processes.iter().zip(&last).filter(|it| it.1.is_ok());
        let description = Job {
            size: self.size,
            program: job.program.clone(),
            launcher: job.launcher.clone(),
            library: library.or_else(|| living.next()?.0.look_up_library(self.size)),
            observation: self.observation,
        };
        let ranks = self.processes.iter().map(|it| (it.rank, it.pid, &it.meter));
        let setting = self.surroundings.setting(ranks);
        let mut snapshot = assemble::assemble(description, setting, self, last, baseline);
        match self.touch {
            Touch::Hold => sources::add(&mut snapshot),
            Touch::Look => self.processes.iter_mut().for_each(|it| it.meter.restart()),
        }
        snapshot
    }

    /// One outcome for each process, in their order.
    fn sample(&mut self) -> Result<Vec<Outcome>, InspectError> {
        let outcomes = self.sample_once()?;
        let mut has_missed = false;
        for (process, outcome) in self.processes.iter_mut().zip(&outcomes) {
            has_missed |= variables::rehearse(&mut self.variables, process, outcome);
        }
        if has_missed {
            self.sample_once()
        } else {
            Ok(outcomes)
        }
    }

    fn sample_once(&mut self) -> Result<Vec<Outcome>, InspectError> {
        if self.plan.locals {
            for process in &mut self.processes {
                process.variable_pages.get_or_insert_default();
            }
        }
        // A healthy job that is only looked at keeps its processors.
        let workers = match self.touch {
            Touch::Hold => rank_process::workers_for(&self.processes),
            Touch::Look => 1,
        };
        rank_process::prepare_all(&mut self.processes, workers, self.plan.mpi_state, self.size);
        self.size = rank_process::confirm_ranks(&mut self.processes, self.size);
        let pids = self
            .processes
            .iter()
            .map(|process| process.pid)
            .collect_vec();
        // Before the hold, which wakes every sleeper.
        let stats = pids
            .iter()
            .map(|&pid| task::process_stat(pid))
            .collect_vec();
        for (process, stat) in self.processes.iter_mut().zip(&stats) {
            process.meter.note(stat.as_ref());
        }
        let processes = &self.processes;
        let (copies, held) = match self.touch {
            Touch::Hold => hold(&pids, |index, held| sample::copy(&processes[index], held))?,
            Touch::Look => {
                let copies = processes.iter().zip(&stats).map(|(process, stat)| {
                    sample::copy(process, glimpse(process.pid, stat.as_ref()))
                });
                (copies.collect(), Duration::ZERO)
            }
        };
        self.observation.samples += 1;
        self.observation.held_us = self.observation.held_us.max(held.as_micros() as u64);
        let outcomes = (self.processes.iter_mut().zip(copies))
            .map(|(process, copy)| copy.and_then(|copy| sample::interpret(process, copy)))
            .collect_vec();
        if outcomes.is_empty() || outcomes.iter().any(Result::is_ok) {
            return Ok(outcomes);
        }
        let refused = outcomes
            .iter()
            .position(|outcome| matches!(outcome, Err(Absence::Refused)));
        Err(refused.map_or(InspectError::Ended, |index| {
            InspectError::Refused(explain_refusal(pids[index]))
        }))
    }
}
