//! Decides whether a rank was at rest when it was held: whether its MPI library had nothing to do
//! until another rank did something.

use snapshot::calls::Kind;
use snapshot::{Owner, Tid};

use crate::arch::Syscall;
use crate::sampling::sample::{RankSample, ThreadSample};

/// Whether a thread was left asleep inside MPI, in a call that only a socket or a pipe can end.
pub(super) fn awaits_an_event(thread: &ThreadSample) -> bool {
    let call = thread
        .stack_call
        .as_ref()
        .map(|it| snapshot::calls::of(&it.name));
    let syscall = thread
        .asleep
        .and_then(|it| it.syscall)
        .filter(|_| thread.context.is_none());
    call.zip(syscall).is_some_and(|(call, syscall)| {
        // `MPI_Finalize` reads the launcher's answer.
        !thread.is_uninterruptible
            && (syscall.awaits_events() || (call.kind == Kind::Finalize && syscall.reads()))
    })
}

/// `at_rest` are the threads inside MPI that the rank's copy showed to have nothing to do.
pub(super) fn shows_no_activity(sample: &RankSample, at_rest: &[Tid]) -> bool {
    let is_still = |thread: &ThreadSample| match thread.stack_call {
        Some(_) => at_rest.contains(&thread.number()) && !thread.may_be_busy,
        None => does_nothing_for_mpi(thread),
    };
    !at_rest.is_empty() && sample.threads.iter().all(is_still)
}

pub(super) fn is_outside_mpi(sample: &RankSample) -> bool {
    (sample.threads.iter())
        .all(|it| it.stack_call.is_none() && it.call.is_none() && does_nothing_for_mpi(it))
}

/// A thread of the library may hold a message, and one of the C library may be writing a file for it.
fn does_nothing_for_mpi(thread: &ThreadSample) -> bool {
    let is_idle = thread
        .syscall
        .and_then(|it| it.syscall)
        .is_some_and(Syscall::awaits_events);
    let frames = thread.frames();
    let is_in_pool = frames.iter().any(|it| {
        it.location
            .is_some_and(|at| at.binary.interface().is_thread_pool)
    });
    let has = |owner| frames.iter().any(|it| it.owner() == owner);
    is_idle || (thread.has_whole_stack() && !has(Owner::Mpi) && (has(Owner::User) || is_in_pool))
}
