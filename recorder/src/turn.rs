//! Keeps threads apart while they change the recorder's state, in programs that need that.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use crate::arch::thread_word;

/// Threads may call MPI at the same time. Otherwise the program keeps them apart, and us too.
static CONCURRENT: AtomicBool = AtomicBool::new(false);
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
pub fn admit_thread() {
    static HAS_CALLER: AtomicBool = AtomicBool::new(false);
    if HAS_CALLER.swap(true, Relaxed) {
        expect_concurrent_calls();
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
        if is_concurrent() && !try_lock() {
            wait_for_lock();
        }
    }

    #[inline(always)]
    fn pause(self) {
        if is_held() {
            HOLDER.store(NOBODY, Release);
        }
    }
}

/// Whether the running thread has the lock.
#[inline(always)]
pub fn is_held() -> bool {
    HOLDER.load(Relaxed) == thread_word().addr()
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
