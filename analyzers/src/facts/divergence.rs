//! Finds the first collective on each communicator at which its members did different things.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use itertools::Itertools;
use snapshot::{CommId, PastCollective, Rank, RankSet, Snapshot};

use crate::blame::causes::Cause;
use crate::blame::culprits::Blame;
use crate::facts::collectives::{FINALIZE, Gathering};
use crate::proof::recorded::restate::history;
use crate::proof::waits::Facts;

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

impl Divergence {
    /// The ranks that differ from more than half of those that got there.
    fn dissenters(&self) -> Option<RankSet> {
        let ((most, _), rest) = self.sides.split_first()?;
        let others: RankSet = rest.iter().flat_map(|(ranks, _)| ranks.iter()).collect();
        (most.len() > others.len()).then_some(others)
    }
}

type Places<'a> = BTreeMap<u64, Vec<(Rank, &'a PastCollective)>>;

/// The communicators whose members diverged, with all that is remembered of them.
pub struct Divergences<'a>(BTreeMap<CommId, (Divergence, Places<'a>)>);

impl<'a> Divergences<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all: HashMap<CommId, Places> = HashMap::new();
        for state in &snapshot.ranks {
            let past = history(state).into_iter().flat_map(|it| &it.collectives);
            for call in past.filter(|call| call.name != FINALIZE) {
                let place = all.entry(call.comm).or_default().entry(call.sequence);
                place.or_default().push((state.rank, call));
            }
        }
        let diverged = all
            .into_iter()
            .filter_map(|(comm, places)| Some((comm, (first_in(comm, &places)?, places))));
        Self(diverged.collect())
    }

    /// A library pairs collectives by their kind and not by their number. So once the members have
    /// diverged, one that made another call in this place is missing unless it made this one too.
    pub fn correct(&self, gathering: &mut Gathering) {
        let found = gathering.comm.and_then(|comm| self.0.get(&comm));
        let (Some((first, places)), Some(sequence)) = (found, gathering.sequence) else {
            return;
        };
        let is_alike = |call: &PastCollective| Some(plain(&call.name)) == gathering.name.as_deref();
        let ranks_at = |(_, calls): (_, &Vec<(Rank, &PastCollective)>)| {
            let alike = calls.iter().filter(|(_, call)| is_alike(call));
            alike.map(|&(rank, _)| rank).collect_vec()
        };
        let partners: RankSet = places.range(first.sequence..).flat_map(ranks_at).collect();
        let remembered = places.get(&sequence).into_iter().flatten();
        let remembered: RankSet = remembered.map(|&(rank, _)| rank).collect();
        let strayed = (gathering.ahead.intersection(&remembered)).difference(&partners);
        gathering.ahead = gathering.ahead.difference(&strayed);
        gathering.absent.insert_all(&strayed);
        gathering.lag = gathering.lag.filter(|_| strayed.is_empty());
        gathering.absent_may_be_ahead |= !strayed.is_empty();
    }

    /// Whether the members of `comm` may count one and the same operation differently.
    pub fn has_shifted(&self, comm: Option<CommId>) -> bool {
        let found = comm.and_then(|comm| self.0.get(&comm));
        found.is_some_and(|(first, _)| {
            first.disagreement == Disagreement::Kind || first.began_earlier
        })
    }
}

/// A large-count variant matches the plain call.
fn plain(name: &str) -> &str {
    name.strip_suffix("_c").unwrap_or(name)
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

/// Cites a divergence: first if ranks wait on its communicator, and otherwise last, since a program
/// may get away with one.
pub fn cite(facts: &Facts, blame: &mut Blame) {
    let Divergences(all) = &facts.gatherings.divergences;
    let all = || all.values().map(|(first, _)| first);
    let comm_of = |id| facts.gatherings.get(id).comm;
    let explains = |first: &Divergence, cause: &Cause| match *cause {
        Cause::MissingFromCollective(id)
        | Cause::DifferentCollectives(id, _)
        | Cause::UnfinishedCollective(id) => comm_of(id) == Some(first.comm),
        _ => false,
    };
    let causes = &mut blame.causes;
    let telling = all().find(|first| causes.iter().any(|cause| explains(first, cause)));
    let Some(first) = telling.or_else(|| all().next()) else {
        return;
    };
    let cited = Cause::Diverged(first.clone());
    if telling.is_none() {
        let is_in_finalize = matches!(causes[..], [Cause::AlreadyInFinalize(_)]);
        causes.insert(if is_in_finalize { 0 } else { causes.len() }, cited);
        return;
    }
    if let ([Cause::UnfinishedCollective(_)], Some(dissenters)) = (&causes[..], first.dissenters())
    {
        blame.waiting.insert_all(&blame.culprits);
        blame.culprits = dissenters;
    }
    causes.retain(|cause| match *cause {
        Cause::DifferentCollectives(id, _) | Cause::MissingFromCollective(id) => {
            !explains(first, cause) || facts.gatherings.get(id).sequence != Some(first.sequence)
        }
        Cause::UnfinishedCollective(_) => !explains(first, cause),
        _ => true,
    });
    causes.insert(0, cited);
}
