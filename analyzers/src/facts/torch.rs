//! Which ranks wait in PyTorch.

use snapshot::{Activity, Condition, RankSet, RankState, Role, Snapshot, Thread};

use super::ranks::ranks_where;

pub fn is_in_torch(thread: &Thread) -> bool {
    thread.role != Role::Helper && thread.activity.torch_call().is_some()
}

pub fn waits_in_torch(state: &RankState) -> bool {
    state.condition == Condition::Alive && state.threads.iter().any(is_in_torch)
}

/// The ranks of a PyTorch job that compute, if none waits for them. That is all the movement that a
/// long step shows.
pub fn computing_unawaited(snapshot: &Snapshot) -> RankSet {
    let was_watched = snapshot.is_pytorch() && snapshot.job.observation.watched_ms > 0;
    if !was_watched || snapshot.ranks.iter().any(waits_in_torch) {
        return RankSet::new();
    }
    ranks_where(snapshot, |state| {
        let main = state
            .threads
            .first()
            .filter(|_| state.condition == Condition::Alive);
        main.is_some_and(|it| it.activity == Activity::Computing)
    })
}
