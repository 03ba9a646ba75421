//! Part of a job, to be shown. Never analyse it: the ranks left out would count as unread.

use std::borrow::Cow;

use snapshot::{RankSet, Snapshot};

/// With `None`, the whole job.
pub fn narrowed<'a>(snapshot: &'a Snapshot, ranks: Option<&RankSet>) -> Cow<'a, Snapshot> {
    let Some(ranks) = ranks else {
        return Cow::Borrowed(snapshot);
    };
    let mut part = snapshot.clone();
    let narrow = |set: &mut RankSet| {
        let is_general = set.is_empty();
        *set = set.intersection(ranks);
        is_general || !set.is_empty()
    };
    part.ranks.retain(|state| ranks.contains(state.rank));
    part.gaps.retain_mut(|gap| narrow(&mut gap.ranks));
    part.variables.retain_mut(|it| narrow(&mut it.ranks));
    (part.context.programs).retain_mut(|it| narrow(&mut it.ranks));
    Cow::Owned(part)
}
