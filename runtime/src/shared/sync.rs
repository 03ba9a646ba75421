//! Waiting across processes, without using the processor.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::system::{futex_wait, futex_wake};

/// A counter that moves after a rank has been given something to deal with.
#[repr(C)]
pub struct Doorbell {
    rings: AtomicU32,
    sleepers: AtomicU32,
}

impl Doorbell {
    pub fn address(&self) -> u64 {
        self.rings.as_ptr() as u64
    }

    pub fn rings(&self) -> u32 {
        self.rings.load(SeqCst)
    }

    pub fn ring(&self) {
        self.rings.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            futex_wake(&self.rings, c_int::MAX);
        }
    }

    pub fn sleep_while(&self, seen: u32) {
        self.sleepers.fetch_add(1, SeqCst);
        while self.rings() == seen {
            futex_wait(&self.rings, seen);
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }
}

#[repr(C)]
pub struct Lock(AtomicU32);

impl Lock {
    const FREE: u32 = 0;
    const HELD: u32 = 1;
    const CONTENDED: u32 = 2;

    pub fn holding<T>(&self, action: impl FnOnce() -> T) -> T {
        let state = &self.0;
        if state
            .compare_exchange(Self::FREE, Self::HELD, Acquire, Relaxed)
            .is_err()
        {
            while state.swap(Self::CONTENDED, Acquire) != Self::FREE {
                futex_wait(state, Self::CONTENDED);
            }
        }
        let result = action();
        if state.swap(Self::FREE, Release) == Self::CONTENDED {
            futex_wake(state, 1);
        }
        result
    }
}
