//! Tells whether a cycle goes through a call that only strict mode made wait.

use std::collections::HashSet;

use petgraph::graph::NodeIndex;
use snapshot::{RankState, Thread};

use crate::blame::causes::Cause;
use crate::proof::collectives::may_return_early;
use crate::proof::graph::{Graph, Party};
use crate::proof::recorded::restate::history;
use crate::proof::waits::{Facts, awaited};

pub fn exposure(facts: &Facts, graph: &Graph, edges: &[(NodeIndex, NodeIndex)]) -> Option<Cause> {
    // A thread has an edge for every request that it awaits.
    let mut asked = HashSet::new();
    edges.iter().find_map(|&(from, to)| {
        let (state, thread) = facts.thread(&graph[from].party)?;
        let call = thread.activity.call()?;
        history(state).filter(|it| it.strict)?;
        let is_send = match graph[to].party {
            Party::Gathering(id) if may_return_early(facts.gatherings.get(id), state.rank) => false,
            Party::Rank(_) if asked.insert(from) && awaits_only_strict_requests(state, thread) => {
                true
            }
            _ => return None,
        };
        Some(Cause::ExposedByStrict {
            rank: state.rank,
            call: call.name.clone(),
            is_send,
        })
    })
}

fn awaits_only_strict_requests(state: &RankState, thread: &Thread) -> bool {
    let (Some(mpi), Some(call)) = (&state.mpi, thread.activity.call()) else {
        return false;
    };
    let (ids, _) = awaited(mpi, call);
    let made_strict: HashSet<_> = mpi.history.iter().flat_map(|it| &it.made_strict).collect();
    !ids.is_empty() && ids.iter().all(|id| made_strict.contains(id))
}
