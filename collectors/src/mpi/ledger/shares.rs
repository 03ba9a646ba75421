//! The counts that the recorder has noted of the latest collectives.

use std::collections::{BTreeMap, HashSet};

use ledger::Direction;
use snapshot::{RankSet, Shares};

use super::describe::Describer;

/// By size, the peers that get it and those that it is expected from.
type BySize = [BTreeMap<u64, RankSet>; 2];

impl Describer<'_> {
    /// Only of the collectives that are still remembered themselves.
    pub(super) fn shares(&self) -> Vec<Shares> {
        let rounds = self.contents.rounds.records.iter();
        let remembered: HashSet<_> = rounds.map(|it| (it.context, it.sequence)).collect();
        let mut all: BTreeMap<(u64, u64), BySize> = BTreeMap::new();
        for share in &self.contents.shares.records {
            let place = (share.context, share.sequence);
            if remembered.contains(&place) && self.rank(share.last).is_some() {
                let way = usize::from(share.direction == Direction::Received);
                let run = RankSet::world(share.last + 1).difference(&RankSet::world(share.first));
                let peers = all.entry(place).or_default()[way].entry(share.bytes);
                peers.or_default().insert_all(&run);
            }
        }
        let list = |it: BTreeMap<_, _>| it.into_iter().map(|(size, to)| (to, size)).collect();
        let describe = |((context, sequence), [sent, expected]): (_, BySize)| {
            Some(Shares {
                comm: self.communicators.id(context)?,
                sequence,
                sent: list(sent),
                expected: list(expected),
            })
        };
        all.into_iter().filter_map(describe).collect()
    }
}
