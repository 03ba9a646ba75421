//! Puts the state of the library beneath a recorder into a snapshot.

use std::collections::HashMap;

use snapshot::{Certainty, CommId, Communicator, SnapshotBuilder, Underlying};

use super::sample::ThreadSample;
use crate::mpi::{Posture, Reading};
use crate::unwind::MachineFrame;

/// How many of the innermost frames are beneath the recorder.
pub(super) fn depth(frames: &[MachineFrame]) -> Option<usize> {
    frames.iter().position(|frame| {
        let defines =
            |name: &&str| (frame.location).is_some_and(|at| at.binary.definition(name).is_some());
        frame.is_surely_mpi() && ledger::SYMBOLS.iter().any(defines)
    })
}

/// Adds only the communicators that the state refers to.
pub(super) fn add(
    builder: &mut SnapshotBuilder,
    reading: Reading,
    threads: &[ThreadSample],
) -> Underlying {
    let mut ids = HashMap::new();
    let mut renumber = |id: CommId| {
        *ids.entry(id).or_insert_with(|| {
            let view = reading.communicators.get(id.0 as usize);
            view.map_or(CommId(u32::MAX), |view| {
                builder.communicator(Communicator {
                    // The recorder's contexts must not be taken for the library's.
                    context: !view.context,
                    underlying: true,
                    ..view.clone()
                })
            })
        })
    };
    let mut state = reading.state;
    state.renumber_communicators(&mut renumber);
    let waits = threads.iter().filter_map(|thread| {
        let read = thread.underlying.as_ref()?;
        let mut call = read.call.clone();
        (read.posture == Posture::Polling && call.certainty == Certainty::Exact).then(|| {
            call.renumber_communicators(&mut renumber);
            (thread.tid, call.wait)
        })
    });
    Underlying::new(state, waits.collect())
}
