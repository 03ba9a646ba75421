//! The threads of a process at the moment of a sample.

use snapshot::Tid;

use crate::arch::{Registers, Syscall};
use crate::memory::Address;

pub(crate) struct Thread {
    pub tid: Tid,
    /// Where it slept just before the sample.
    pub asleep: Option<Asleep>,
    pub state: ThreadState,
}

pub(crate) enum ThreadState {
    Stopped(Registers),
    /// A stop would disturb its system call, so it was left to sleep.
    LeftAsleep(Registers),
    /// It is in a wait that nothing interrupts, so it was not asked.
    Uninterruptible(Registers),
    /// It was asked to stop, and has not.
    Asked,
    /// No moment came at which a stop was sure to be harmless.
    Missed,
    /// It was only looked at.
    LeftRunning,
}

/// A thread that sleeps in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Asleep {
    /// `None` in a page fault or a stop.
    pub syscall: Option<Syscall>,
    pub arguments: [u64; 6],
    pub sp: Address,
    pub pc: Address,
}
