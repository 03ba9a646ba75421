//! Ranks that are held up by something other than MPI, or that left the program's plain flow.

use snapshot::{
    Activity, Circumstance, Operation, Pid, Process, RankSet, RankState, Request, Snapshot,
    SystemWait, Thread, Wait,
};

use crate::blame::causes::Cause;
use crate::facts::collectives::states_of;
use crate::facts::threads::telling_threads;

/// The call with which the thread polls.
pub fn polling_call(thread: &Thread) -> Option<&str> {
    thread.circumstances.iter().find_map(|it| match it {
        Circumstance::Polling { call } => Some(call.as_str()),
        _ => None,
    })
}

/// For a thread that loops around a test of unknown requests, those that it may be after.
pub fn possibly_tested<'a>(
    state: &'a RankState,
    thread: &Thread,
) -> impl Iterator<Item = &'a Request> + use<'a> {
    let tests = polling_call(thread).is_some_and(|call| call.starts_with("MPI_Test"));
    let probes = polling_call(thread).is_some_and(|call| call.ends_with("probe"));
    let is_unread = (thread.activity.call()).is_none_or(|call| call.wait == Wait::Unknown);
    let mpi = state
        .mpi
        .as_ref()
        .filter(|_| (tests || probes) && is_unread);
    let requests = mpi.into_iter().flat_map(|mpi| &mpi.requests);
    requests.filter(move |it| !it.internal && probes == matches!(it.operation, Operation::Probe(_)))
}

pub fn has_crashed(thread: &Thread) -> bool {
    let mut circumstances = thread.circumstances.iter();
    circumstances.any(|it| matches!(it, Circumstance::Crash { .. }))
}

/// The other ranks that hold the file lock or the far end that a thread waits on. Empty if any
/// other process could end the wait too.
pub fn awaited_ranks(state: &RankState, thread: &Thread) -> RankSet {
    let Activity::System(wait) = &thread.activity else {
        return RankSet::new();
    };
    let ranks: Option<RankSet> = wait.awaited_processes().iter().map(|it| it.rank).collect();
    let mut ranks = ranks.unwrap_or_default();
    ranks.remove(state.rank);
    ranks
}

/// Those of `ranks` that have a thread of which `holds` is true.
pub fn ranks_with(
    snapshot: &Snapshot,
    ranks: &RankSet,
    holds: impl Fn(&Thread) -> bool,
) -> RankSet {
    let states = states_of(snapshot, ranks).filter(|state| state.threads.iter().any(&holds));
    states.map(|state| state.rank).collect()
}

/// The most telling way in which some culprits left the program's plain flow.
pub fn detour(snapshot: &Snapshot, culprits: &RankSet) -> Option<Cause> {
    let threads = states_of(snapshot, culprits).flat_map(telling_threads);
    let all = threads.flat_map(|thread| &thread.circumstances);
    let is_routine =
        |it: &Circumstance| matches!(it, Circumstance::Destructor | Circumstance::Polling { .. });
    let first = all.filter(|it| !is_routine(it)).min()?;
    let has_it = |thread: &Thread| thread.circumstances.contains(first);
    let ranks = ranks_with(snapshot, culprits, has_it);
    // Some programs always finalize at exit. It is a story only where ranks differ in it.
    let is_exit = matches!(
        first,
        Circumstance::ExitHandler | Circumstance::InterpreterShutdown
    );
    let is_everyones = snapshot
        .ranks
        .iter()
        .all(|state| state.threads.iter().any(has_it));
    (!(is_exit && is_everyones)).then(|| Cause::Detour(ranks, first.clone()))
}

/// The wait without the numbers that would keep ranks apart that do the same.
pub fn anonymous(wait: &SystemWait) -> SystemWait {
    let mut wait = wait.clone();
    let forget = |process: &mut Process| process.pid = Pid(0);
    match &mut wait {
        SystemWait::Lock { holder: tid, .. } | SystemWait::Join { thread: tid } => *tid = None,
        SystemWait::Io {
            descriptor, peers, ..
        } => {
            descriptor.take_if(|number| *number > 2);
            peers.iter_mut().for_each(forget);
        }
        SystemWait::Child { children } => children.iter_mut().for_each(forget),
        _ => {}
    }
    wait
}
