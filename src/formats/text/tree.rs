//! The merged stacks as a tree.

use std::io::{self, Write};

use analyzers::{Branch, StackTree, Step};
use snapshot::{GapKind, RankSet, Snapshot};

use super::Options;
use super::names::{Terms, count};
use super::page::{self, FAINT, LOCATION, STRONG, WIDTH};
use super::variables::Variables;

const LINES: usize = 200;
/// A run of calls without a fork keeps this many at each end.
const CHAIN_ENDS: usize = 4;

pub fn stacks(snapshot: &Snapshot, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let terms = Terms {
        snapshot,
        full: options.full,
    };
    let tree = StackTree::new(snapshot, options.full);
    draw(out, terms, &tree, &RankSet::new(), options.limit(LINES))?;
    if !options.full {
        let helpers = match tree.helpers_folded {
            0 => String::new(),
            helpers => format!(" and {}", count(helpers, "helper thread")),
        };
        writeln!(
            out,
            "{FAINT}--full also shows library frames{helpers}.{FAINT:#}"
        )?;
    }
    super::launch::processes(out, terms)?;
    page::footer(out, terms, |gap| gap <= GapKind::SourceLines)
}

/// Draws about `limit` lines, with the branches that hold `favoured` ranks first.
pub fn draw(
    out: &mut dyn Write,
    terms: Terms,
    tree: &StackTree,
    favoured: &RankSet,
    limit: usize,
) -> io::Result<()> {
    // The next to draw is the last.
    let children = |branch: usize| {
        let mut children = tree.branches[branch].children.clone();
        let is_favoured = |c: usize| tree.branches[c].ranks.iter().any(|r| favoured.contains(r));
        children.sort_by_cached_key(|&child| !is_favoured(child));
        children.into_iter().rev()
    };
    let mut pending: Vec<_> = children(0)
        .map(|top| (top, String::new(), ("", "")))
        .collect();
    let mut lines = 0;
    let mut variables = Variables::new(terms);
    while lines < limit
        && let Some((first, indent, (fork, stem))) = pending.pop()
    {
        let chain = chain_from(tree, first);
        let branch = &tree.branches[first];
        let mut label = format!("{STRONG}[{}]{STRONG:#}", terms.set(&branch.ranks));
        if branch.threads > branch.ranks.len() {
            label += &format!(" ({} threads)", branch.threads);
        } else if terms.is_hard_to_count(&branch.ranks) {
            label += &format!(" ({} ranks)", branch.ranks.len());
        }
        let mut words: Vec<_> = chain
            .iter()
            .map(|&b| (step(terms, &tree.branches[b].step), Some(b)))
            .collect();
        if !terms.full && words.len() > 2 * CHAIN_ENDS + 1 {
            let middle = CHAIN_ENDS..words.len() - CHAIN_ENDS;
            words.splice(
                middle.clone(),
                [(format!("({} calls)", middle.len()), None)],
            );
        }
        let below = format!("{indent}{stem}");
        let last = chain[chain.len() - 1];
        let bar = if tree.branches[last].children.is_empty() {
            ' '
        } else {
            '│'
        };
        let margin = format!("{below}{bar}     ");
        let width = textwrap::core::display_width;
        let mut line = format!("{indent}{fork}{label}");
        for (index, (word, branch)) in words.iter().enumerate() {
            line += &format!(" {}{word}", if index == 0 { "" } else { "→ " });
            let values = branch.map_or(Vec::new(), |it| {
                let Branch { frames, ranks, .. } = &tree.branches[it];
                variables.lines(frames, ranks, WIDTH.saturating_sub(width(&margin)))
            });
            let fits = |next: &(String, _)| width(&line) + width(&next.0) + 3 <= WIDTH;
            if terms.full || !values.is_empty() || !words.get(index + 1).is_some_and(fits) {
                writeln!(out, "{line}")?;
                lines += 1;
                let bar = if terms.snapshot.variables.is_empty() {
                    ' '
                } else {
                    bar
                };
                line = format!("{below}{bar}  ");
            }
            for value in values {
                writeln!(out, "{margin}{value}")?;
            }
        }
        let forks = std::iter::once(("└─ ", "   ")).chain(std::iter::repeat(("├─ ", "│  ")));
        let next = children(last).zip(forks);
        pending.extend(next.map(|(child, fork)| (child, below.clone(), fork)));
    }
    if !pending.is_empty() {
        page::omitted(out, "", &count(pending.len(), "more call path"))?;
    }
    if variables.left_out > 0 {
        let functions = count(variables.left_out, "more function");
        page::omitted(out, "", &format!("the variables of {functions}"))?;
    }
    Ok(())
}

/// A branch and those below it that all of its threads go through.
pub(crate) fn chain_from(tree: &StackTree, first: usize) -> Vec<usize> {
    let only_child = |&parent: &usize| match tree.branches[parent].children[..] {
        [child] if tree.branches[child].threads == tree.branches[parent].threads => Some(child),
        _ => None,
    };
    std::iter::successors(Some(first), only_child).collect()
}

fn step(terms: Terms, step: &Step) -> String {
    let from = step.from.as_ref().and_then(|place| terms.location(place));
    let from = from.map(|location| format!("{LOCATION}{location}{LOCATION:#}"));
    let into = step.into.as_deref().map(|function| terms.name(function));
    Vec::from_iter(from.into_iter().chain(into)).join(" ")
}
