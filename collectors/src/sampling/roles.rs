//! Tells which threads can never call MPI. Each that is taken for one drops out of the proof, so it
//! must be known for what it is: a tail call can leave a busy thread with none of the program's frames.

use snapshot::{Owner, Pid, Role};

use super::proof::Baseline;
use super::sample::ThreadSample;
use crate::arch::Syscall;
use crate::unwind::MachineFrame;

pub(super) fn role_of(pid: Pid, thread: &ThreadSample, baseline: Option<&Baseline>) -> Role {
    // Threads are stopped one by one, so one sample can show two asleep while work passes between.
    let was_idle = || baseline.is_none_or(|it| it.thread(thread.tid).is_some_and(idles_in_pool));
    if thread.tid == pid.main_thread() {
        Role::Main
    } else if serves_mpi(thread) || (idles_in_pool(thread) && was_idle()) {
        Role::Helper
    } else {
        Role::Worker
    }
}

/// The frames of a thread outside MPI, innermost first, if none is missing.
fn whole_stack(thread: &ThreadSample) -> Option<&[MachineFrame]> {
    let walk = thread.walk.as_ref()?;
    (thread.call.is_none() && walk.truncation.is_none()).then_some(&walk.frames)
}

/// Whether the MPI library started it, and it runs nothing of the program's.
fn serves_mpi(thread: &ThreadSample) -> bool {
    whole_stack(thread).is_some_and(|frames| {
        let start = frames.iter().rfind(|it| it.owner() != Owner::System);
        start.is_some_and(MachineFrame::is_surely_mpi)
            && frames.iter().all(|it| it.owner() != Owner::User)
    })
}

/// Whether the pool's own code put it to sleep, until another thread wakes it. A pool calls the
/// program's tasks through pointers.
fn idles_in_pool(thread: &ThreadSample) -> bool {
    let in_pool = |frame: &MachineFrame| {
        (frame.location).is_some_and(|at| at.binary.interface().is_thread_pool)
    };
    let awaits_a_thread = (thread.asleep).is_some_and(|it| it.syscall == Some(Syscall::FUTEX));
    let frames = whole_stack(thread).unwrap_or_default();
    let innermost = frames.iter().position(in_pool);
    awaits_a_thread
        && innermost.is_some_and(|depth| depth == 0 || !frames[depth].calls_by_pointer())
        && (frames.iter()).all(|it| in_pool(it) || it.owner() == Owner::System)
}
