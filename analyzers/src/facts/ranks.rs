//! Picks ranks out of a snapshot.

use snapshot::{Rank, RankSet, RankState, Snapshot, Thread};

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
        let from_start = states[start..].iter();
        from_start.take_while(move |state| state.rank.0 <= *range.end())
    })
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
