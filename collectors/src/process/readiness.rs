//! Picks the moment at which a thread can be stopped without harm.
//!
//! `/proc` tells which system call a sleeping thread is in, but of a runnable one only that it is
//! runnable: it may just have woken in `epoll_wait`, or be halfway through filling a pipe. So a
//! runnable thread is stopped only after it has run for a while without sleeping or writing.

use std::time::{Duration, Instant};

use snapshot::{Pid, Tid};

use super::task::{self, Usage};
use crate::image::Asleep;

const STEADY_FOR: Duration = Duration::from_millis(2);

/// A thread that yields gets little processor time, but many turns.
const STEADY_CPU: Duration = Duration::from_millis(1);
const STEADY_TURNS: u64 = 2;

pub(super) enum Readiness {
    /// Whether a stop is harmless depends on the system call.
    Asleep(Asleep),
    Steady,
    /// It has not had the processor long enough to tell.
    Undecided,
    /// It slept or wrote since the last look.
    Restless,
}

pub(super) struct Candidate {
    pub pid: Pid,
    pub tid: Tid,
    streak: Option<Streak>,
}

/// The start of the thread's present run.
struct Streak {
    since: Instant,
    usage: Usage,
    interruptions: u64,
}

impl Candidate {
    pub fn new(pid: Pid, tid: Tid) -> Self {
        let streak = None;
        Self { pid, tid, streak }
    }

    /// A thread that cannot be read counts as steady, so that the attempt to trace it tells why.
    pub fn look(&mut self) -> Readiness {
        let Self { pid, tid, .. } = *self;
        match task::asleep(pid, tid) {
            Ok(Some(asleep)) => {
                self.streak = None;
                return Readiness::Asleep(asleep);
            }
            Ok(None) => {}
            Err(_) => return Readiness::Steady,
        }
        let (Some(usage), Some(interruptions)) =
            (task::usage(pid, tid), task::sleeps_and_writes(pid, tid))
        else {
            return Readiness::Steady;
        };
        let former = self.streak.as_ref();
        let Some(streak) = former.filter(|streak| streak.interruptions == interruptions) else {
            let since = Instant::now();
            return match self.streak.replace(Streak {
                since,
                usage,
                interruptions,
            }) {
                Some(_) => Readiness::Restless,
                None => Readiness::Undecided,
            };
        };
        let has_run = usage.cpu.saturating_sub(streak.usage.cpu) >= STEADY_CPU
            || usage.turns.saturating_sub(streak.usage.turns) >= STEADY_TURNS;
        if has_run && streak.since.elapsed() >= STEADY_FOR {
            Readiness::Steady
        } else {
            Readiness::Undecided
        }
    }
}

/// Lets each thread show what it does, while the job still runs, so that the hold need not wait.
pub(super) fn observe(candidates: &mut [Candidate], patience: Duration) {
    let start = Instant::now();
    let mut undecided: Vec<_> = candidates.iter_mut().collect();
    while start.elapsed() < patience {
        undecided.retain_mut(|candidate| matches!(candidate.look(), Readiness::Undecided));
        if undecided.is_empty() {
            break;
        }
        std::thread::sleep(STEADY_FOR);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

    use super::*;

    /// Looks at a thread that repeats `step`, once it has made another, until `is_enough`.
    fn watch(step: impl Fn() + Sync, mut is_enough: impl FnMut(Readiness) -> bool) {
        let (done, steps) = (AtomicBool::new(false), AtomicU64::new(0));
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                sender.send(Tid(nix::unistd::gettid().as_raw())).unwrap();
                while !done.load(SeqCst) {
                    step();
                    steps.fetch_add(1, SeqCst);
                }
            });
            let pid = Pid(std::process::id() as i32);
            let mut candidate = Candidate::new(pid, receiver.recv().unwrap());
            while !is_enough(candidate.look()) {
                let seen = steps.load(SeqCst);
                while steps.load(SeqCst) < seen + 2 {
                    std::thread::sleep(STEADY_FOR);
                }
            }
            done.store(true, SeqCst);
        });
    }

    #[test]
    fn a_thread_that_computes_becomes_steady_and_one_that_writes_never_does() {
        let steady_looks = |step: &(dyn Fn() + Sync)| {
            let (mut looks, mut steady) = (0, 0);
            watch(step, |readiness| {
                steady += u32::from(matches!(readiness, Readiness::Steady));
                looks += 1;
                looks == 40
            });
            steady
        };
        assert!(steady_looks(&std::hint::spin_loop) > 0);
        let sink = std::fs::File::create("/dev/null").unwrap();
        assert_eq!(steady_looks(&|| (&sink).write_all(b"x").unwrap()), 0);
    }
}
