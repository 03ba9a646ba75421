//! Completes samples with what sandboxed copies of the ranks show.
//!
//! A copy runs after the release, so the hold must have kept the pages that it will touch. Those
//! are the ones that the rank's previous copy touched.

mod agreement;
mod rank;
mod rest;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use itertools::Itertools;
use snapshot::Missing;

use self::rank::Learned;
use super::rank_process::{RankProcess, in_parallel, workers_for};
use super::sample::{Outcome, RankSample, Rest};
use crate::arch::PAGE;
use crate::image::{Thread, ThreadState};
use crate::memory::MemoryCopy;
use crate::mpi::Reading;

/// A waiting loop looks at some of its sources only this often, and a rehearsal must see it do so.
const TIMERS_DUE: Duration = Duration::from_millis(20);
/// For the copies of one sample. None is started after that.
const PATIENCE: Duration = Duration::from_secs(30);
/// A library that keeps its copies busy on so many ranks will on the rest too.
const SPARE_FAILURES: usize = 4;
/// A copy's calls use the stack below a thread's.
const BELOW_STACK: u64 = 2 * PAGE;

type Sampled<'a> = (&'a mut RankProcess, &'a mut RankSample);

/// What a rank's copy is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    #[default]
    None,
    /// Only to show that its threads have nothing to do.
    Rest,
    /// Also to read what no table can.
    Queues,
}

/// The copies of one host's ranks.
#[derive(Default)]
pub(super) struct Copies {
    /// All ranks are read in the same way, so that they name their communicators alike.
    purpose: Purpose,
    learned: Learned,
}

impl Copies {
    pub fn are_used(&self) -> bool {
        self.purpose != Purpose::None
    }

    /// From now on, copies are to stand in for hardware breakpoints.
    pub fn do_without_breakpoints(&mut self) {
        self.purpose = self.purpose.max(Purpose::Rest);
    }

    /// Runs copies only to learn which pages the next hold must keep. If every rank waits, the job
    /// is probably at rest, and then the pages for questions can be read at any time.
    pub fn rehearse(&mut self, ranks: &mut [Sampled<'_>]) {
        self.choose_purpose(ranks);
        let waits = |it: &Sampled| it.1.threads.iter().any(|it| it.blocking_call().is_some());
        if self.are_used() {
            std::thread::sleep(TIMERS_DUE);
            let purpose = if ranks.iter().all(waits) {
                Purpose::Rest
            } else {
                self.purpose
            };
            self.run(ranks, purpose);
        }
    }

    /// `is_whole_host` tells that none of the host's ranks is missing.
    pub fn complete(&mut self, ranks: &mut [Sampled<'_>], is_whole_host: bool) {
        self.choose_purpose(ranks);
        if !self.are_used() {
            return;
        }
        self.run(ranks, self.purpose);
        // A rank that was held halfway through a send can hide the messages of others behind its own.
        let is_still = |it: &Sampled| it.1.rest == Rest::Shown || rest::is_outside_mpi(it.1);
        let is_host_at_rest = is_whole_host && ranks.iter().all(is_still);
        let is_job_at_rest = (ranks.iter())
            .all(|it| it.1.rest == Rest::Shown && it.0.job_size() as usize == ranks.len());
        let mut samples = ranks
            .iter_mut()
            .map(|it| (it.0.rank, &mut *it.1))
            .collect_vec();
        for thread in samples.iter_mut().flat_map(|it| &mut it.1.threads) {
            thread.is_at_rest = is_host_at_rest;
        }
        if self.purpose == Purpose::Queues {
            agreement::doubt_lone_contexts(&mut samples);
            agreement::label_sends(&mut samples, is_job_at_rest);
        }
    }

    fn choose_purpose(&mut self, ranks: &[Sampled<'_>]) {
        if ranks.iter().any(|it| is_needed(it.0, it.1)) {
            self.purpose = Purpose::Queues;
        }
    }

    fn run(&self, ranks: &mut [Sampled<'_>], purpose: Purpose) {
        let (start, workers) = (Instant::now(), workers_for(ranks.len()));
        let with_mpi = ranks
            .iter_mut()
            .filter(|it| matches!(it.0.reader, Some(Ok(_))));
        let (failures, successes) = (AtomicUsize::new(0), AtomicUsize::new(0));
        in_parallel(with_mpi, workers, |(process, sample)| {
            let is_hopeless = failures.load(Relaxed) >= SPARE_FAILURES + successes.load(Relaxed);
            if is_hopeless || start.elapsed() > PATIENCE {
                return rank::report(sample, Missing::CopyOverran);
            }
            self.learned.complete(process, sample, purpose);
            let has_overrun = sample.missing.contains(&Missing::CopyOverran);
            if has_overrun { &failures } else { &successes }.fetch_add(1, Relaxed);
        });
    }
}

pub(super) fn alive<'a>(
    processes: impl Iterator<Item = &'a mut RankProcess>,
    outcomes: &'a mut [Outcome],
) -> Vec<Sampled<'a>> {
    let all = processes.zip(outcomes);
    all.filter_map(|(process, outcome)| Some((process, outcome.as_mut().ok()?)))
        .collect()
}

/// Only variables need a sample's memory after its copy.
pub(super) fn drop_memory(ranks: Vec<Sampled<'_>>) {
    for (process, sample) in ranks {
        sample.memory.take_if(|_| process.variable_pages.is_none());
    }
}

/// Whether a sample lacks what only a copy can give.
fn is_needed(process: &RankProcess, sample: &RankSample) -> bool {
    let lacks_queues =
        |reading: &Reading| reading.missing.iter().any(Missing::is_for_want_of_a_table);
    match &sample.reading {
        Some(_) if sample.is_recorded() => {
            process.wants_proof && sample.underlying.as_ref().is_none_or(lacks_queues)
        }
        reading => reading.as_ref().is_some_and(lacks_queues),
    }
}

/// Keeps, during a hold, what the rank's copy will probably touch.
pub(super) fn keep_pages(process: &RankProcess, threads: &[Thread], memory: &dyn MemoryCopy) {
    for thread in threads.iter().filter(|_| !process.copy.pages.is_empty()) {
        if let ThreadState::Stopped(registers) = thread.state {
            memory.keep(registers.sp - BELOW_STACK, BELOW_STACK);
        }
    }
    let runs = process
        .copy
        .pages
        .chunk_by(|&one, &next| one + PAGE == next);
    runs.for_each(|run| memory.keep(run[0], run.len() as u64 * PAGE));
}
