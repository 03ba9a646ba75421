//! Puts the state of the library beneath a recorder into a snapshot.

use std::collections::HashMap;

use snapshot::{Certainty, CommId, Communicator, Owner, SnapshotBuilder, Underlying};

use super::sample::ThreadSample;
use crate::mpi::{CallActivity, Reading};
use crate::unwind::MachineFrame;

/// How many of the frames of a call are beneath the recorder. The library's own MPI calls pass
/// through the recorder again, so the outermost passage counts.
pub(super) fn depth(call: &[MachineFrame]) -> Option<usize> {
    let is_recorder = |frame: &MachineFrame| {
        let defines =
            |name: &&str| (frame.location).is_some_and(|at| at.binary.definition(name).is_some());
        frame.owner() == Owner::Mpi && ledger::SYMBOLS.iter().any(defines)
    };
    let outermost = call.iter().rposition(is_recorder)?;
    let beneath = call[..outermost].iter().rposition(|it| !is_recorder(it));
    Some(beneath.map_or(0, |it| it + 1))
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
        (read.activity == CallActivity::Polling && call.certainty == Certainty::Exact).then(|| {
            call.renumber_communicators(&mut renumber);
            (thread.tid, call.wait)
        })
    });
    Underlying::new(state, waits.collect())
}
