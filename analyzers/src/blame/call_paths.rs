//! Finds the collective that MPI paired although the ranks came to it from different lines.
//!
//! Correct programs do that too, from the two arms of an `if`. So it counts only if the ranks have
//! been out of step ever since, or if some of them left a line there that all had shared.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use snapshot::calls::{self, Kind, plain};
use snapshot::shared::PastCall;
use snapshot::{CommId, PastCollective, Rank, RankSet, Snapshot, StackId};

use super::causes::{Cause, OutOfStep};
use super::culprits::Blame;
use crate::facts::{Facts, HashMap, IndexMap, IndexSet, Place, ranks_by, ranks_by_past, user_path};

/// The name of a collective and the user's path to it, numbered.
type Path = usize;

#[derive(Default)]
struct Paths<'a> {
    all: IndexSet<(&'a str, Vec<Place>)>,
    known: HashMap<(&'a str, StackId), Option<Path>>,
}

/// For each collective on a communicator, the ranks that came by each path.
type Rounds<'a> = BTreeMap<u64, Sides<'a>>;
type Sides<'a> = IndexMap<Path, (RankSet, &'a PastCollective)>;

/// Puts the first difference in call paths before the causes that follow from it.
pub fn cite_call_paths(facts: Facts, blame: &mut Blame) {
    let on_freed = on_freed_communicators(facts.snapshot);
    let all = rounds_by_communicator(facts.snapshot, &on_freed);
    let in_library = blame
        .causes
        .iter()
        .any(|it| matches!(it, Cause::InLibrary(_)));
    let shifts = all
        .iter()
        .filter_map(|(&comm, rounds)| first_shift(comm, rounds, in_library));
    let lasts = all
        .iter()
        .filter_map(|(&comm, rounds)| last_pairing(comm, rounds));
    let lasts = lasts.filter(|it| is_about_collectives(facts, blame.causes.first(), it.comm));
    let stuck = blame.waiting.union(&blame.culprits);
    let is_news = |found: &OutOfStep| {
        let involves = |(ranks, _): &(RankSet, _)| !ranks.intersection(&stuck).is_empty();
        let one_call = found
            .sides
            .iter()
            .map(|(_, it)| plain(&it.name))
            .all_equal();
        let mut known = facts.collectives.divergences.iter();
        let is_known = known.any(|it| {
            let is_earlier =
                it.sequence < found.sequence || it.began_earlier && it.sequence == found.sequence;
            it.comm == found.comm && (is_earlier || (it.sequence == found.sequence && !one_call))
        });
        found.sides.iter().all(involves) && !is_known
    };
    let Some(found) = shifts.chain(lasts).find(is_news) else {
        return;
    };
    let [(few, _), (many, _)] = &found.sides[..] else {
        return;
    };
    if few.len() < many.len() && found.made_extra.is_some() {
        blame.culprits = few.intersection(&stuck);
        blame.waiting = stuck;
    }
    blame.causes.retain(|cause| match cause {
        Cause::Diverged(later) => later.comm != found.comm,
        Cause::InLibrary(_) => false,
        _ => found.made_extra.is_none() || !is_guess_about_calls(cause),
    });
    blame.causes.insert(0, Cause::OutOfStep(found));
}

/// Whether ranks that are out of step would show this, whatever their code is like.
fn is_guess_about_calls(cause: &Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        NearMiss(..)
            | NeverSent(_)
            | NeverReceived(_)
            | ReceivesFirst
            | CrossedOrder
            | MissingFromCollective(_)
            | DifferentCollectives(..)
            | CommunicatorOrder(_)
            | MissingPartners(_)
            | Misfit(_)
            | AlreadyInFinalize(_)
    )
}

fn is_about_collectives(facts: Facts, cause: Option<&Cause>, comm: CommId) -> bool {
    match cause {
        Some(Cause::AlreadyInFinalize(_) | Cause::InLibrary(_)) => true,
        Some(Cause::Diverged(it)) => it.comm == comm,
        Some(&Cause::UnfinishedCollective(id)) => facts.collectives[id].comm == Some(comm),
        _ => false,
    }
}

/// A rank forgets a communicator's collectives as it frees it, but for those among its last calls.
fn on_freed_communicators(snapshot: &Snapshot) -> Vec<(RankSet, PastCollective)> {
    let comms = (0..).map(CommId).zip(&snapshot.communicators);
    let by_context = comms
        .filter(|it| !it.1.underlying)
        .into_group_map_by(|it| it.1.context);
    let is_recalled = |call: &&PastCall| call.on_freed.is_some() && !calls::of(&call.name).frees();
    let alike = ranks_by(&snapshot.ranks, |record| {
        let recalled = record.history()?.calls.iter().filter(is_recalled);
        Some(recalled.collect_vec()).filter(|it| !it.is_empty())
    });
    let mut found = Vec::new();
    for (calls, ranks) in &alike {
        for (call, (context, sequence)) in calls.iter().flat_map(|&it| Some(it).zip(it.on_freed)) {
            let mut by_comm = IndexMap::<_, RankSet>::default();
            for rank in ranks.iter() {
                let mut namesakes = by_context.get(&context).into_iter().flatten();
                if let Some(&(comm, _)) = namesakes.find(|it| it.1.members.contains(rank)) {
                    by_comm.entry(comm).or_default().insert(rank);
                }
            }
            found.extend(by_comm.into_iter().map(|(comm, ranks)| {
                let recalled = PastCollective {
                    comm,
                    sequence,
                    name: call.name.clone(),
                    root: None,
                    operation: None,
                    bytes: None,
                    site: call.site,
                    digest: 0,
                };
                (ranks, recalled)
            }));
        }
    }
    found.sort_by_key(|(ranks, _)| ranks.first());
    found
}

