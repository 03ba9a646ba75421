//! Blames a stall in PyTorch. Its groups and queues are not read, so the odd ranks out are blamed.

use itertools::Itertools;
use snapshot::{Condition, RankSet, RankState, StackId};

use super::causes::{Cause, TorchCause};
use super::culprits::Blame;
use crate::facts::{
    Facts, IndexMap, is_in_torch, ranks_where, states_of, user_path, waits_in_torch,
};

/// `None` if the stall is MPI's.
pub fn of_torch(facts: Facts) -> Option<Blame> {
    let snapshot = facts.snapshot;
    let waiting = ranks_where(snapshot, waits_in_torch);
    let is_in_mpi = facts.seen.iter().any(|rank| facts.is_inside_mpi(rank));
    if is_in_mpi || (waiting.is_empty() && !snapshot.is_pytorch()) {
        return None;
    }
    let alive = ranks_where(snapshot, |it| it.condition == Condition::Alive);
    let stopped = ranks_where(snapshot, |it| it.condition == Condition::Stopped);
    let mut blame = Blame::default();
    blame.add_ranks(facts.seen.difference(&alive.union(&stopped)), Cause::Ended);
    blame.add_ranks(stopped, Cause::Stopped);
    if !waiting.is_empty() {
        let absent = alive.difference(&waiting);
        blame.add_ranks(absent, |it| Cause::Torch(TorchCause::Absent(it)));
        if blame.culprits.is_empty() {
            blame_waiting_ranks(facts, &waiting, &mut blame);
        }
    }
    Some(Blame { waiting, ..blame })
}

fn blame_waiting_ranks(facts: Facts, waiting: &RankSet, blame: &mut Blame) {
    let mut groups: IndexMap<_, RankSet> = IndexMap::default();
    for state in states_of(facts.snapshot, waiting) {
        groups.entry(wait_of(state)).or_default().insert(state.rank);
    }
    // Stacks that differ only within PyTorch are at the same place.
    let mut places: IndexMap<_, RankSet> = IndexMap::default();
    for ((call, stack), ranks) in groups {
        let path = stack.map(|it| user_path(facts.snapshot, it, None).places);
        places.entry((call, path)).or_default().insert_all(&ranks);
    }
    if places.len() > 1 {
        let odd = match places.values().max_set_by_key(|it| it.len())[..] {
            [most] => waiting.difference(most),
            _ => waiting.clone(),
        };
        return blame.add_ranks(odd, |it| Cause::Torch(TorchCause::Apart(it)));
    }
    blame.add_ranks(facts.unseen(), Cause::Unseen);
    if blame.culprits.is_empty() {
        blame.add_cause(Cause::Torch(TorchCause::Together));
    }
}

fn wait_of(state: &RankState) -> (Option<&str>, Option<StackId>) {
    let thread = state.threads.iter().find(|it| is_in_torch(it));
    thread.map_or((None, None), |it| (it.activity.torch_call(), it.stack))
}
