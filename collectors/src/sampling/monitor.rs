//! Follows a job without ever stopping it.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use snapshot::{Activity, Snapshot};

use super::proof::Baseline;
use super::sample::{Outcome, RankSample};
use super::{InspectError, Plan, SampleMode, Sampler};
use crate::arch::Registers;
use crate::discovery::FoundJob;
use crate::image::AddressSpace;
use crate::memory::Address;
use crate::process::Pages;
use crate::unwind::unwind;

/// What looks can see of a job.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// They can tell if a message has moved.
    pub counts_progress: bool,
    /// Every rank has a ledger that has kept count, or has yet to start MPI and will have one then.
    pub misses_no_call: bool,
}

/// Looks at a running job's counters, ledgers and sleeping threads.
///
/// Ranks change while they are read, so a deadlock in a look is a suspicion, for
/// [`inspect`](super::inspect) to confirm.
pub struct Monitor {
    job: FoundJob,
    sampler: Sampler,
    previous: Option<(Baseline, Instant)>,
    counts_progress: bool,
    has_lost_count: bool,
    is_pytorch: bool,
}

impl Monitor {
    pub fn new(job: &FoundJob) -> Self {
        Self {
            job: job.clone(),
            sampler: Sampler::new(job, Plan::default(), SampleMode::Look),
            previous: None,
            counts_progress: false,
            has_lost_count: false,
            is_pytorch: false,
        }
    }

    /// The job as it is now, with what has moved since the previous look. It has no source lines.
    pub fn look(&mut self) -> Result<Snapshot, InspectError> {
        let outcomes = self.sampler.sample()?;
        Ok(self.compare(outcomes, SampleMode::Look))
    }

    /// A look at a job with ledgers that is fit for a report: it has source lines, and the site
    /// of each MPI call.
    pub fn describe(&mut self) -> Result<Snapshot, InspectError> {
        let mut outcomes = self.sampler.sample()?;
        for (process, outcome) in self.sampler.processes.iter().zip(&mut outcomes) {
            if let (Some(space), Ok(rank)) = (&process.space, outcome) {
                add_call_sites(rank, space);
            }
        }
        let mut snapshot = self.compare(outcomes, SampleMode::Hold);
        let recorded = snapshot.ranks.iter_mut().filter(|rank| rank.mpi.is_some());
        for thread in recorded.flat_map(|rank| &mut rank.threads) {
            // It runs, and its ledger shows no call.
            if thread.activity == Activity::Unknown && thread.stack.is_none() {
                thread.activity = Activity::Computing;
            }
        }
        Ok(snapshot)
    }

    fn compare(&mut self, outcomes: Vec<Outcome>, mode: SampleMode) -> Snapshot {
        let mut readings = outcomes.iter().flatten().map(|rank| rank.reading.as_ref());
        // One reading may be torn, so it is enough that the counters were ever read.
        self.counts_progress |= !outcomes.is_empty()
            && readings.all(|reading| reading.is_some_and(|it| it.progress.is_some()));
        let states = outcomes.iter().flatten().flat_map(|rank| &rank.reading);
        let mut histories = states.flat_map(|reading| &reading.state.history);
        self.has_lost_count = histories.any(|it| !it.is_counted);
        let mut baseline = Baseline::of(&outcomes);
        let previous = self.previous.take();
        if let Some((previous, since)) = &previous {
            baseline.keep_counters_missing_from(previous);
            self.sampler.observation.watched_ms = since.elapsed().as_millis() as u64;
        }
        self.previous = Some((baseline, Instant::now()));
        let previous = previous.as_ref().map(|(baseline, _)| baseline);
        let snapshot = self.sampler.snapshot(&self.job, outcomes, previous, mode);
        self.is_pytorch = snapshot.is_pytorch();
        snapshot
    }

    /// As of the last look.
    pub fn coverage(&self) -> Coverage {
        let mut processes = self.sampler.processes.iter();
        Coverage {
            counts_progress: self.counts_progress || self.is_pytorch,
            misses_no_call: !self.has_lost_count
                && !self.is_pytorch
                && processes.all(|it| it.hides_no_call()),
        }
    }
}

/// A running thread shows no registers. One in an MPI call gets a stack of the calling frame alone.
fn add_call_sites(rank: &mut RankSample, space: &AddressSpace) {
    let sites = rank.reading.iter().flat_map(|reading| &reading.call_sites);
    for &(tid, site) in sites {
        let thread = rank.threads.iter_mut().find(|thread| thread.tid == tid);
        if let Some(thread) = thread.filter(|it| it.call.is_some() && it.stack_call.is_none()) {
            let in_call = Registers::new(Address(site.0 - 1), Address(0));
            let mut walk = unwind(in_call, space, &Pages::new(tid));
            walk.frames.truncate(1);
            thread.walk = Some(walk);
        }
    }
}
