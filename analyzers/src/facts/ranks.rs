//! Picks ranks out of a snapshot.

use std::hash::Hash;

use snapshot::{PerRecord, Rank, RankSet, RankState, Record, Snapshot, Thread};

use super::tables::IndexMap;

/// The states of those of `ranks` that were read, at a cost that the others do not add to.
pub fn states_of<'a>(
    snapshot: &'a Snapshot,
    ranks: &RankSet,
) -> impl Iterator<Item = &'a RankState> {
    ranks.ranges().flat_map(|range| {
        let states = &snapshot.ranks;
        let first = Rank(*range.start());
        let start = (snapshot.place_of(first))
            .unwrap_or_else(|| states.partition_point(|state| state.rank < first));
        let last = Rank(*range.end());
        let past = || states.partition_point(|state| state.rank <= last);
        &states[start..snapshot.place_of(last).map_or_else(past, |it| it + 1)]
    })
}

/// Each `key` that ranks have, with those ranks, in the order of the lowest.
pub fn ranks_by<'a, K: Hash + Eq>(
    states: impl IntoIterator<Item = &'a RankState>,
    mut key: impl FnMut(&'a Record) -> Option<K>,
) -> IndexMap<K, RankSet> {
    let (mut all, mut places) = (IndexMap::<K, RankSet>::default(), PerRecord::default());
    for state in states {
        let add = |record| {
            let entry = all.entry(key(record)?);
            let place = entry.index();
            entry.or_default();
            Some(place)
        };
        if let Some(place) = *places.get(state, add) {
            all[place].insert(state.rank);
        }
    }
    all
}

pub fn ranks_where(snapshot: &Snapshot, holds: impl Fn(&RankState) -> bool) -> RankSet {
    let states = snapshot.ranks.iter().filter(|state| holds(state));
    states.map(|state| state.rank).collect()
}

/// Those of `ranks` that have a thread of which `holds` is true.
pub fn ranks_with(
    snapshot: &Snapshot,
    ranks: &RankSet,
    holds: impl Fn(&Thread) -> bool,
) -> RankSet {
    let states = states_of(snapshot, ranks).filter(|state| state.threads.iter().any(&holds));
    states.map(|state| state.rank).collect()
}
