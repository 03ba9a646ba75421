//! Tells from recorders alone whether reading the libraries' queues might prove a deadlock.

use std::sync::Arc;

use snapshot::calls::Kind;
use snapshot::{
    Activity, Certainty, Motion, Operation, Peer, PeerRule, RankState, Snapshot, Tag, Thread, Wait,
    edit_records,
};

use crate::facts::{Dispute, Facts, ranks_where, unreceived_at};
use crate::proof::rest::is_deadlocked;

/// A recorder does not see which requests of a Waitall or Sendrecv have completed. This assumes the
/// worst, so it must only ever lead to a closer look.
pub fn is_deadlocked_at_worst(snapshot: &Snapshot, facts: Facts) -> bool {
    let restated = facts.snapshot;
    if may_await_buffered_sends(restated) || has_a_disputed_collective(facts) {
        return true;
    }
    // Nor does it see what a call on a communicator of several worlds waits for.
    let is_unread = |it: &Thread| {
        let call = it.activity.call().filter(|it| it.properties().blocks());
        it.motion != Motion::Moved && call.is_some_and(|call| call.wait == Wait::Unknown)
    };
    let mut threads = snapshot.ranks.iter().flat_map(|it| &it.threads);
    if !snapshot.job.spawned.is_empty() && threads.any(is_unread) {
        return true;
    }
    let unclear = || snapshot.ranks.iter().flat_map(awaited_together);
    if unclear().next().is_none() {
        return false;
    }
    // A wildcard that has had its message still seems to fit every other.
    let has_wildcard = unclear().any(|operation| {
        matches!(operation, Operation::Receive(it) if it.peer == Peer::Any || it.tag == Tag::Any)
    });
    let mut restated = restated.clone();
    edit_records(&mut restated.ranks, |state| {
        let is_counted = state.has_full_counts();
        let Some(mpi) = state.mpi.as_mut().filter(|_| is_counted) else {
            return;
        };
        for request in &mut mpi.requests {
            request.unmatched |= has_wildcard;
        }
        for thread in &mut state.threads {
            if let Activity::Mpi(call) = &mut thread.activity {
                Arc::make_mut(call).certainty = Certainty::Exact;
            }
        }
    });
    is_deadlocked(&restated)
}

/// Whether a rank waits to empty a buffer, with a message of its own lying unreceived.
fn may_await_buffered_sends(restated: &Snapshot) -> bool {
    let in_finalize = ranks_where(restated, |state| is_in(state, Kind::Finalize));
    let is_everyone = in_finalize.len() == restated.ranks.len();
    let mut senders = restated.ranks.iter().flat_map(|state| {
        let messages = unreceived_at(state).iter();
        messages.map(|it| it.envelope.peer.of(state.rank))
    });
    senders.any(|sender| match sender {
        Peer::Rank(sender) => {
            is_everyone || (restated.rank(sender)).is_some_and(|it| is_in(it, Kind::EmptyBuffer))
        }
        _ => false,
    })
}

fn is_in(state: &RankState, kind: Kind) -> bool {
    let still = state.threads.iter().filter(|it| it.motion != Motion::Moved);
    still
        .filter_map(|it| it.activity.call())
        .any(|it| it.properties().kind == kind)
}

/// Members that have left such a collective may have left the others waiting in it for ever.
fn has_a_disputed_collective(facts: Facts) -> bool {
    let mut left = facts
        .collectives
        .all
        .iter()
        .filter(|op| !op.ahead.is_empty());
    facts.moving.is_empty()
        && left.any(|op| Dispute::over(op, &facts.collectives, facts.snapshot).is_some())
}

/// The operations of a recorded rank's calls that need several, and have not returned for a while.
fn awaited_together(state: &RankState) -> impl Iterator<Item = &Operation<PeerRule>> {
    let settled = (state.threads.iter()).filter(|it| it.motion == Motion::Settled);
    let calls = settled.filter_map(|it| it.activity.call());
    let ids = calls.flat_map(|call| match &call.wait {
        Wait::All(ids) if ids.len() > 1 => &ids[..],
        _ => &[],
    });
    let mpi = state.mpi.as_ref().filter(|it| !it.sees_completions());
    ids.filter_map(move |&id| Some(&mpi?.request(id)?.operation))
}
