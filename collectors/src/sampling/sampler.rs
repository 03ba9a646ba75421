//! Takes samples of the live ranks of one host.

use std::sync::Arc;

use itertools::Itertools;
use snapshot::{Job, Observation, Snapshot};

use super::assemble::assemble;
use super::call_sites::add_call_sites;
use super::capture::{Capture, capture};
use super::copies::{self, Copies};
use super::interpret::interpret;
use super::proof::Baseline;
use super::rank_process::{self, RankProcess, in_parallel, workers_for};
use super::sample::{Absence, Outcome};
use super::untraced::{self, Glimpse};
use super::{InspectError, Plan, torch, variables};
use crate::binary::Lines;
use crate::context::{ContextReader, sources};
use crate::discovery::FoundJob;
use crate::image::Thread;
use crate::permission::explain_refusal;
use crate::process::hold::{HeldProcess, hold};
use crate::process::sockets::Sockets;
use crate::process::task::{self, Usage};
use crate::process::{LiveImage, OpenMemory, Pages, without_stopping};
use crate::variables::VariableReader;

/// Takes one sample of a job, whose memory it reads through `open_memory`.
pub fn inspect_through(job: &FoundJob, open_memory: OpenMemory) -> Result<Snapshot, InspectError> {
    let mut sampler = Sampler::with_memory(job, Plan::default(), SampleMode::Hold, open_memory);
    let only = sampler.sample()?;
    Ok(sampler.snapshot(job, only, None, SampleMode::Hold))
}

/// With how much each thread had run by then.
type LiveCapture = Result<(Capture, Vec<Option<Usage>>), Absence>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SampleMode {
    /// All ranks are stopped together.
    Hold,
    /// No thread is stopped.
    Look,
}

pub(super) struct Sampler {
    pub plan: Plan,
    mode: SampleMode,
    size: u32,
    pub processes: Vec<RankProcess>,
    /// Those of `processes`.
    images: Vec<Arc<LiveImage>>,
    pub observation: Observation,
    context: ContextReader,
    variables: VariableReader,
    pub copies: Copies,
}

impl Sampler {
    pub fn new(job: &FoundJob, plan: Plan, mode: SampleMode) -> Self {
        Self::with_memory(job, plan, mode, Pages::open)
    }

