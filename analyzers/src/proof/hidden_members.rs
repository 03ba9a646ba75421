//! Which ranks are certainly not inside a collective in which they were not seen.
//!
//! That one member has left a collective shows that all have entered it, not that all have left.
//! The rest may be waiting for a member that is inside unseen, and for nobody else.

use snapshot::{
    Activity, Call, Certainty, Condition, Motion, RankSet, Role, Snapshot, Thread, Wait,
};

use crate::facts::stacks::may_hide_a_call;
use crate::proof::waits::is_in_a_call;
use crate::tables::HashMap;

#[derive(Default)]
pub struct Presence<'a> {
    /// Ranks of which every MPI call is known by name.
    plain: RankSet,
    /// By name, who is in a call whose communicator is in doubt.
    vague: HashMap<&'a str, RankSet>,
    /// Ranks whose library has had the time to post all that it could.
    polling: RankSet,
}

impl<'a> Presence<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut found = Self::default();
        let is_plain = |thread: &Thread| {
            thread.activity != Activity::Unknown && !may_hide_a_call(snapshot, thread)
        };
        for state in &snapshot.ranks {
            let threads = || state.threads.iter().filter(|t| t.role != Role::Helper);
            if threads().next().is_some() && threads().all(is_plain) {
                found.plain.insert(state.rank);
            }
            let polls = |t: &Thread| is_in_a_call(t) && t.motion == Motion::Settled;
            if state.condition == Condition::Alive && threads().any(polls) {
                found.polling.insert(state.rank);
            }
            let calls = threads().filter_map(|thread| thread.activity.call());
            for Call { name, .. } in calls.filter(|call| !names_its_communicator(call)) {
                let name = name.strip_suffix("_c").unwrap_or(name);
                found.vague.entry(name).or_default().insert(state.rank);
            }
        }
        found
    }

    /// Whether none of `ranks` can be in the blocking call `name` without being seen there.
    pub fn shows_call(&self, name: &str, ranks: &RankSet) -> bool {
        let vague = self.vague.get(name);
        // Set operations would go through the whole job's ranges, once for each communicator.
        let is_vague = |rank| vague.is_some_and(|it| it.contains(rank));
        ranks
            .iter()
            .all(|rank| self.plain.contains(rank) && !is_vague(rank))
    }

    /// Whether all of `ranks` drive their nonblocking collectives. Between two rounds, one may
    /// leave no trace in the queues.
    pub fn shows_rounds(&self, ranks: &RankSet) -> bool {
        ranks.iter().all(|rank| self.polling.contains(rank))
    }
}

fn names_its_communicator(call: &Call) -> bool {
    let is_named = matches!(&call.wait, Wait::Collective(part) if part.comm.is_some());
    is_named && call.certainty == Certainty::Exact
}
