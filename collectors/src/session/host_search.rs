//! When to search for a job's other hosts, which become known only as the job starts.

use std::time::{Duration, Instant};

use snapshot::Snapshot;

/// Between searches. It grows, since a search may ask Slurm's controller.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Before a lost host is tried again. It grows too, since a busy host may only have answered late.
const FIRST_RETRY: Duration = Duration::from_secs(10);

pub(super) struct HostSearch {
    /// As of the last snapshot.
    lacks_ranks: bool,
    has_lost_a_host: bool,
    last_connection: Instant,
    retry: Duration,
    next: Instant,
    pause: Duration,
}

impl HostSearch {
    pub fn new() -> Self {
        Self {
            lacks_ranks: true,
            has_lost_a_host: false,
            last_connection: Instant::now(),
            retry: FIRST_RETRY,
            next: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    pub fn is_due(&self, knows_hosts: bool) -> bool {
        (self.lacks_ranks || !knows_hosts) && Instant::now() >= self.next
    }

    pub fn postpone(&mut self) {
        self.next = Instant::now() + self.pause;
        self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
    }

    pub fn hasten(&mut self) {
        (self.next, self.pause) = (Instant::now(), FIRST_PAUSE);
    }

    /// Whether to connect now. Each try at a host that is down holds up the watch for seconds.
    pub fn admits(&mut self, is_new_route: bool) -> bool {
        let is_worth_a_try =
            is_new_route || (self.has_lost_a_host && self.last_connection.elapsed() >= self.retry);
        if is_worth_a_try {
            self.retry = match is_new_route {
                true => FIRST_RETRY,
                false => (self.retry * 2).min(LONGEST_PAUSE),
            };
            self.last_connection = Instant::now();
        }
        is_worth_a_try
    }

    /// `None` if the nodes gave none.
    pub fn note(&mut self, snapshot: Option<&Snapshot>) {
        self.lacks_ranks = snapshot.is_none_or(|it| it.ranks.len() < it.job.size.max(1) as usize);
        self.has_lost_a_host = snapshot.is_none_or(|it| !it.unreachable_hosts.is_empty());
    }
}