    fn with_memory(job: &FoundJob, plan: Plan, mode: SampleMode, open: OpenMemory) -> Self {
        let processes = job.ranks.iter().map(|found| {
            let image = Arc::new(LiveImage::new(found.pid, open));
            let mut process = RankProcess::new(found.rank, found.pid, image.clone());
            process.wants_proof = mode == SampleMode::Hold && plan.watch.is_some();
            process.variable_pages = plan.locals.then(Vec::new);
            (process, image)
        });
        let (mut processes, images): (Vec<_>, _) = processes.unzip();
        let places = job.worlds().places(job.ranks.iter().map(|it| it.rank));
        for (process, place) in processes.iter_mut().zip(places.into_iter().flatten()) {
            process.world = Some(place);
        }
        let pids = job.ranks.iter().map(|it| it.pid);
        Self {
            plan,
            mode,
            size: job.size,
            processes,
            images,
            observation: Observation::default(),
            variables: VariableReader::default(),
            copies: Copies::default(),
            context: ContextReader::read(job.launcher.as_ref(), pids),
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
        // The included runtime is named only by its ledger, which a starting rank may yet lack.
        let with_ledgers = self.processes.iter().filter(|it| it.has_ledger());
        let library = (with_ledgers.chain(&self.processes)).find_map(RankProcess::library);
        let mut living = self.processes.iter().zip(&last).filter(|it| it.1.is_ok());
        let job = Job {
            size: self.size,
            spawned: job.worlds().spawned_ranks(),
            program: job.program.clone(),
            launcher: job.launcher.clone(),
            library: library.or_else(|| living.next()?.0.look_up_library(self.size)),
            observation: self.observation,
        };
        let ranks = self.processes.iter().map(|it| (it.rank, it.pid, &it.meter));
        let context = self.context.context(ranks);
        let lines = match (mode, self.plan.library_lines) {
            (SampleMode::Look, _) => Lines::None,
            (SampleMode::Hold, false) => Lines::Users,
            (SampleMode::Hold, true) => Lines::All,
        };
        let (processes, variables) = (&self.processes, &mut self.variables);
        let torch = torch::Findings::of(processes, &last, baseline);
        let notes = untraced::Notes::of(processes, &last);
        let mut snapshot = assemble(job, context, processes, variables, last, baseline, lines);
        notes.add_to(&mut snapshot);
        torch.add_to(&mut snapshot);
        match mode {
            SampleMode::Hold => {
                sources::add(&mut snapshot);
                super::test_suites::add(processes, &mut snapshot);
                super::imported_calls::add_nonblocking_collectives(processes, &mut snapshot);
            }
            SampleMode::Look => self.processes.iter_mut().for_each(|it| it.meter.restart()),
        }
        snapshot
    }

    /// One outcome for each process, in their order.
    pub fn sample(&mut self) -> Result<Vec<Outcome>, InspectError> {
        let mut outcomes = self.sample_without_copies()?;
        self.run_copies(0..outcomes.len(), &mut outcomes);
        Ok(outcomes)
    }

    pub fn sample_without_copies(&mut self) -> Result<Vec<Outcome>, InspectError> {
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
        // A healthy job that is only looked at keeps its processors.
        let workers = match self.mode {
            // Most of the work is the kernel's, in listing each rank's mappings.
            SampleMode::Hold => workers_for(
                self.processes
                    .iter()
                    .filter(|it| it.space.is_none())
                    .count(),
            ),
            SampleMode::Look => 1,
        };
        let ranks = self.processes.iter_mut().zip(&self.images);
        in_parallel(ranks, workers, |(process, image)| {
            untraced::prepare(process, image, self.size);
            if process.is_traceable() {
                process.prepare(self.plan.mpi_state, self.size);
            }
        });
        self.size = rank_process::confirm_ranks(&mut self.processes, self.size);
        // Before the hold, which wakes every sleeper.
        let stats = self.processes.iter_mut().map(|process| {
            let stat = task::process_stat(process.pid);
            process.meter.note(stat.as_ref());
            stat
        });
        let stats = stats.collect_vec();
        let all = (0..self.processes.len()).collect_vec();
        let outcomes = match self.mode {
            SampleMode::Hold => self.hold(&all)?,
            SampleMode::Look => {
                let look = |&index: &usize| {
                    let process = &self.processes[index];
                    let seen = match process.is_traceable() {
                        true => without_stopping::read_threads(process.pid, stats[index].as_ref()),
                        false => untraced::list_threads(process),
                    };
                    capture_live(process, &self.images[index], seen)
                };
                self.interpret(&all, all.iter().map(look).collect(), |_| true)
            }
        };
        if outcomes.is_empty() || outcomes.iter().any(Result::is_ok) {
            return Ok(outcomes);
        }
        let refused = outcomes
            .iter()
            .position(|outcome| matches!(outcome, Err(Absence::Refused)));
        Err(refused.map_or(InspectError::Ended, |index| {
            InspectError::Refused(explain_refusal(self.processes[index].pid))
        }))
    }

    /// Samples the processes at these ascending indices, and holds only them.
    pub fn hold(&mut self, chosen: &[usize]) -> std::io::Result<Vec<Outcome>> {
        let (processes, images) = (&self.processes, &self.images);
        let job = processes.iter().map(|process| process.pid).collect_vec();
        let (traced, others): (Vec<_>, Vec<_>) =
            chosen.iter().partition(|&&it| processes[it].is_traceable());
        let pids = traced.iter().map(|&index: &usize| job[index]).collect_vec();
        let glimpse = |&index: &usize| Glimpse::of(&processes[index]);
        let before = others.iter().map(glimpse).collect_vec();
        let reads_sockets = self.plan.watch.is_some() && self.copies.are_used();
        let (sockets, mut traffic) = (reads_sockets.then(|| Sockets::of(&pids)), None);
        let (captures, held) = hold(&job, &pids, |at, held| {
            if at == 0 {
                traffic = sockets.as_ref().map(Sockets::traffic);
            }
            capture_live(&processes[traced[at]], &images[traced[at]], held)
        })?;
        if !traced.is_empty() {
            self.observation.held_us = self.observation.held_us.max(held.as_micros() as u64);
        }
        let looks = others.iter().map(|&index| {
            let threads = untraced::list_threads(&processes[index]);
            (
                index,
                capture_live(&processes[index], &images[index], threads),
            )
        });
        let captures = (traced.into_iter().zip(captures)).merge_by(looks, |a, b| a.0 < b.0);
        let captures = captures.map(|it| it.1).collect();
        let still =
            (others.iter().zip(before)).filter(|it| it.1.is_some() && it.1 == glimpse(it.0));
        let still = still.map(|it| *it.0).collect_vec();
        let mut outcomes = self.interpret(chosen, captures, |it| still.binary_search(&it).is_ok());
        for sample in outcomes.iter_mut().flatten() {
            sample.has_idle_sockets = traffic
                .as_ref()
                .is_some_and(|it| it.has_none_of(sample.pid));
        }
        Ok(outcomes)
    }

    /// Completes the samples of the processes at these ascending indices.
    pub fn run_copies(&mut self, chosen: impl Iterator<Item = usize>, outcomes: &mut [Outcome]) {
        let count = self.processes.len();
        let mut chosen = chosen.peekable();
        let processes = self.processes.iter_mut().enumerate();
        let processes = processes.filter(|it| chosen.next_if_eq(&it.0).is_some());
        let mut ranks = copies::alive(processes.map(|it| it.1), outcomes);
        ranks.retain(|it| it.0.is_traceable());
        if self.mode == SampleMode::Hold {
            let is_all = ranks.len() == count;
            self.copies.complete(&mut ranks, is_all);
        }
        copies::drop_memory(ranks);
    }

    /// See [`Copies::rehearse`].
    pub fn rehearse(&mut self, outcomes: &mut [Outcome]) {
        let mut ranks = copies::alive(self.processes.iter_mut(), outcomes);
        ranks.retain(|it| it.0.is_traceable());
        self.copies.rehearse(&mut ranks);
        copies::drop_memory(ranks);
    }

    /// `stood_still` is asked of the ranks that could not be held.
    fn interpret(
        &mut self,
        chosen: &[usize],
        captures: Vec<LiveCapture>,
        stood_still: impl Fn(usize) -> bool,
    ) -> Vec<Outcome> {
        self.observation.samples += 1;
        let outcomes = chosen.iter().zip(captures).map(|(&index, captured)| {
            let (mut capture, usages) = captured?;
            let process = &mut self.processes[index];
            if let Some(copied @ Ok(_)) = &mut capture.mpi
                && let Err(reason) = process.confirm_reader()
            {
                *copied = Err(reason);
            }
            let mut sample = interpret(process, capture)?;
            untraced::complete(process, &mut sample, stood_still(index));
            if self.mode == SampleMode::Hold && !process.is_traceable() {
                add_call_sites(process, &mut sample);
            }
            for (thread, usage) in sample.threads.iter_mut().zip(usages) {
                thread.usage = usage;
            }
            Ok(sample)
        });
        outcomes.collect()
    }
}

/// The whole job waits for this.
fn capture_live(process: &RankProcess, image: &LiveImage, held: HeldProcess) -> LiveCapture {
    if held.was_refused {
        return Err(Absence::Refused);
    }
    image.read_through(held.threads.first().ok_or(Absence::Ended)?.tid);
    // What a thread runs after the release must not count as a chance to see what had arrived.
    // One that was not stopped counts too: it may nap in this sample and run in the next.
    let usage = |thread: &Thread| {
        process.reader.as_ref()?;
        task::usage(held.pid, thread.tid)
    };
    let usages = held.threads.iter().map(usage).collect();
    Ok((capture(process, held.threads, held.was_paused), usages))
}
