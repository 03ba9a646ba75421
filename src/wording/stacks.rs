//! How the merged stacks are read out, in any drawing of them.

use analyzers::{StackTree, Step};
use snapshot::RankSet;

use super::names::Names;

impl Names<'_> {
    /// Where a call was made, and the function that it entered.
    pub fn step(self, step: &Step) -> (Option<String>, Option<String>) {
        let from = step.from.as_ref().and_then(|place| self.location(place));
        (from, step.into.as_deref().map(|name| self.name(name)))
    }
}

/// A branch and those below it that all of its threads go through.
pub fn chain_from(tree: &StackTree, first: usize) -> Vec<usize> {
    let only_child = |&parent: &usize| match tree.branches[parent].children[..] {
        [child] if tree.branches[child].threads == tree.branches[parent].threads => Some(child),
        _ => None,
    };
    std::iter::successors(Some(first), only_child).collect()
}

/// The branches below one, with those that hold `favoured` ranks first.
pub fn children(tree: &StackTree, parent: usize, favoured: &RankSet) -> Vec<usize> {
    let mut children = tree.branches[parent].children.clone();
    let is_favoured = |c: usize| tree.branches[c].ranks.iter().any(|r| favoured.contains(r));
    children.sort_by_cached_key(|&child| !is_favoured(child));
    children
}
