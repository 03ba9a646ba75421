//! Finds what the members of a collective disagree on, where all have entered it and it goes on.

use std::collections::BTreeMap;

use snapshot::{CommId, PastCollective, Rank, RankSet, Shares, Snapshot, StackId};

use super::collectives::{CollectiveOp, Collectives};
use super::divergence::Disagreement::{Kind, Root};
use super::divergence::Divergence;
use super::ranks::states_of;
use super::tables::HashMap;

/// About how many pairs of members are compared in one collective. There may be billions.
const MOST_PAIRS: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dispute {
    Diverged(Divergence),
    Counts(UnevenCounts),
}

/// Two members whose counts differ on what one sends to the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnevenCounts {
    pub comm: CommId,
    pub sequence: u64,
    pub name: String,
    pub sender: Claim,
    pub receiver: Claim,
    /// Other pairs differ too.
    pub has_more: bool,
    /// The one rank that is in every such pair, or else these two.
    pub suspects: RankSet,
}

/// One side of [`UnevenCounts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub rank: Rank,
    pub bytes: u64,
    pub site: Option<StackId>,
}

type Members<'a> = HashMap<Rank, (&'a Shares, &'a PastCollective)>;

impl Dispute {
    /// `op` is one of `collectives`, which are those of `snapshot`.
    pub fn over(op: &CollectiveOp, collectives: &Collectives, snapshot: &Snapshot) -> Option<Self> {
        let (comm, sequence) = op.comm.zip(op.sequence)?;
        if !op.behind.is_empty() || !op.uncounted.is_empty() {
            return None;
        }
        let all = &collectives.divergences;
        let divergence = all.binary_search_by_key(&comm, |it| it.comm).ok();
        let divergence = divergence.map(|it| &all[it]);
        let divergence = divergence.filter(|it| it.sequence <= sequence);
        // After these, the members' counts need not be about one and the same call.
        let is_shifted =
            divergence.is_some_and(|it| it.began_earlier || matches!(it.disagreement, Kind | Root));
        let counts = (!is_shifted).then(|| uneven_counts(op, (comm, sequence), snapshot));
        (counts.flatten().map(Self::Counts)).or_else(|| divergence.cloned().map(Self::Diverged))
    }
}

/// In `op` itself or, since one stray message shifts all that follow, in an earlier call of its kind.
fn uneven_counts(
    op: &CollectiveOp,
    (comm, own): (CommId, u64),
    snapshot: &Snapshot,
) -> Option<UnevenCounts> {
    let members = &snapshot.communicator(comm)?.members;
    let mut places: BTreeMap<u64, Members> = BTreeMap::new();
    for state in states_of(snapshot, members) {
        let shares = state.history().into_iter().flat_map(|it| &it.shares);
        for shares in shares.filter(|it| it.comm == comm && it.sequence <= own) {
            let mut past = state.past_collectives().iter();
            let call = past.find(|it| (it.comm, it.sequence) == (comm, shares.sequence));
            if let Some(call) = call.filter(|it| Some(&it.name) == op.name.as_ref()) {
                let place = places.entry(shares.sequence).or_default();
                place.insert(state.rank, (shares, call));
            }
        }
    }
    places.iter().rev().find_map(|(&sequence, known)| {
        let mut pairs = uneven_pairs(&op.present, members, known);
        // Libraries let a receiver expect too much, and that leaves no message over.
        let is_one_sided = |(from, to): &(Claim, Claim)| from.bytes == 0 || to.bytes == 0;
        if sequence < own || pairs.iter().any(is_one_sided) {
            pairs.retain(is_one_sided);
        }
        let &(sender, receiver) = pairs.first()?;
        let both = [sender.rank, receiver.rank].into_iter();
        let is_in_all = |rank: &Rank| pairs.iter().all(|it| [it.0.rank, it.1.rank].contains(rank));
        let common: RankSet = both.clone().filter(is_in_all).collect();
        Some(UnevenCounts {
            comm,
            sequence,
            name: op.name.clone()?,
            sender,
            receiver,
            has_more: pairs.len() > 1,
            suspects: if common.is_empty() {
                both.collect()
            } else {
                common
            },
        })
    })
}

/// The senders and receivers that disagree, of which one is `waiting`.
fn uneven_pairs(waiting: &RankSet, members: &RankSet, known: &Members) -> Vec<(Claim, Claim)> {
    let claim = |rank: Rank, peer: Rank, list: fn(&Shares) -> &[(RankSet, u64)]| {
        let &(shares, call) = known.get(&rank)?;
        let &(_, bytes) = list(shares).iter().find(|it| it.0.contains(peer))?;
        let site = call.site;
        Some(Claim { rank, bytes, site })
    };
    let uneven = |(from, to)| {
        let sender = claim(from, to, |it| &it.sent)?;
        let receiver = claim(to, from, |it| &it.expected)?;
        (sender.bytes != receiver.bytes).then_some((sender, receiver))
    };
    let asked: RankSet = (waiting
        .iter()
        .take(MOST_PAIRS.div_ceil(members.len().max(1))))
    .collect();
    let mut pairs = Vec::new();
    for rank in asked.iter() {
        let peers = members
            .iter()
            .filter(|&it| it > rank || !asked.contains(it));
        pairs.extend(
            peers
                .flat_map(|it| [(it, rank), (rank, it)])
                .filter_map(uneven),
        );
    }
    pairs
}
