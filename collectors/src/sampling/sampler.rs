//! Takes samples of the ranks of one host.

use std::time::{Duration, Instant};

use itertools::Itertools;
use snapshot::{Job, Observation, Snapshot};

use super::proof::Baseline;
use super::rank_process::{self, RankProcess};
use super::sample::{self, Absence, Outcome};
use super::{InspectError, Plan, assemble, variables};
use crate::binary::Lines;
use crate::context::{Surroundings, sources};
use crate::discovery::FoundJob;
use crate::permission::explain_refusal;
use crate::process::{hold::hold, task, without_stopping};
use crate::variables::VariableReader;

/// How long to go on, past the interval, for ranks that an overloaded machine has not yet run.
const PATIENCE: Duration = Duration::from_secs(8);
const PATIENCE_POLL: Duration = Duration::from_millis(50);

/// A rank can be caught halfway through an update. Such a sample is taken again, this often.
const MOST_RETAKES: u32 = 3;

pub(super) fn last_sample(
    sampler: &mut Sampler,
    baseline: &Baseline,
) -> Result<Vec<Outcome>, InspectError> {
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
pub(super) enum SampleMode {
    /// All ranks are stopped together.
    Hold,
    /// No thread is stopped.
    Look,
}

pub(super) struct Sampler {
    plan: Plan,
    mode: SampleMode,
    size: u32,
    pub processes: Vec<RankProcess>,
    pub observation: Observation,
    surroundings: Surroundings,
    pub variables: VariableReader,
}

impl Sampler {
    pub fn new(job: &FoundJob, plan: Plan, mode: SampleMode) -> Self {
        let process = |found: &crate::discovery::FoundRank| {
            let mut process = RankProcess::new(found.rank, found.pid);
            process.wants_proof = mode == SampleMode::Hold && plan.watch.is_some();
            process
        };
        Self {
            plan,
            mode,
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

    /// A snapshot for `SampleMode::Look` is quick to make: it has no source lines.
    pub fn snapshot(
        &mut self,
        job: &FoundJob,
        last: Vec<Outcome>,
        baseline: Option<&Baseline>,
        mode: SampleMode,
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
        let lines = match (mode, self.plan.library_lines) {
            (SampleMode::Look, _) => Lines::None,
            (SampleMode::Hold, false) => Lines::Users,
            (SampleMode::Hold, true) => Lines::All,
        };
        let mut snapshot = assemble::assemble(description, setting, self, last, baseline, lines);
        match mode {
            SampleMode::Hold => sources::add(&mut snapshot),
            SampleMode::Look => self.processes.iter_mut().for_each(|it| it.meter.restart()),
        }
        snapshot
    }

    /// One outcome for each process, in their order.
    pub fn sample(&mut self) -> Result<Vec<Outcome>, InspectError> {
        let outcomes = self.sample_once()?;
        let mut has_missed = false;
        for (process, outcome) in self.processes.iter_mut().zip(&outcomes) {
            has_missed |= variables::note_pages(&mut self.variables, process, outcome);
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
        let workers = match self.mode {
            SampleMode::Hold => rank_process::workers_for(&self.processes),
            SampleMode::Look => 1,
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
        let (copies, held) = match self.mode {
            SampleMode::Hold => hold(&pids, |index, held| sample::copy(&processes[index], held))?,
            SampleMode::Look => {
                let copies = processes.iter().zip(&stats).map(|(process, stat)| {
                    sample::copy(
                        process,
                        without_stopping::read_threads(process.pid, stat.as_ref()),
                    )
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
