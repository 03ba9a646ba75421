//! Notices a job in which a few ranks keep moving while most stay blocked. It never counts as
//! stalled, so nothing else would be said of it.

use std::time::Duration;

use snapshot::RankSet;

#[derive(Default)]
pub(super) struct LongWaits {
    /// The ranks that have stayed in their calls for all of `lasted`.
    ranks: RankSet,
    lasted: Duration,
    was_told: bool,
}

impl LongWaits {
    /// Takes in the ranks that were `blocked` since the last look, `passed` ago.
    pub fn observe(&mut self, blocked: &RankSet, job_size: u32, passed: Duration) {
        self.ranks = self.ranks.intersection(blocked);
        self.lasted += passed;
        if 2 * self.ranks.len() < job_size.max(1) as usize {
            (self.ranks, self.lasted) = (blocked.clone(), Duration::ZERO);
        }
    }

    /// Once for a job: half of its ranks or more, if they have been blocked for longer than `limit`.
    pub fn take(&mut self, limit: Duration) -> Option<(&RankSet, Duration)> {
        let is_due = !self.was_told && self.lasted > limit;
        self.was_told |= is_due;
        is_due.then_some((&self.ranks, self.lasted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn told_at(blocked: impl Fn(u32) -> &'static str) -> Vec<u32> {
        let mut waits = LongWaits::default();
        let mut is_told = |time: &u32| {
            waits.observe(&blocked(*time).parse().unwrap(), 4, SECOND);
            waits.take(10 * SECOND).is_some()
        };
        (0..60).filter(&mut is_told).collect()
    }

    #[test]
    fn only_a_lasting_wait_of_half_the_job_is_told_and_only_once() {
        assert_eq!(told_at(|_| "1-3"), [11]);
        assert_eq!(told_at(|_| "3"), [0; 0]);
        let in_turn = |time| if time / 5 % 2 == 0 { "0-1" } else { "2-3" };
        assert_eq!(told_at(in_turn), [0; 0]);
    }
}
