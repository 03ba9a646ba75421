//! Which ranks are certainly not inside a collective in which they were not seen.
//!
//! That one member has left a collective shows that all have entered it, not that all have left.
//! The rest may be waiting for a member that is inside unseen, and for nobody else.

use snapshot::{
    Activity, Call, Certainty, Communicator, Condition, Motion, RankSet, Role, Snapshot, Thread,
    Wait, calls,
};

use crate::facts::{CollectiveOp, HashMap, is_in_a_call, may_hide_a_call, states_of};

/// How clearly each rank shows which collective it is in.
#[derive(Default)]
pub struct Visibility<'a> {
    /// Ranks of which every MPI call is known by name.
    plain: RankSet,
    /// By name, who is in a call whose communicator is in doubt.
    vague: HashMap<&'a str, RankSet>,
    /// Ranks whose library has had the time to post all that it could.
    polling: RankSet,
}

impl<'a> Visibility<'a> {
    pub fn new(snapshot: &'a Snapshot, operations: &[CollectiveOp]) -> Self {
        // Going through stacks is slow, so only the ranks that will be asked about are looked at.
        let mut asked = RankSet::new();
        for op in operations.iter().filter(|op| op.comm.is_some()) {
            match op.nonblocking {
                true => asked = RankSet::world(snapshot.job.size),
                false => asked.insert_all(&op.uncounted),
            }
        }
        let mut found = Self::default();
        let is_plain = |thread: &Thread| {
            thread.activity != Activity::Unknown && !may_hide_a_call(snapshot, thread)
        };
        for state in states_of(snapshot, &asked) {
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
                let name = calls::plain(name);
                found.vague.entry(name).or_default().insert(state.rank);
            }
        }
        found
    }

    /// Whether an absent member of an operation on `comm` could be inside it without being seen.
    pub fn may_hide_a_member(&self, op: &CollectiveOp, comm: Option<&Communicator>) -> bool {
        if op.nonblocking {
            // Between two rounds, a member that does not drive it may leave no trace in the queues.
            let mut members = comm.into_iter().flat_map(|it| it.members.iter());
            return !members.all(|rank| self.polling.contains(rank));
        }
        let vague = op.name.as_deref().and_then(|name| self.vague.get(name));
        // Set operations would go through the whole job's ranges, once for each communicator.
        let is_vague = |rank| vague.is_some_and(|it| it.contains(rank));
        (op.uncounted.iter()).any(|rank| !self.plain.contains(rank) || is_vague(rank))
    }
}

fn names_its_communicator(call: &Call) -> bool {
    let is_named = matches!(&call.wait, Wait::Collective(part) if part.comm.is_some());
    is_named && call.certainty == Certainty::Exact
}
