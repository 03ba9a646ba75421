//! Finds the first collective on each communicator at which its members did different things.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use indexmap::IndexMap;
use itertools::Itertools;
use snapshot::calls::{self, Kind, plain};
use snapshot::{CommId, PastCollective, RankSet, Snapshot};

use super::members::Key;
use super::ranks::ranks_by;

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

type Places<'a> = BTreeMap<u64, Vec<(Rc<RankSet>, &'a PastCollective)>>;

/// The communicators whose members diverged, with all that is remembered of them.
pub struct Divergences<'a>(BTreeMap<CommId, (Divergence, Places<'a>)>);

impl<'a> Divergences<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all: HashMap<CommId, Places> = HashMap::new();
        for (past, ranks) in ranks_by_past(snapshot) {
            let (past, ranks) = (past.iter(), Rc::new(ranks));
            for call in past.filter(|call| calls::of(&call.name).kind != Kind::Finalize) {
                let place = all.entry(call.comm).or_default().entry(call.sequence);
                place.or_default().push((ranks.clone(), call));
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
        let since = places.range(first.sequence..).flat_map(|(_, calls)| calls);
        let (mut partners, mut remembered) = (RankSet::new(), RankSet::new());
        for (ranks, _) in since.filter(|(_, call)| is_alike(call)) {
            partners.insert_all(ranks);
        }
        for (ranks, _) in places.get(&sequence).into_iter().flatten() {
            remembered.insert_all(ranks);
        }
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

/// The ranks that remember the same collectives, with those.
pub fn ranks_by_past(snapshot: &Snapshot) -> impl Iterator<Item = (&[PastCollective], RankSet)> {
    ranks_by(&snapshot.ranks, |it| {
        Some(it.history()?.collectives.as_slice())
    })
    .into_iter()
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
    calls: &[(Rc<RankSet>, &'a PastCollective)],
    on: Disagreement,
) -> Vec<(RankSet, &'a PastCollective)> {
    let mut sides = IndexMap::new();
    for &(ref own, call) in calls {
        let detail = match on {
            Disagreement::Kind => Some((plain(&call.name), 0)),
            Disagreement::Root => call.root.map(|root| ("", u64::from(root.0))),
            Disagreement::Operation => call.operation.as_deref().map(|name| (name, 0)),
            Disagreement::Size => call.bytes.map(|bytes| ("", bytes)),
            Disagreement::Forgotten => Some(("", call.digest.into())),
        };
        if let Some(detail) = detail {
            let (ranks, _) = sides.entry(detail).or_insert((RankSet::new(), call));
            ranks.insert_all(own);
        }
    }
    sides.into_values().collect()
}
