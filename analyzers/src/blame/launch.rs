//! A job that never gets through its start. That is never a proved deadlock.

use snapshot::{RankSet, Snapshot};

use crate::blame::causes::Cause;
use crate::blame::culprits::Blame;

/// `None` unless the job has a launcher without ranks, or ranks that wait in `MPI_Init`.
pub(crate) fn blame(snapshot: &Snapshot) -> Option<Blame> {
    let in_init = snapshot.ranks.iter().filter(|state| state.is_in_init());
    let in_init: RankSet = in_init.map(|state| state.rank).collect();
    let has_no_rank = snapshot.ranks.is_empty() && snapshot.launch.is_some();
    if in_init.is_empty() && !has_no_rank {
        return None;
    }
    // Some libraries let a rank leave MPI_Init before all have entered it.
    let beyond = snapshot
        .ranks
        .iter()
        .filter(|state| !state.is_in_init() && state.is_past_init());
    let arrived = in_init.union(&beyond.map(|state| state.rank).collect());
    let awaited = RankSet::world(snapshot.job.size).difference(&arrived);
    Some(Blame {
        culprits: if awaited.is_empty() {
            in_init.clone()
        } else {
            awaited.clone()
        },
        waiting: in_init.clone(),
        causes: vec![Cause::Launch { in_init, awaited }],
    })
}
