//! Stacks on which MPI has called the program back.

use snapshot::{Frame, Owner, Snapshot, Thread};

use super::stacks::{Place, called_back, mpi_entry, user_path};

/// Where a thread runs the program's own code inside its MPI call.
pub fn callback(snapshot: &Snapshot, thread: &Thread) -> Option<Place> {
    let (stack, call) = (thread.stack?, thread.activity.call()?);
    if !reenters_the_program(snapshot.frames_of(stack)) {
        return None;
    }
    user_path(snapshot, stack, Some(&call.name)).callback.pop()
}

/// Whether a thread may be in an MPI call other than the one, if any, that it is said to be in.
pub fn may_hide_a_call(snapshot: &Snapshot, thread: &Thread) -> bool {
    let Some(stack) = thread.stack else {
        return false;
    };
    if snapshot.stack(stack).is_none_or(|stack| stack.truncated) {
        return true;
    }
    let frames = || snapshot.frames_of(stack);
    match thread.activity.call() {
        None => frames().any(|frame| frame.owner == Owner::Mpi),
        Some(_) if !reenters_the_program(frames()) => false,
        Some(call) => {
            let frames: Vec<&Frame> = frames().collect();
            let (outer, inner) = frames.split_at(mpi_entry(&frames, &call.name).unwrap_or(0));
            reenters_the_program(outer.iter().copied()) || !called_back(inner).is_empty()
        }
    }
}

fn reenters_the_program<'a>(frames: impl Iterator<Item = &'a Frame>) -> bool {
    let mut inside = frames.skip_while(|frame| frame.owner != Owner::Mpi);
    inside.any(|frame| frame.owner == Owner::User)
}
