//! Makes up for requests that were not read, in a job whose libraries are all at rest.
//!
//! An unread request matters because it may be on its way to a partner. Where no library of the job
//! has anything to do, none is. It might still get going once some rank makes another call, so this
//! counts only if it leaves no rank that can.

use snapshot::{RankState, Snapshot};

use super::deadlock::Proof;
use crate::facts::{Facts, Index};

/// For a snapshot in which nothing is left to restate.
pub fn index_of(snapshot: &Snapshot) -> Index {
    let mut index = Index::new(snapshot);
    if index.matcher.fully_read != index.seen && is_at_rest(snapshot) {
        let read = std::mem::replace(&mut index.matcher.fully_read, index.seen.clone());
        if !Proof::new(Facts {
            snapshot,
            index: &index,
        })
        .blocks_every_rank
        {
            index.matcher.fully_read = read;
        }
    }
    index
}

/// For a snapshot in which nothing is left to restate.
pub fn is_deadlocked(snapshot: &Snapshot) -> bool {
    let index = &index_of(snapshot);
    Proof::new(Facts { snapshot, index }).is_deadlock
}

/// Only the ranks of one host are held at one moment.
pub fn is_at_rest(snapshot: &Snapshot) -> bool {
    let rests = |state: &RankState| {
        state.host == snapshot.ranks[0].host
            && state
                .mpi
                .as_ref()
                .is_some_and(|it| it.at_rest && it.sees_arrivals())
    };
    snapshot.ranks.len() == snapshot.job.size as usize && snapshot.ranks.iter().all(rests)
}
