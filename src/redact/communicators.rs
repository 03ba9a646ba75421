//! Tells communicators and windows from MPI-IO files, whose names are those of a user's data.

use std::collections::HashSet;

use snapshot::{CommId, Operation, Snapshot, Wait};

/// Those that the program is seen to use as no file can be used. Any other may be a file.
pub(super) fn known_not_to_be_files(snapshot: &Snapshot) -> HashSet<CommId> {
    let (mut others, mut files) = (HashSet::new(), HashSet::new());
    let mut note = |call: &str, comm: Option<CommId>| match call {
        "MPI_File_open" => {}
        _ if call.starts_with("MPI_File_") => files.extend(comm),
        _ => others.extend(comm),
    };
    let mut used = HashSet::new();
    for state in snapshot.one_of_each() {
        for call in state.threads.iter().filter_map(|it| it.activity.call()) {
            if let Wait::Collective(collective) = &call.wait {
                note(&call.name, collective.comm);
            }
        }
        let Some(mpi) = &state.mpi else { continue };
        for request in mpi.requests.iter().filter(|it| !it.internal) {
            match &request.operation {
                Operation::Collective(Some(call), collective) => note(call, collective.comm),
                other => used.extend(other.envelope().and_then(|it| it.comm)),
            }
        }
        let messages = mpi.unexpected.iter().flatten().filter(|it| !it.internal);
        used.extend(messages.filter_map(|it| it.envelope.comm));
        if let Some(history) = &mpi.history {
            (history.collectives.iter()).for_each(|it| note(&it.name, Some(it.comm)));
            used.extend(
                history
                    .sent
                    .iter()
                    .chain(&history.received)
                    .map(|it| it.comm),
            );
            used.extend(history.epochs.iter().flatten().map(|it| it.window));
        }
    }
    &(&used | &others) - &files
}
