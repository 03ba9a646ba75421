//! The threads beside a rank's main one that a reader needs to see.

use itertools::Itertools;
use snapshot::{
    Activity, Circumstance, Construct, Owner, RankState, Role, Snapshot, SystemWait, Thread,
};

use super::threads::{awaits_some_sibling, callers, is_in_a_call, telling_threads};

/// Of threads that do different things. The tree has the rest.
const MOST_SHOWN: usize = 3;

/// Beyond the telling threads: those that may end the main thread's wait or, in a culprit that is
/// in MPI, make the call that the others lack. One stands for all that do the same.
pub fn siblings_that_matter<'a>(
    snapshot: &Snapshot,
    state: &'a RankState,
    is_culprit: bool,
) -> Vec<&'a Thread> {
    let Some(main) = state.threads.first() else {
        return Vec::new();
    };
    let is_in_mpi = state.threads.iter().any(is_in_a_call);
    let siblings = match awaits_some_sibling(state, main) {
        true if is_culprit || !is_in_mpi => state.threads.iter().collect_vec(),
        false if is_culprit && is_in_mpi => callers(state).map(|(_, it)| it).collect(),
        _ => return Vec::new(),
    };
    let shown = telling_threads(state).map(|it| it.tid).collect_vec();
    let runs_the_program = |thread: &Thread| {
        let mut frames = thread
            .stack
            .into_iter()
            .flat_map(|it| snapshot.frames_of(it));
        frames.any(|it| it.owner == Owner::User)
    };
    let matters = |thread: &&Thread| match &thread.activity {
        _ if shown.contains(&thread.tid) => false,
        Activity::Computing => thread.role != Role::Helper,
        // A pool's thread that got to its wait by a tail call counts as a helper.
        _ => runs_the_program(thread),
    };
    let waits = |it: &&Thread| {
        it.activity
            .system_wait()
            .is_some_and(SystemWait::is_between_threads)
    };
    let place = |it: &&Thread| it.stack.filter(|_| it.activity != Activity::Computing);
    let different = siblings.into_iter().filter(matters).unique_by(place);
    different.sorted_by_key(waits).take(MOST_SHOWN).collect()
}

/// Whether the thread shows a fault of its rank's, even though no other rank waits for it yet.
pub fn is_at_fault_alone(thread: &Thread) -> bool {
    let is_critical = thread.circumstances.contains(&Circumstance::Critical);
    let wait = thread.activity.system_wait();
    thread
        .circumstances
        .iter()
        .any(Circumstance::is_of_children)
        || (is_critical && wait == Some(&SystemWait::OpenMp(Construct::Barrier)))
}

/// Whether a thread is in MPI inside a critical section, while another waits to enter one.
pub fn is_in_mpi_in_critical(state: &RankState) -> bool {
    let waits =
        |it: &Thread| it.activity.system_wait() == Some(&SystemWait::OpenMp(Construct::Critical));
    let holds =
        |it: &Thread| is_in_a_call(it) && it.circumstances.contains(&Circumstance::Critical);
    state.threads.iter().any(waits) && state.threads.iter().any(holds)
}
