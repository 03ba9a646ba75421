//! Finds the first collective on each communicator at which its members did different things.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use itertools::Itertools;
use snapshot::calls::{self, Kind, plain};
use snapshot::{CommId, PastCollective, Rank, RankSet, Snapshot};

use super::members::Key;

/// What the members of a collective disagree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disagreement {
    Kind,
    Root,
    Operation,
    Size,
    /// Any of those, in a collective before this one, of which the record is gone.
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Divergence {
    pub comm: CommId,
    pub sequence: u64,
    pub disagreement: Disagreement,
    /// The ranks that agree, each set with the call of its lowest. The largest comes first.
    pub sides: Vec<(RankSet, PastCollective)>,
    /// They had already differed in a collective of which the record is gone.
    pub began_earlier: bool,
}

type Places<'a> = BTreeMap<u64, Vec<(Rank, &'a PastCollective)>>;

/// The communicators whose members diverged, with all that is remembered of them.
pub struct Divergences<'a>(BTreeMap<CommId, (Divergence, Places<'a>)>);

impl<'a> Divergences<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all: HashMap<CommId, Places> = HashMap::new();
        for state in &snapshot.ranks {
            let past = state.past_collectives().iter();
            for call in past.filter(|call| calls::of(&call.name).kind != Kind::Finalize) {
                let place = all.entry(call.comm).or_default().entry(call.sequence);
                place.or_default().push((state.rank, call));
            }
        }
        let diverged = all
            .into_iter()
            .filter_map(|(comm, places)| Some((comm, (first_in(comm, &places)?, places))));
        Self(diverged.collect())
    }

    pub fn into_firsts(self) -> Vec<Divergence> {
        self.0.into_values().map(|(first, _)| first).collect()
    }

    /// Those of the ranks that seem to be `ahead` of an operation that are missing from it.
    ///
    /// A library pairs collectives by their kind and not by their number. So once the members have
    /// diverged, one that made another call in this place is missing unless it made this one too.
    pub fn strayed(&self, key: &Key, ahead: &RankSet) -> RankSet {
        let found = key.comm.and_then(|comm| self.0.get(&comm));
        let (Some((first, places)), Some(sequence)) = (found, key.sequence) else {
            return RankSet::new();
        };
        let is_alike = |call: &PastCollective| Some(plain(&call.name)) == key.name.as_deref();
        let ranks_at = |(_, calls): (_, &Vec<(Rank, &PastCollective)>)| {
            let alike = calls.iter().filter(|(_, call)| is_alike(call));
            alike.map(|&(rank, _)| rank).collect_vec()
        };
        let partners: RankSet = places.range(first.sequence..).flat_map(ranks_at).collect();
        let remembered = places.get(&sequence).into_iter().flatten();
        let remembered: RankSet = remembered.map(|&(rank, _)| rank).collect();
        ahead.intersection(&remembered).difference(&partners)
    }

    /// Whether the members of `comm` may count one and the same operation differently.
    pub fn has_shifted(&self, comm: Option<CommId>) -> bool {
        let found = comm.and_then(|comm| self.0.get(&comm));
        found.is_some_and(|(first, _)| {
            first.disagreement == Disagreement::Kind || first.began_earlier
        })
    }
}

fn first_in(comm: CommId, places: &Places) -> Option<Divergence> {
    use Disagreement::*;
    let first_of = |kinds: &[Disagreement]| {
        places.iter().find_map(|(&sequence, calls)| {
            let (disagreement, sides) = (kinds.iter())
                .map(|&on| (on, sides(calls, on)))
                .find(|(_, sides)| sides.len() > 1)?;
            Some(Divergence {
                comm,
                sequence,
                disagreement,
                began_earlier: !calls.iter().map(|(_, call)| call.digest).all_equal(),
                sides: (sides.into_iter())
                    .map(|(ranks, call)| (ranks, call.clone()))
                    .sorted_by_key(|(ranks, _)| Reverse(ranks.len()))
                    .collect(),
            })
        })
    };
    first_of(&[Kind, Root, Operation, Size]).or_else(|| first_of(&[Forgotten]))
}

fn sides<'a>(
    calls: &[(Rank, &'a PastCollective)],
    on: Disagreement,
) -> Vec<(RankSet, &'a PastCollective)> {
    let mut sides = IndexMap::new();
    for &(rank, call) in calls {
        let detail = match on {
            Disagreement::Kind => Some((plain(&call.name), 0)),
            Disagreement::Root => call.root.map(|root| ("", u64::from(root.0))),
            Disagreement::Operation => call.operation.as_deref().map(|name| (name, 0)),
            Disagreement::Size => call.bytes.map(|bytes| ("", bytes)),
            Disagreement::Forgotten => Some(("", call.digest.into())),
        };
        if let Some(detail) = detail {
            let (ranks, _) = sides.entry(detail).or_insert((RankSet::new(), call));
            ranks.insert(rank);
        }
    }
    sides.into_values().collect()
}