fn rounds_by_communicator<'a>(
    snapshot: &'a Snapshot,
    on_freed: &'a [(RankSet, PastCollective)],
) -> BTreeMap<CommId, Rounds<'a>> {
    let (mut all, mut paths) = (BTreeMap::<_, Rounds>::new(), Paths::default());
    let pasts = ranks_by_past(snapshot).collect_vec();
    let kept = (pasts.iter()).flat_map(|&(past, ref ranks)| past.iter().map(move |it| (ranks, it)));
    for (ranks, call) in kept.chain(on_freed.iter().map(|(ranks, call)| (ranks, call))) {
        if let Some(path) = paths.of(snapshot, call) {
            let round = all.entry(call.comm).or_default().entry(call.sequence);
            let side = round.or_default().entry(path);
            side.or_insert((RankSet::new(), call)).0.insert_all(ranks);
        }
    }
    all
}

impl<'a> Paths<'a> {
    /// `None` unless the user's line and all its callers are known.
    fn of(&mut self, snapshot: &Snapshot, call: &'a PastCollective) -> Option<Path> {
        let (name, site) = (plain(&call.name), call.site?);
        *self.known.entry((name, site)).or_insert_with(|| {
            let places = user_path(snapshot, site, Some(name)).places;
            let is_usable = calls::of(name).kind != Kind::Finalize
                && !snapshot.stack(site)?.truncated
                && places.last().is_some_and(|it| it.function.is_some());
            is_usable.then(|| self.all.insert_full((name, places)).0)
        })
    }
}

/// The two largest sides of a collective.
fn sides_at(rounds: &Rounds, sequence: u64) -> Option<Vec<(RankSet, PastCollective)>> {
    let sides = rounds[&sequence]
        .values()
        .sorted_by_key(|it| Reverse(it.0.len()));
    let (many, few) = sides.take(2).collect_tuple()?;
    Some(
        [few, many]
            .map(|(ranks, call)| (ranks.clone(), (*call).clone()))
            .into(),
    )
}

/// Whether all members came by this path together, to a collective `before` this one.
fn is_unanimous(rounds: &Rounds, before: u64, path: Path) -> bool {
    let mut earlier = rounds.range(..before).map(|(_, sides)| sides);
    earlier.any(|it| it.len() == 1 && it.contains_key(&path))
}

/// The paths by which `rank` came to its collectives from `sequence` on.
fn paths_from(rounds: &Rounds, sequence: u64, rank: Rank) -> Vec<Path> {
    let path_at = |sequence| {
        let mut sides = rounds.get(&sequence)?.iter();
        Some(*sides.find(|(_, (ranks, _))| ranks.contains(rank))?.0)
    };
    (sequence..=u64::MAX).map_while(path_at).collect()
}

/// The first collective after which one side repeats what the other did some calls before.
fn first_shift(comm: CommId, rounds: &Rounds, in_library: bool) -> Option<OutOfStep> {
    rounds.keys().find_map(|&sequence| {
        let mut sides = sides_at(rounds, sequence)?;
        let paths = |side: usize| Some(paths_from(rounds, sequence, sides[side].0.first()?));
        let paths = [paths(0)?, paths(1)?];
        let lags = [0, 1].map(|side| lag(rounds, &paths[side], &paths[1 - side], in_library));
        let least = lags.into_iter().flatten().min()?;
        let mut made_extra = lags
            .iter()
            .positions(|&it| it == Some(least))
            .exactly_one()
            .ok();
        if made_extra == Some(1) && sides[0].0.len() == sides[1].0.len() {
            sides.reverse();
            made_extra = Some(0);
        }
        Some(OutOfStep {
            comm,
            sequence,
            sides,
            made_extra,
        })
    })
}

/// How many calls `late` made before it began to repeat those of `early`. A rank that waits
/// `in_library` may be in one more, which has yet to come to its collective.
fn lag(rounds: &Rounds, late: &[Path], early: &[Path], in_library: bool) -> Option<usize> {
    // Ranks that take turns are in step again afterwards, and each comes to the others' lines.
    let (one, other) = late.iter().zip(early).next_back()?;
    (one != other || late.len() > early.len() || in_library).then_some(())?;
    let may_be_extra = |path: &Path| !early.contains(path) || is_unanimous(rounds, u64::MAX, *path);
    let most = late.iter().take_while(|it| may_be_extra(it)).count();
    (1..late.len().min(most + 1)).find(|&by| late[by..].iter().zip(early).all(|(a, b)| a == b))
}

/// The collective at which some ranks left a line that all had shared, never to come back together.
fn last_pairing(comm: CommId, rounds: &Rounds) -> Option<OutOfStep> {
    let members = |sides: &Sides| sides.values().map(|it| it.0.len()).sum::<usize>();
    let most = rounds.values().map(members).max()?;
    let latest = rounds.iter().rev().skip_while(|(_, it)| members(it) < most);
    let (&sequence, round) = latest.take_while(|(_, it)| it.len() > 1).last()?;
    let sides = sides_at(rounds, sequence)?;
    let has_left_a_loop = round
        .keys()
        .any(|&path| is_unanimous(rounds, sequence, path));
    has_left_a_loop.then_some(OutOfStep {
        comm,
        sequence,
        sides,
        made_extra: None,
    })
}
