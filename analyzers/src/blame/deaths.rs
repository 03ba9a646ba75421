//! Blames the end of a job on the rank that went first.

use snapshot::{RankState, Snapshot};

use super::causes::Cause;
use super::culprits::Blame;
use crate::facts::{is_in_a_call, ranks_where, states_of};

/// `None` unless the job was read from its last records. If those show no order, it is to be
/// explained like a stall, provided that it stood still.
pub fn of_deaths(snapshot: &Snapshot, has_moved: bool) -> Option<Blame> {
    let records = snapshot.context.last_records.as_ref()?;
    let first = &records.first;
    if first.is_empty() {
        return has_moved.then(|| Blame {
            causes: Vec::from_iter(records.after_error.then_some(Cause::ErrorInMpi)),
            ..Blame::default()
        });
    }
    let waits = |state: &RankState| state.threads.iter().any(is_in_a_call);
    Some(Blame {
        culprits: first.clone(),
        waiting: ranks_where(snapshot, waits),
        causes: vec![Cause::WentFirst(first.clone())],
    })
}

/// Whether the job hung, and someone may then have killed all of it, in a chance order.
pub fn may_end_a_stall(snapshot: &Snapshot) -> bool {
    snapshot.context.last_records.as_ref().is_some_and(|it| {
        it.had_stalled()
            && !it.has_clear_lead()
            && !states_of(snapshot, &it.first).any(|it| it.ended_by_own_doing())
    })
}
