//! Pairs the message counts of two ranks, and drops those on which both agree. They say nothing,
//! and there can be one for every pair of ranks.

use std::ops::Range;

use smallvec::SmallVec;

use crate::shared::Tally;
use crate::{CommId, Lookup, Rank, RankState, Record, Snapshot, Variants, parallel};

impl Record {
    pub fn tallies(&self) -> &[Tally] {
        let tallies = self.mpi.as_ref().and_then(|mpi| mpi.tallies.as_deref());
        tallies.unwrap_or_default()
    }
}

pub struct Counterparts<'a> {
    snapshot: &'a Snapshot,
    lookup: Lookup<Tally, (CommId, Rank)>,
}

impl<'a> Counterparts<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let lookup = Lookup::new(Record::tallies, key);
        Self { snapshot, lookup }
    }

    /// The peer's counts of the messages that one of a rank's tallies is about.
    #[inline]
    pub fn of(&self, rank: Rank, tally: &Tally) -> Option<&'a Tally> {
        let peer = self.snapshot.rank(tally.peer.of(rank))?;
        (self.lookup).last(&self.snapshot.ranks, peer, (tally.comm, rank))
    }
}

fn key(rank: Rank, tally: &Tally) -> (CommId, Rank) {
    (tally.comm, tally.peer.of(rank))
}

/// What each rank keeps is sorted by communicator and peer.
pub(crate) fn drop_agreeing(snapshot: &mut Snapshot) {
    let mut kept = to_keep(snapshot).into_iter().flatten().peekable();
    let mut variants = Variants::default();
    let has_any = |(_, state): &(_, &mut RankState)| !state.tallies().is_empty();
    for (place, state) in (0..).zip(&mut snapshot.ranks).filter(has_any) {
        let own = std::iter::from_fn(|| Some(kept.next_if(|it| it.0 == place)?.1));
        variants.change(state, SmallVec::<[_; 4]>::from_iter(own), |record, kept| {
            if let Some(all) = record.mpi.as_mut().and_then(|it| it.tallies.as_mut()) {
                *all = kept.iter().map(|&index| all[index as usize]).collect();
            }
        });
    }
}

/// Each by its rank's place, and its own in the rank's list.
fn to_keep(snapshot: &Snapshot) -> Vec<Vec<(u32, u32)>> {
    let counterparts = Counterparts::new(snapshot);
    parallel::by_ranges(snapshot.ranks.len(), |places: Range<usize>| {
        let mut kept = Vec::new();
        for (place, state) in places.clone().zip(&snapshot.ranks[places]) {
            let (first, all) = (kept.len(), state.tallies());
            for (index, own) in (0..).zip(all) {
                let agrees = |it: &Tally| (it.sent, it.arrived) == (own.arrived, own.sent);
                if !counterparts.of(state.rank, own).is_some_and(agrees) {
                    kept.push((place as u32, index));
                }
            }
            kept[first..].sort_by_key(|&(_, index)| key(state.rank, &all[index as usize]));
        }
        kept
    })
}
