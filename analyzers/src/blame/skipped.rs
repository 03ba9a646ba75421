//! Tells a rank that has skipped a collective from one that has yet to get there.
//!
//! Counts of collectives are the same for both. Only the place in the program differs.

use snapshot::{RankSet, RankState, Snapshot, Thread};

use crate::facts::{CollectiveOp, Place, is_in_a_call, states_of, user_path};

/// Whether all of `ranks` wait below the line of `op`, and no loop can have led its members back
/// up to that line, since those remember no earlier call from there.
pub fn has_skipped(snapshot: &Snapshot, op: &CollectiveOp, ranks: &RankSet) -> Option<bool> {
    let member = snapshot.rank(op.present.first()?)?;
    let past = member.past_collectives().iter();
    let past = past.filter(|it| Some(it.comm) == op.comm);
    let site = past
        .clone()
        .find(|it| Some(it.sequence) == op.sequence)?
        .site?;
    let is_first = past.filter(|it| it.site == Some(site)).count() == 1;
    let path = path_of(snapshot, member).filter(|_| is_first && !op.nonblocking)?;
    let is_past = |state| path_of(snapshot, state).is_some_and(|own| is_below(&own, &path));
    Some(!ranks.is_empty() && states_of(snapshot, ranks).all(is_past))
}

fn path_of(snapshot: &Snapshot, state: &RankState) -> Option<Vec<Place>> {
    let thread: &Thread = state.threads.iter().find(|it| is_in_a_call(it))?;
    let name = &thread.activity.call()?.name;
    Some(user_path(snapshot, thread.stack?, Some(name)).places)
}

/// In the function where the two paths part.
fn is_below(path: &[Place], other: &[Place]) -> bool {
    let parted = path.iter().zip(other).find(|(one, other)| one != other);
    parted.is_some_and(|(one, other)| {
        (&one.function, &one.file) == (&other.function, &other.file)
            && other.line.is_some()
            && one.line > other.line
    })
}
