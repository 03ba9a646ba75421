//! Blames a collective that hangs on the roots or counts that its members passed.

use std::cmp::Reverse;

use itertools::Itertools;
use snapshot::{RankSet, Snapshot};

use super::causes::{Cause, Misfit};
use super::context::Context;
use super::culprits::Blame;
use crate::facts::{CollectiveId, CollectiveOp, Collectives, Disagreement, Dispute, Divergence};

/// Puts such a cause in the place of the vaguer ones about collectives, and tells whether it did.
/// `original` has the recorders' notes, even where the libraries' view of the job was diagnosed.
pub fn cite(cx: &Context, original: &Snapshot, blame: &mut Blame) -> bool {
    let cited = blame.causes.iter().flat_map(collectives_of).collect_vec();
    let mut involved = RankSet::new();
    for op in cited.iter().map(|&id| &cx.facts.collectives[id]) {
        involved.insert_all(&op.present.union(&op.absent));
    }
    let stuck = involved.intersection(&blame.culprits.union(&blame.waiting));
    if stuck.is_empty() {
        return false;
    }
    let found = by_recorders(cx, original, &stuck).or_else(|| by_calls(cx, &cited, &stuck));
    let Some((cause, culprits)) = found else {
        return false;
    };
    if let Some(culprits) = culprits {
        blame.waiting.insert_all(&blame.culprits);
        blame.culprits = culprits;
    }
    blame.causes.retain(|it| collectives_of(it).is_empty());
    blame.causes.insert(0, cause);
    true
}

fn collectives_of(cause: &Cause) -> Vec<CollectiveId> {
    match *cause {
        Cause::MissingFromCollective(id)
        | Cause::AlreadyInFinalize(id)
        | Cause::UnfinishedCollective(id) => vec![id],
        Cause::DifferentCollectives(one, other) => vec![one, other],
        _ => Vec::new(),
    }
}

/// A cause, with its culprits if it has any of its own.
type Finding = (Cause, Option<RankSet>);

fn by_recorders(cx: &Context, original: &Snapshot, stuck: &RankSet) -> Option<Finding> {
    let is_recorded = |it: &Snapshot| it.ranks.iter().find_map(|it| it.history()).is_some();
    let (collectives, is_in_view) = match is_recorded(cx.facts.snapshot) {
        true => (&cx.facts.collectives, true),
        false => (
            &is_recorded(original).then(|| Collectives::new(original))?,
            false,
        ),
    };
    let mut ops = collectives.all.iter().filter(|op| holds(op, stuck));
    ops.find_map(|op| match Dispute::over(op, collectives, original)? {
        Dispute::Counts(counts) => {
            let suspects = counts.suspects.clone();
            Some((Cause::Misfit(Misfit::Counts(counts)), Some(suspects)))
        }
        // Other divergences are cited as ever, if the diagnosed view has them.
        Dispute::Diverged(it) if is_in_view && !is_about_arguments(&it) => None,
        Dispute::Diverged(it) => {
            let culprits = odd_ones(it.sides.iter().map(|(ranks, _)| ranks));
            Some((Cause::Diverged(it), culprits))
        }
    })
}

fn holds(op: &CollectiveOp, stuck: &RankSet) -> bool {
    op.present.first().is_some_and(|it| stuck.contains(it))
}

fn is_about_arguments(divergence: &Divergence) -> bool {
    use Disagreement::{Operation, Root, Size};
    matches!(divergence.disagreement, Root | Operation | Size)
}

/// All but the first side, if that has more than half of the ranks.
pub fn odd_ones<'a>(mut sides: impl Iterator<Item = &'a RankSet>) -> Option<RankSet> {
    let most = sides.next()?;
    let others: RankSet = sides.flat_map(RankSet::iter).collect();
    (most.len() > others.len()).then_some(others)
}

fn by_calls(cx: &Context, cited: &[CollectiveId], stuck: &RankSet) -> Option<Finding> {
    // Recorders have seen where the trouble began.
    cx.facts.collectives.divergences.is_empty().then_some(())?;
    let all = &cx.facts.collectives.all;
    let is_near = |op: &CollectiveOp| {
        let mut cited = cited.iter().map(|&id| &all[id]);
        cited.any(|it| it.comm == op.comm || it.is_finalize())
    };
    let has_roots = |op: &CollectiveOp| op.roots.len() > 1 && holds(op, stuck) && is_near(op);
    if let Some(id) = all.iter().position(has_roots) {
        return Some((Cause::Misfit(Misfit::Roots(id)), Some(odd_roots(&all[id]))));
    }
    let &id = cited.iter().find(|&&id| {
        all[id].present.len() == all[id].size()
            && cx.absences[id].unanswered.is_some()
            && cx.proof.collectives[id].binds()
    })?;
    Some((Cause::Misfit(Misfit::Unread(id)), None))
}

/// The members that have left do not vote. Most programs use the first member as their root, so
/// those are taken to have done so too.
fn odd_roots(op: &CollectiveOp) -> RankSet {
    let named: RankSet = op.roots.iter().flat_map(|(_, by)| by.iter()).collect();
    let silent = op
        .present
        .union(&op.absent)
        .union(&op.ahead)
        .difference(&named);
    let first = silent.union(&named).first();
    let sides = op
        .roots
        .iter()
        .map(|(root, by)| match Some(*root) == first {
            true => by.union(&silent),
            false => by.clone(),
        });
    let sides = sides.sorted_by_key(|it| Reverse(it.len())).collect_vec();
    odd_ones(sides.iter())
        .unwrap_or_else(|| named.clone())
        .intersection(&named)
}
