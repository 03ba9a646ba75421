//! What the ranks' lists of neighbours add to a collective that does not end.

use itertools::Itertools;
use snapshot::calls::Partnership;
use snapshot::{Operation, Peer, Rank, RankSet};

use crate::facts::{CollectiveId, Facts, OneSided, neighbours_of};

/// A pair whose lists disagree, and whose message one of the operations waits for.
pub fn one_sided(facts: Facts, ids: &[CollectiveId]) -> Option<(CollectiveId, OneSided)> {
    let snapshot = facts.snapshot;
    // Where a nonblocking collective has no name, its steps show that it is among neighbours.
    let may_be = |id: &CollectiveId| match &facts.collectives[*id] {
        op if op.name.is_none() => true,
        op => (op.meeting.as_ref()).is_some_and(|it| it.kind == Partnership::Neighbours),
    };
    ids.iter().copied().filter(may_be).find_map(|id| {
        let op = &facts.collectives[id];
        let mut pairs = op.present.iter().flat_map(|rank| {
            let peers = match &op.meeting {
                Some(meeting) => meeting.lacking.iter().collect(),
                None => peers_of_unnamed(facts, rank, id),
            };
            let both = peers.into_iter().cartesian_product([true, false]);
            both.map(move |(peer, is_source)| OneSided {
                rank,
                peer,
                is_source,
            })
        });
        let found = pairs.find(|it| it.holds(snapshot, op.comm))?;
        Some((id, found))
    })
}

/// The nonblocking collectives without a name in which several members wait only for neighbours,
/// each with the absent ones among those. The other absent members may well have been through it.
pub fn silent_neighbours(facts: Facts) -> impl Iterator<Item = (CollectiveId, RankSet)> {
    let ops = facts.index.collectives.all.iter().enumerate();
    let unnamed = ops.filter(|(_, op)| op.name.is_none() && op.present.len() > 1);
    unnamed.filter_map(move |(id, op)| {
        let mut silent = RankSet::new();
        for rank in op.present.iter() {
            let near = neighbours_of(facts.snapshot, rank, op.comm)?.all();
            let peers = peers_of_unnamed(facts, rank, id);
            peers.iter().all(|&it| near.contains(it)).then_some(())?;
            silent.extend(peers.into_iter().filter(|&it| op.absent.contains(it)));
        }
        (!silent.is_empty() && silent != op.absent).then_some((id, silent))
    })
}

fn peers_of_unnamed(facts: Facts, rank: Rank, id: CollectiveId) -> Vec<Rank> {
    let mpi = facts.snapshot.rank(rank).and_then(|it| it.mpi.as_ref());
    let requests = mpi.into_iter().flat_map(|it| &it.requests);
    let own = requests.filter(|it| facts.collectives.of_request(it) == Some(id));
    let steps = own.flat_map(|request| match &request.operation {
        Operation::Collective(_, part) => &part.steps[..],
        _ => &[],
    });
    let peer = |&step| match mpi?.request(step)?.envelope_of(rank)?.peer {
        Peer::Rank(peer) => Some(peer),
        _ => None,
    };
    steps.filter_map(peer).collect()
}
