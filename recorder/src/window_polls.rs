//! Tells a loop that polls a window from one-sided work, since only the latter is progress.
//!
//! A thread polls if it repeats one round of small reads, locks and flushes, reads the same each
//! time, and does next to nothing between. Whatever is not shown to be that counts as progress.

use std::ffi::c_int;
use std::hash::{DefaultHasher, Hasher};
use std::time::{Duration, Instant};

use crate::call::{Call, SUCCESS};
use crate::pointer::{Pointer, Word};

/// A longer read is a transfer.
pub const MOST_BYTES: usize = 256;

/// The search for a round allows it twice as many calls each time, from the first to the last.
const ROUND_LENGTHS: [usize; 2] = [4, 512];

/// To check a round takes system calls, so a loop that has shown work is left alone for this long.
const CHECK_PAUSE: Duration = Duration::from_millis(1);
const CHECKS_IN_VAIN: u32 = 2;

/// The processor time that a polling loop may use before each call, and for a sleep.
const IDLE_STEP: Duration = Duration::from_micros(4);
const IDLE_SLEEP: Duration = Duration::from_micros(250);
/// No sleep is shorter.
const SHORTEST_SLEEP: Duration = Duration::from_micros(25);
/// By how much it may exceed that in all. An interrupt can be charged to it too.
const MOST_SURPLUS: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// It asks for so many bytes to be put there.
    Read(Pointer, usize),
    /// It completes the reads so far.
    Complete,
    Lock {
        exclusive: bool,
    },
}

/// What a thread has done with windows since it last did anything else.
#[derive(Default)]
pub struct WindowPolls {
    /// The thread's count of progress, as we left it.
    progress: u64,
    checked_at: Option<Instant>,
    pending: Vec<(Pointer, usize)>,
    doublings: u32,
    search: Search,
}

#[derive(Default)]
struct Search {
    /// The call with which a round begins.
    anchor: Option<u64>,
    round: Round,
    /// The digests of the last round's calls, and of what the last checked one has read.
    calls: Option<u64>,
    values: Option<u64>,
    checks_in_vain: u32,
    surplus: Duration,
}

#[derive(Default)]
struct Round {
    length: usize,
    calls: u64,
    reads: bool,
    is_exclusive: bool,
    check: Option<Check>,
}

#[derive(Default)]
struct Check {
    values: DefaultHasher,
    is_unreadable: bool,
    /// When the thread last left a call, and its processor time then.
    left_at: Option<(Instant, Duration)>,
    /// The processor time that it has used outside MPI, and how much of that is no work.
    outside: Duration,
    allowed: Duration,
}

/// Makes a call that may be part of a poll. `place` tells what it is about.
pub fn make(
    call: &Call<'_>,
    step: Step,
    place: [Word; 3],
    forward: impl FnOnce() -> c_int,
) -> c_int {
    enter_mpi(call);
    let code = forward();
    let mut polls = call.local.window_polls.borrow_mut();
    if code != SUCCESS || polls.progress != call.local.thread.progress() {
        (polls.search, polls.doublings) = Default::default();
        polls.pending.clear();
    }
    let function = std::ptr::from_ref(call.function) as Word;
    polls.take_in(step, place.into_iter().fold(function, mix));
    if polls.search.checks_in_vain < CHECKS_IN_VAIN {
        call.note_progress();
    }
    polls.progress = call.local.thread.progress();
    if let Some(check) = &mut polls.search.round.check {
        check.left_at = Some((Instant::now(), processor_time()));
    }
    code
}

/// What follows is not the program's own work.
#[inline(always)]
pub fn enter_mpi(call: &Call<'_>) {
    if let Some(check) = &mut call.local.window_polls.borrow_mut().search.round.check
        && let Some((left_at, before)) = check.left_at.take()
    {
        let used = processor_time().saturating_sub(before);
        let has_slept = left_at.elapsed() >= used + SHORTEST_SLEEP;
        check.outside += used;
        check.allowed += if has_slept { IDLE_SLEEP } else { IDLE_STEP };
    }
}

/// Notes that the request of a small read is complete.
pub fn complete_request(call: &Call<'_>) {
    make(call, Step::Complete, [0; 3], || SUCCESS);
}

impl WindowPolls {
    fn take_in(&mut self, step: Step, signature: u64) {
        let [shortest, longest] = ROUND_LENGTHS;
        if self.search.anchor == Some(signature) {
            self.end_round();
        } else if self.search.round.length >= shortest << self.doublings {
            self.doublings = (self.doublings + 1) % ((longest / shortest).ilog2() + 1);
            self.search = Search::default();
        } else {
            self.search.anchor.get_or_insert(signature);
        }
        // After a miss the next call is tried, since this one may come twice in a round.
        let round = &mut self.search.round;
        if self.search.anchor.is_some() {
            round.length += 1;
            round.calls = mix(round.calls, signature);
        }
        match step {
            Step::Read(buffer, length) => {
                round.reads = true;
                if self.pending.len() < longest {
                    self.pending.push((buffer, length));
                }
            }
            Step::Lock { exclusive } => round.is_exclusive |= exclusive,
            Step::Complete => {
                if let Some(check) = &mut round.check {
                    self.pending.iter().for_each(|it| check.read(it.0, it.1));
                }
                self.pending.clear();
            }
        }
    }

    fn end_round(&mut self) {
        let search = &mut self.search;
        let round = std::mem::take(&mut search.round);
        let Some(earlier) = search.calls.replace(round.calls) else {
            return;
        };
        // Under an exclusive lock and no read, the program may store into the window itself.
        let may_store = round.is_exclusive && !round.reads;
        if earlier != round.calls || may_store || round.check.is_some_and(|it| !search.pass(&it)) {
            *search = Search::default();
        } else if search.values.is_some()
            || self.checked_at.is_none_or(|it| it.elapsed() >= CHECK_PAUSE)
        {
            // From the first check on, no round is left out, as any one may hold the work.
            self.checked_at = Some(Instant::now());
            search.round.check = Some(Check::default());
        }
    }
}

impl Search {
    /// False if the round has shown work.
    fn pass(&mut self, check: &Check) -> bool {
        let values = check.values.finish();
        let earlier = self.values.replace(values);
        self.surplus = (self.surplus + check.outside).saturating_sub(check.allowed);
        self.checks_in_vain = (self.checks_in_vain).saturating_add(earlier.is_some().into());
        earlier.is_none_or(|it| it == values) && !check.is_unreadable && self.surplus < MOST_SURPLUS
    }
}

impl Check {
    fn read(&mut self, buffer: Pointer, length: usize) {
        let bytes = &mut [0; MOST_BYTES][..length];
        self.is_unreadable |= !buffer.try_copy(bytes);
        self.values.write(bytes);
    }
}

fn mix(digest: u64, word: Word) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[allow(unsafe_code)]
fn processor_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
