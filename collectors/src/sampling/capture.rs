//! Copies from a rank whatever may change once it runs on. The whole job waits for this.

use itertools::Itertools;
use snapshot::Missing;

use super::rank_process::RankProcess;
use crate::arch::{Context, Syscall};
use crate::image::{Asleep, Thread, ThreadState};
use crate::memory::{Address, MemoryCopy};
use crate::mpi::Copied;
use crate::python;

/// Frames beyond this are read after the release. They are far enough from the top of the stack
/// to change only if the thread is not stuck.
const STACK_COPIED: u64 = 32 << 10;

pub(super) struct Capture {
    pub threads: Vec<Thread>,
    /// A signal had paused the rank before we came.
    pub was_paused: bool,
    /// For each thread, the system call that it waits in.
    pub syscalls: Vec<Option<Asleep>>,
    /// For each thread, what a copy of the rank needs to run it on.
    pub contexts: Vec<Option<Context>>,
    pub memory: Box<dyn MemoryCopy>,
    pub mpi: Option<Result<Box<dyn Copied>, Missing>>,
    pub underlying: Option<Box<dyn Copied>>,
    pub python: Option<Result<python::Copied, Missing>>,
}

pub(super) fn capture(process: &RankProcess, threads: Vec<Thread>, was_paused: bool) -> Capture {
    let mut memory = process.image.memory();
    for thread in &threads {
        if let ThreadState::Stopped(registers) = thread.state {
            memory.keep(registers.sp, STACK_COPIED);
        }
    }
    let waiting_in = |thread| process.image.waiting_in(thread);
    let syscalls = threads.iter().map(waiting_in).collect_vec();
    for asleep in syscalls.iter().flatten() {
        if asleep.syscall == Some(Syscall::FUTEX) {
            let word = Address(asleep.arguments[0]);
            memory.keep(word, size_of::<libc::pthread_mutex_t>() as u64);
        }
    }
    let mpi = process.reader.as_ref().map(|reader| match reader {
        Ok(reader) => reader.copy(&*memory),
        Err(missing) => Err(missing.clone()),
    });
    let underlying = (process.underlying.as_ref()).and_then(|it| it.copy(&*memory).ok());
    let python = process.python.clone().map(|found| found?.copy(&*memory));
    for &page in process.variable_pages.iter().flatten() {
        memory.keep(page, 1);
    }
    super::copies::keep_pages(process, &threads, &*memory);
    let may_be_copied = process.reader.is_some() && (process.wants_proof || !process.has_ledger());
    let context_of = |thread| may_be_copied.then(|| process.image.context_of(thread))?;
    let contexts = threads.iter().map(context_of).collect();
    memory.note_release();
    Capture {
        threads,
        was_paused,
        syscalls,
        contexts,
        memory,
        mpi,
        underlying,
        python,
    }
}
