//! Which of a rank's threads are in the graph, and what each waits for, as far as that is the same
//! for all ranks of one record and world.

use snapshot::shared::Request;
use snapshot::{Activity, Motion, RankState, Role, Thread};

use super::graph::Link;
use crate::facts::{
    CallWait, Facts, Gate, IndexMap, awaits_some_sibling, callback, callers, has_crashed, holder,
    is_in_a_call, may_be_unlocked_by_another, polls, possibly_tested,
};

pub struct Threads<'a> {
    /// Each by its place in the rank's list. Those that could call MPI have a link from the rank.
    pub parties: IndexMap<u32, Option<Link>>,
    pub waits: Vec<ThreadWait<'a>>,
}

pub struct ThreadWait<'a> {
    /// Its place among [`Threads::parties`].
    pub party: usize,
    pub thread: &'a Thread,
    pub awaits: Awaits<'a>,
    pub possibly_tested: Vec<&'a Request>,
    /// Otherwise its wait binds nothing.
    pub is_settled: bool,
}

pub enum Awaits<'a> {
    Nothing,
    Call(CallWait<'a>),
    /// One of the parties, or else any thread of the rank.
    Sibling(Option<usize>, Gate),
    /// Whoever holds a file lock or the far end of a channel.
    Outside,
}

impl<'a> Threads<'a> {
    pub fn of(facts: Facts, state: &'a RankState) -> Self {
        let (mut parties, mut unlinked) = (IndexMap::default(), Vec::new());
        for (index, thread) in callers(state) {
            let dormant = match thread.role {
                Role::Worker => matches!(thread.activity, Activity::System(_) | Activity::Unknown),
                // It most likely waits for the thread that is in MPI.
                _ => awaits_some_sibling(state, thread) && state.threads.iter().any(is_in_a_call),
            };
            let link = match dormant {
                true => Link::Incidental,
                false => Link::Firm,
            };
            unlinked.push((parties.insert_full(index, Some(link)).0, thread));
        }
        let mut waits = Vec::new();
        while let Some((party, thread)) = unlinked.pop() {
            let awaits = if has_crashed(thread) || callback(facts.snapshot, thread).is_some() {
                Awaits::Nothing
            } else if thread.activity.call().is_some() {
                Awaits::Call(facts.wait_of(state, thread))
            } else if let Some((index, holder)) = holder(state, thread) {
                // A thread that may not call MPI is in the graph only for what it holds.
                let to = parties.get_index_of(&index).unwrap_or_else(|| {
                    let to = parties.insert_full(index, None).0;
                    unlinked.extend((holder.role != Role::Helper).then_some((to, holder)));
                    to
                });
                // Some programs lock a mutex twice, for another thread to unlock it.
                let relocks = to == party;
                let is_other = |it: &Thread| it.role != Role::Helper && it.tid != thread.tid;
                let may_open = relocks && state.threads.iter().any(is_other);
                let gate = match may_open || may_be_unlocked_by_another(state, thread) {
                    true => Gate::Open,
                    false => Gate::All,
                };
                Awaits::Sibling((!relocks).then_some(to), gate)
            } else {
                Awaits::Outside
            };
            waits.push(ThreadWait {
                party,
                thread,
                awaits,
                possibly_tested: possibly_tested(state, thread).collect(),
                is_settled: thread.motion == Motion::Settled && !polls(thread),
            });
        }
        Self { parties, waits }
    }
}
