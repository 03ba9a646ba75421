//! Decides when a job is worth stopping for an inspection, and when it has stalled.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What can be seen of a job without stopping it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sight {
    /// Every call that there is.
    #[default]
    Calls,
    /// Whether messages move.
    Counters,
    Nothing,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Glance {
    pub moved: bool,
    pub suspects_deadlock: bool,
    pub sight: Sight,
}

/// Its clocks count only the time that it is told of, so a pause of the job counts for nothing.
pub(super) struct Vigil {
    stall: Duration,
    /// Since the job last moved.
    idle: Duration,
    /// For which every glance has given cause for an inspection.
    doubted: Duration,
    /// How long that must last. It grows with each inspection that finds nothing.
    pause: Duration,
}

impl Vigil {
    pub fn new(stall: Duration) -> Self {
        Self {
            stall,
            idle: Duration::ZERO,
            doubted: Duration::ZERO,
            pause: Duration::ZERO,
        }
    }

    /// Takes in a glance, `passed` after the one before. True if an inspection is due.
    pub fn observe(&mut self, glance: Glance, passed: Duration) -> bool {
        self.idle += passed;
        if glance.moved {
            self.idle = Duration::ZERO;
        }
        let is_blind = match glance.sight {
            Sight::Calls => false,
            Sight::Counters => !glance.moved,
            Sight::Nothing => true,
        };
        if !is_blind && !glance.suspects_deadlock {
            (self.doubted, self.pause) = Default::default();
            return self.has_stalled();
        }
        self.doubted += passed;
        let least = if is_blind {
            FIRST_PAUSE
        } else {
            Duration::ZERO
        };
        self.doubted >= self.pause.max(least) || self.has_stalled()
    }

    /// Takes in an inspection that proved no deadlock.
    pub fn inspected(&mut self, moved: bool, passed: Duration) {
        self.idle = if moved {
            Duration::ZERO
        } else {
            self.idle + passed
        };
        self.doubted = Duration::ZERO;
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }

    pub fn has_stalled(&self) -> bool {
        self.idle >= self.stall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The seconds, of the first hundred, at which an inspection that finds nothing is made.
    fn inspections(stall: u32, glance_at: impl Fn(u32) -> Glance) -> Vec<u32> {
        let mut vigil = Vigil::new(SECOND * stall);
        let mut times = Vec::new();
        for time in 1..=100 {
            if vigil.observe(glance_at(time), SECOND) {
                times.push(time);
                vigil.inspected(false, Duration::ZERO);
            }
            if vigil.has_stalled() {
                break;
            }
        }
        times
    }

    fn glance(sight: Sight, moved: bool, suspects_deadlock: bool) -> Glance {
        Glance {
            moved,
            suspects_deadlock,
            sight,
        }
    }

    #[test]
    fn a_job_in_full_sight_is_left_alone_until_it_stalls() {
        let moving_until = |last| move |time| glance(Sight::Calls, time <= last, false);
        assert_eq!(inspections(600, moving_until(0)), [0; 0]);
        assert_eq!(inspections(10, moving_until(100)), [0; 0]);
        assert_eq!(inspections(10, moving_until(40)), [50]);
    }

    #[test]
    fn a_suspicion_is_checked_at_once_and_then_ever_less_often() {
        let times = inspections(600, |time| glance(Sight::Calls, true, time >= 5));
        assert_eq!(times, [5, 6, 8, 12, 20, 36, 66, 96]);
    }

    #[test]
    fn a_new_suspicion_does_not_pay_for_an_old_one() {
        let times = inspections(600, |time| glance(Sight::Calls, true, time != 70));
        assert!(times.contains(&71), "{times:?}");
    }

    #[test]
    fn counters_spare_a_job_while_they_move() {
        let times = inspections(600, |time| glance(Sight::Counters, time <= 90, false));
        assert_eq!(times, [91, 92, 94, 98]);
    }

    #[test]
    fn a_job_out_of_sight_is_inspected_at_growing_pauses() {
        let times = inspections(40, |_| glance(Sight::Nothing, false, false));
        assert_eq!(times, [1, 2, 4, 8, 16, 32, 40]);
    }
}
