//! Follows a job without ever stopping it.

use std::time::Instant;

use snapshot::Snapshot;

use super::proof::Baseline;
use super::{InspectError, Plan, Sampler, Touch};
use crate::discovery::FoundJob;

/// Looks at a running job's counters, ledgers and sleeping threads.
///
/// Ranks change while they are read, so a deadlock in a look is a suspicion, for
/// [`inspect`](super::inspect) to confirm. Stacks have no source lines.
pub struct Monitor {
    job: FoundJob,
    sampler: Sampler,
    previous: Option<(Baseline, Instant)>,
    counts_progress: bool,
}

impl Monitor {
    pub fn new(job: &FoundJob) -> Self {
        Self {
            job: job.clone(),
            sampler: Sampler::new(job, Plan::default(), Touch::Look),
            previous: None,
            counts_progress: false,
        }
    }

    /// The job as it is now, with what has moved since the previous look.
    pub fn look(&mut self) -> Result<Snapshot, InspectError> {
        let outcomes = self.sampler.sample()?;
        let mut readings = outcomes.iter().flatten().map(|rank| rank.reading.as_ref());
        // One reading may be torn, so it is enough that the counters were ever read.
        self.counts_progress |= !outcomes.is_empty()
            && readings.all(|reading| reading.is_some_and(|it| it.progress.is_some()));
        let mut baseline = Baseline::of(&outcomes);
        let previous = self.previous.take();
        if let Some((previous, since)) = &previous {
            baseline.keep_counters_missing_from(previous);
            self.sampler.observation.watched_ms = since.elapsed().as_millis() as u64;
        }
        self.previous = Some((baseline, Instant::now()));
        let previous = previous.as_ref().map(|(baseline, _)| baseline);
        Ok(self.sampler.snapshot(&self.job, outcomes, previous))
    }

    /// Whether looks can tell if a message has moved.
    pub fn counts_progress(&self) -> bool {
        self.counts_progress
    }

    /// Whether every rank has a ledger, or has yet to start MPI and will have one then.
    pub fn misses_no_call(&self) -> bool {
        let mut processes = self.sampler.processes.iter();
        processes.all(|process| process.hides_no_call())
    }
}
