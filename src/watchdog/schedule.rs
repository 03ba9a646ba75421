//! Decides when a job is worth stopping for an inspection, and when it has stalled.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// For a job in which only an inspection can find a deadlock.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For a suspicion that inspections have failed to prove, as during a long transfer.
const LONGEST_DOUBT: Duration = Duration::from_secs(600);
/// That pause shrinks by a second for so many seconds of plain progress.
const DECAY: u32 = 16;
const LONGEST_HARMLESS_WAIT: Duration = Duration::from_secs(60);

/// What can be seen of a job without stopping it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Visible {
    /// Every call that there is.
    #[default]
    Calls,
    /// Whether messages move.
    Counters,
    Nothing,
}

/// What has happened since the last look at a job.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Look {
    pub moved: bool,
    pub suspects_deadlock: bool,
    pub visible: Visible,
}

/// Its clocks count only the time that it is told of, so a pause of the job counts for nothing.
#[derive(Default)]
pub(super) struct Schedule {
    stall: Duration,
    /// Since the job last moved.
    idle: Duration,
    /// How much of that has been dealt with.
    excused: Duration,
    /// For which looks have given cause for an inspection, since the last one.
    doubted: Duration,
    /// How long that must last. It grows with each inspection that finds nothing.
    pause: Duration,
    /// How long a job must stand still before a suspicion is worth checking out of turn. It grows
    /// with the waits that the job has shown to be harmless.
    harmless_wait: Duration,
    /// Since the job last moved.
    was_inspected: bool,
    is_blind: bool,
}

impl Schedule {
    pub fn new(stall: Duration) -> Self {
        Self {
            stall,
            ..Self::default()
        }
    }

    /// Takes in a look, `passed` after the one before. True if an inspection is due.
    pub fn observe(&mut self, look: Look, passed: Duration) -> bool {
        self.idle += passed;
        if look.moved {
            self.note_movement();
        }
        self.is_blind = match look.visible {
            Visible::Calls => false,
            Visible::Counters => !look.moved,
            Visible::Nothing => true,
        };
        if self.is_blind {
            self.doubted += passed;
            return self.doubted >= self.pause.clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
        if !look.suspects_deadlock {
            match look.visible {
                // A suspicion may come and go, and must not start afresh each time.
                Visible::Calls if look.moved => {
                    self.pause = self.pause.saturating_sub(passed / DECAY)
                }
                Visible::Calls => {}
                _ => (self.doubted, self.pause) = Default::default(),
            }
            return false;
        }
        self.doubted += passed;
        let is_new = !self.was_inspected && !look.moved && self.idle >= self.harmless_wait;
        if is_new {
            self.pause = self.harmless_wait / 2;
        }
        is_new || self.doubted >= self.pause.max(self.harmless_wait)
    }

    /// Takes in an inspection that proved no deadlock.
    pub fn inspected(&mut self, moved: bool, passed: Duration) {
        self.idle += passed;
        self.was_inspected = true;
        if moved {
            self.note_movement();
        }
        self.doubted = Duration::ZERO;
        let longest = match self.is_blind {
            true => LONGEST_PAUSE,
            false => LONGEST_DOUBT,
        };
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, longest);
    }

    pub fn note_movement(&mut self) {
        if std::mem::take(&mut self.was_inspected) && !self.is_blind {
            self.harmless_wait = self
                .harmless_wait
                .max(self.idle * 2)
                .min(LONGEST_HARMLESS_WAIT);
        }
        (self.idle, self.excused) = Default::default();
    }

    pub fn has_stalled(&self) -> bool {
        self.idle - self.excused >= self.stall
    }

    /// Lets the job stand still for as long again.
    pub fn excuse(&mut self) {
        self.excused = self.idle;
    }

    pub fn idle(&self) -> Duration {
        self.idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The seconds, of the first hundred, at which an inspection that finds nothing is made.
    fn inspections(stall: u32, look_at: impl Fn(u32) -> Look) -> Vec<u32> {
        let mut schedule = Schedule::new(SECOND * stall);
        let mut times = Vec::new();
        for time in 1..=100 {
            if schedule.observe(look_at(time), SECOND) || schedule.has_stalled() {
                times.push(time);
                schedule.inspected(false, Duration::ZERO);
            }
            if schedule.has_stalled() {
                break;
            }
        }
        times
    }

    fn look(visible: Visible, moved: bool, suspects_deadlock: bool) -> Look {
        Look {
            moved,
            suspects_deadlock,
            visible,
        }
    }

    #[test]
    fn a_job_in_full_sight_is_left_alone_until_it_stalls() {
        let moving_until = |last| move |time| look(Visible::Calls, time <= last, false);
        assert_eq!(inspections(600, moving_until(0)), [0; 0]);
        assert_eq!(inspections(10, moving_until(100)), [0; 0]);
        assert_eq!(inspections(10, moving_until(40)), [50]);
    }

    #[test]
    fn a_suspicion_is_checked_at_once_and_then_ever_less_often() {
        let times = inspections(600, |time| look(Visible::Calls, true, time >= 5));
        assert_eq!(times, [5, 7, 9, 13, 21, 37, 69]);
    }

    #[test]
    fn a_suspicion_that_comes_and_goes_does_not_start_afresh() {
        let times = inspections(600, |time| look(Visible::Calls, false, time % 3 != 0));
        assert!(times.len() <= 7 && times.last() > Some(&40), "{times:?}");
    }

    #[test]
    fn a_wait_that_has_proved_harmless_is_not_inspected_again_but_a_longer_one_is() {
        // Transfers of 4 s, and a deadlock from the 80th second on.
        let moved = |time| time % 4 == 0 && time <= 80;
        let times = inspections(600, |time| look(Visible::Calls, moved(time), !moved(time)));
        let among =
            |range: std::ops::Range<u32>| times.iter().filter(|it| range.contains(it)).count();
        assert!(among(5..80) <= 4, "{times:?}");
        assert!(among(81..90) >= 1, "{times:?}");
    }

    #[test]
    fn a_stall_that_ends_nothing_comes_up_once_in_each_period() {
        let mut schedule = Schedule::new(SECOND * 60);
        let mut times = Vec::new();
        for time in 1..=300 {
            assert!(!schedule.observe(look(Visible::Calls, time == 150, false), SECOND));
            if schedule.has_stalled() {
                times.push((time, schedule.idle().as_secs()));
                schedule.excuse();
            }
        }
        assert_eq!(times, [(60, 60), (120, 120), (210, 60), (270, 120)]);
    }

    #[test]
    fn counters_spare_a_job_while_they_move() {
        let times = inspections(600, |time| look(Visible::Counters, time <= 90, false));
        assert_eq!(times, [91, 92, 94, 98]);
    }

    #[test]
    fn a_job_out_of_sight_is_inspected_at_growing_pauses() {
        let times = inspections(40, |_| look(Visible::Nothing, false, false));
        assert_eq!(times, [1, 2, 4, 8, 16, 32, 40]);
    }
}
