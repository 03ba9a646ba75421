//! Takes one sample after another. Each is an attach of its own, with the same proof.

use std::time::{Duration, Instant};

use collectors::sampling::{InspectError, Plan};
use collectors::session::Session;

use super::sample::{History, Sample};
use crate::own_code::OwnCode;
use crate::report::Report;

/// A job that is slow to hold is watched for longer: this many times as long as it was held.
const FREE_PER_HELD: u32 = 10;
/// Nobody wants to face an empty screen for a whole long interval.
const FIRST_ON_SCREEN: Duration = Duration::from_secs(1);

pub struct Sampler {
    session: Session,
    interval: Duration,
    next_interval: Duration,
    count: Option<u64>,
    own_code: OwnCode,
    history: History,
    /// When the job was first held.
    start: Option<Instant>,
}

pub enum Turn {
    Sampled(Box<Sample>),
    /// `--count` is reached.
    Last(Box<Sample>),
    JobEnded,
}

impl Sampler {
    pub fn new(
        session: Session,
        interval: Duration,
        count: Option<u64>,
        own_code: OwnCode,
    ) -> Self {
        Self {
            session,
            interval,
            next_interval: interval,
            count,
            own_code,
            history: History::default(),
            start: None,
        }
    }

    /// Not if the first sample is the only one, and so decides the exit status.
    pub(super) fn hurry_the_first(&mut self) {
        if self.count != Some(1) {
            self.next_interval = self.interval.min(FIRST_ON_SCREEN);
        }
    }

    pub(super) fn take(&mut self) -> Result<Turn, InspectError> {
        let mut plan = Plan::default();
        plan.watch = Some(self.next_interval);
        let Some(mut snapshot) = self.session.inspect_next(plan)? else {
            return Ok(Turn::JobEnded);
        };
        self.own_code.apply(&mut snapshot);
        let seen = snapshot.job.observation;
        let held = Duration::from_micros(seen.held_us) * seen.samples;
        self.next_interval = self.interval.max(held * FREE_PER_HELD);
        let watched = Duration::from_millis(seen.watched_ms);
        let start = self.start.get_or_insert_with(|| Instant::now() - watched);
        let now = start.elapsed();
        let sample = Box::new(self.history.add(Report::new(snapshot), now));
        Ok(match self.count == Some(sample.number) {
            true => Turn::Last(sample),
            false => Turn::Sampled(sample),
        })
    }
}
