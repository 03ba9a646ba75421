//! Finds the program's code running inside an MPI call, where it may yet communicate.
//!
//! A callback may lie in any library, or have left by a tail call. What remains to be seen is that
//! the MPI library called through a pointer, and that the next frame is not the library's.

use itertools::Itertools;

use super::sample::ThreadSample;
use crate::name_patterns;
use crate::unwind::MachineFrame;

/// The functions that run an error handler.
const ERROR_PATHS: &str = "ompi_errhandler_invoke MPIR_Err_return_* MPIO_Err_return_*";

pub(super) fn may_run_a_callback(thread: &ThreadSample) -> bool {
    let (Some(call), Some(walk)) = (&thread.call, &thread.walk) else {
        return false;
    };
    let is_expected = call.call.properties().runs_attribute_callbacks();
    let frames = match &thread.stack_call {
        Some(found) => &walk.frames[..found.depth],
        None if is_expected => return true,
        None => &walk.frames,
    };
    let is_callback = |callee: &MachineFrame| {
        let uses_mpi =
            (callee.location).is_some_and(|at| !at.binary.interface().mpi_imports.is_empty());
        // Waiting loops, too, reach `sched_yield` and their transports through pointers.
        let yields = callee
            .symbol()
            .is_some_and(|it| it.ends_with("sched_yield"));
        !yields && (is_expected || uses_mpi || thread.asleep.is_some())
    };
    let mut symbols = frames.iter().filter_map(MachineFrame::symbol);
    symbols.any(|symbol| name_patterns::matches(ERROR_PATHS, symbol))
        || frames.iter().tuple_windows().any(|(callee, caller)| {
            caller.is_surely_mpi()
                && !callee.is_surely_mpi()
                && caller.calls_by_pointer()
                && is_callback(callee)
        })
}
