//! Keeps threads apart while they change the recorder's state, in programs that need that.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};
use std::time::Duration;

use crate::arch::thread_word;

/// Threads may call MPI at the same time. Otherwise only one has called it so far.
static CONCURRENT: AtomicBool = AtomicBool::new(false);
/// That one has a turn for which it took no lock.
static UNLOCKED_TURN: AtomicBool = AtomicBool::new(false);
/// Not a mutex, which takes a second atomic exchange to release. It is held for nanoseconds, so a
/// thread seldom has to wait, and then needs nobody to wake it.
static HOLDER: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = 0;

const SPINS: u32 = 200;
/// The holder is not running, and may need this processor.
const PAUSE: Duration = Duration::from_micros(20);

pub fn expect_concurrent_calls() {
    CONCURRENT.store(true, Relaxed);
}

/// Comes before a thread's first turn. Programs overlap their threads' calls without asking MPI for
/// that, and often get away with it.
pub fn admit_thread(tid: u32) {
    static FIRST: AtomicU32 = AtomicU32::new(0);
    let earlier = FIRST.compare_exchange(0, tid, Relaxed, Relaxed).err();
    if earlier.is_none_or(|first| first == tid) {
        return;
    }
    expect_concurrent_calls();
    // The first pause lets the other thread's latest store reach us, which spares it a fence.
    std::thread::sleep(PAUSE);
    while UNLOCKED_TURN.load(Acquire) {
        std::thread::sleep(PAUSE);
    }
}

#[inline(always)]
pub fn is_concurrent() -> bool {
    CONCURRENT.load(Relaxed)
}

/// A thread's right to the state. It gives it up whenever it calls MPI, which may block.
#[derive(Clone, Copy)]
pub struct Turn(());

impl Turn {
    #[inline(always)]
    pub fn take<T>(action: impl FnOnce(Self) -> T) -> T {
        let turn = Self(());
        turn.resume();
        let result = action(turn);
        turn.pause();
        result
    }

    /// `action` must not touch the state.
    #[inline(always)]
    pub fn without<T>(self, action: impl FnOnce() -> T) -> T {
        self.pause();
        let result = action();
        self.resume();
        result
    }

    /// It asks each time, since a second thread may have come while this one was in MPI.
    #[inline(always)]
    fn resume(self) {
        if !try_without_lock() && !try_lock() {
            wait_for_lock();
        }
    }

    #[inline(always)]
    fn pause(self) {
        if is_held() {
            HOLDER.store(NOBODY, Release);
        } else {
            UNLOCKED_TURN.store(false, Release);
        }
    }
}

/// Whether the running thread has the lock.
#[inline(always)]
pub fn is_held() -> bool {
    HOLDER.load(Relaxed) == thread_word().addr()
}

#[inline(always)]
fn try_without_lock() -> bool {
    if is_concurrent() {
        return false;
    }
    // A second thread that comes now either sees this, or is seen below.
    UNLOCKED_TURN.store(true, Relaxed);
    compiler_fence(SeqCst);
    if is_concurrent() {
        UNLOCKED_TURN.store(false, Release);
        return false;
    }
    true
}

#[inline(always)]
fn try_lock() -> bool {
    (HOLDER.compare_exchange(NOBODY, thread_word().addr(), Acquire, Relaxed)).is_ok()
}

#[cold]
fn wait_for_lock() {
    loop {
        for _ in 0..SPINS {
            if HOLDER.load(Relaxed) == NOBODY && try_lock() {
                return;
            }
            std::hint::spin_loop();
        }
        std::thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;
    use crate::local::Local;

    #[test]
    fn a_second_thread_waits_for_a_turn_that_took_no_lock() {
        let (sender, admitted) = channel();
        admit_thread(1);
        Local::start(|| {
            Turn::take(|_| {
                assert!(!is_held());
                std::thread::spawn(move || {
                    admit_thread(2);
                    sender.send(()).unwrap();
                });
                while !is_concurrent() {
                    std::thread::yield_now();
                }
                assert!(admitted.recv_timeout(Duration::from_millis(100)).is_err());
            });
            admitted.recv().unwrap();
            Turn::take(|_| assert!(is_held()));
        });
    }
}
