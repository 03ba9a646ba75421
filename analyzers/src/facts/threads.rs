//! Waits of one thread for another of its rank: for a lock that it holds, or for its end.

use snapshot::{Activity, Lock, RankSet, RankState, Role, Snapshot, SystemWait, Thread};

use crate::facts::collectives::states_of;
use crate::proof::waits::is_in_a_call;

/// The thread that `thread` waits for, with its place in the rank's list.
pub fn holder<'a>(state: &'a RankState, thread: &Thread) -> Option<(u32, &'a Thread)> {
    let Activity::System(wait) = &thread.activity else {
        return None;
    };
    let tid = wait.awaited_thread()?;
    (0..).zip(&state.threads).find(|(_, it)| it.tid == tid)
}

/// Whether a third thread may unlock the mutex that `thread` waits for, as some programs do to give
/// a signal. One that sleeps wakes by itself, and any may be meant to if the holder joins the waiter.
pub fn may_be_a_gate(state: &RankState, thread: &Thread) -> bool {
    let wait = thread.activity.system_wait();
    let is_mutex = matches!(
        wait,
        Some(SystemWait::Lock {
            lock: Lock::Mutex,
            ..
        })
    );
    let Some((_, owner)) = holder(state, thread).filter(|_| is_mutex) else {
        return false;
    };
    let joins = matches!(owner.activity.system_wait(), Some(SystemWait::Join { .. }));
    let may_unlock = |it: &Thread| {
        let is_free = !is_in_a_call(it) && holder(state, it).is_none();
        let sleeps = it.activity.system_wait() == Some(&SystemWait::Sleep);
        it.role != Role::Helper && it.tid != owner.tid && (sleeps || (joins && is_free))
    };
    state.threads.iter().any(may_unlock)
}

/// The threads that tell what a rank is doing: the main one, those in MPI calls, and every
/// thread that one of those waits for.
pub fn telling_threads(state: &RankState) -> impl Iterator<Item = &Thread> {
    let speaks = |thread: &Thread| thread.role == Role::Main || is_in_a_call(thread);
    let mut awaited = Vec::new();
    let mut last = state.threads.first();
    while let Some((index, next)) = last.and_then(|thread| holder(state, thread)) {
        if awaited.contains(&index) {
            break;
        }
        awaited.push(index);
        last = Some(next);
    }
    let tells = move |(index, thread): &(u32, &Thread)| {
        let held_up_by_mpi = holder(state, thread).is_some_and(|(_, it)| is_in_a_call(it));
        speaks(thread) || awaited.contains(index) || held_up_by_mpi
    };
    (0..).zip(&state.threads).filter(tells).map(|(_, it)| it)
}

/// Those of `ranks` in which a thread waits for a lock whose holder is in MPI, and such a lock.
pub fn lock_held_in_mpi(snapshot: &Snapshot, ranks: &RankSet) -> Option<(RankSet, Lock)> {
    let lock_in = |state: &RankState| {
        state
            .threads
            .iter()
            .find_map(|thread| match *thread.activity.system_wait()? {
                SystemWait::Lock { lock, .. } => {
                    is_in_a_call(holder(state, thread)?.1).then_some((state.rank, lock))
                }
                _ => None,
            })
    };
    let found: Vec<_> = states_of(snapshot, ranks).filter_map(lock_in).collect();
    let &(_, lock) = found.first()?;
    Some((found.iter().map(|&(rank, _)| rank).collect(), lock))
}
