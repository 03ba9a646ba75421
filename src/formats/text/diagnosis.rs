//! The page that `attach` prints: the answer, who waits for what, the cause, and the stacks.

use std::io::{self, Write};

use analyzers::{Cause, Group, StackTree, Standing, VerdictKind};
use anstyle::Style;
use itertools::Itertools;

use super::names::{Terms, count};
use super::page::{self, ALARM, CALM, CAUTION, FAINT, LOCATION, STRONG};
use super::{Narrator, Options, narrowed, tree};
use crate::report::Report;

const GROUPS: usize = 8;
/// Once the groups have taken this many lines, no further one starts.
const GROUP_LINES: usize = 22;
const CAUSES: usize = 3;
const TREE_LINES: usize = 12;
/// A longer cell pushes its own row along, rather than widening the column.
const COLUMN: usize = 26;

pub fn diagnosis(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let diagnosis = &report.diagnosis;
    let narrator = Narrator::new(&report.snapshot, diagnosis, options.full);
    let (style, verdict) = match diagnosis.kind {
        VerdictKind::Deadlock => (ALARM, "DEADLOCK"),
        VerdictKind::Stalled => (CAUTION, "STALLED"),
        VerdictKind::Progressing => (CALM, "PROGRESSING"),
    };
    page::paragraph(out, style, verdict, &narrator.summary())?;
    writeln!(out)?;
    if let Some(ranks) = &report.shown {
        let only = narrator.terms.subject(ranks, "is", "are");
        writeln!(out, "{FAINT}Only {only} shown.{FAINT:#}")?;
    }
    groups(out, &narrator, *options, style)?;
    for (index, cause) in diagnosis
        .causes
        .iter()
        .take(options.limit(CAUSES))
        .enumerate()
    {
        let (heading, advice) = match cause {
            Cause::UnprovedCycle(_) => ("Not proved", "Next"),
            Cause::ExposedByStrict { .. } => ("Strict mode", "Usual fix"),
            _ if index > 0 => ("Also", "Usual fix"),
            Cause::OutsideMpi(_)
            | Cause::InCallback(..)
            | Cause::Polling(_)
            | Cause::Ended(_)
            | Cause::Stopped(_)
            | Cause::Unseen(_)
            | Cause::Launch { .. }
            | Cause::Unreadable(_)
            | Cause::UnfinishedTransfer { .. }
            | Cause::UnfinishedCollective(_) => ("Likely cause", "Next"),
            _ => ("Likely cause", "Usual fix"),
        };
        let words = narrator.cause(cause);
        writeln!(out)?;
        page::paragraph(out, STRONG, heading, &words.explanation)?;
        page::paragraph(out, STRONG, advice, &words.fix)?;
    }
    narrator.last_calls(report.shown.as_ref(), out)?;
    let snapshot = &*narrowed(&report.snapshot, report.shown.as_ref());
    let terms = Terms {
        snapshot,
        ..narrator.terms
    };
    let stacks = StackTree::new(snapshot, options.full);
    if stacks.branches.len() > 1 {
        writeln!(out)?;
        let limit = options.limit(TREE_LINES);
        tree::draw(out, terms, &stacks, &diagnosis.culprits, limit)?;
    }
    super::launch::processes(out, terms)?;
    page::footer(out, terms, |_| true)
}

fn groups(
    out: &mut dyn Write,
    narrator: &Narrator,
    options: Options,
    blame: Style,
) -> io::Result<()> {
    let (terms, all) = (narrator.terms, &narrator.diagnosis.groups);
    let mut lines = 0;
    let described = all.iter().take(options.limit(GROUPS)).map_while(|group| {
        let details = (lines < options.limit(GROUP_LINES)).then(|| narrator.details(group))?;
        lines += 1 + details.len();
        let function = group.path.last().and_then(|site| site.function.as_deref());
        let cells = [
            terms.ranks(&group.ranks),
            narrator.activity(group),
            terms.name(function.unwrap_or_default()),
        ];
        Some((group, cells, details))
    });
    let rows = described.collect_vec();
    let widths: [usize; 3] = std::array::from_fn(|column| {
        let lengths = rows
            .iter()
            .map(|(_, cells, _)| cells[column].chars().count());
        lengths
            .filter(|&length| length <= COLUMN)
            .max()
            .unwrap_or(0)
    });
    let [ranks_width, call_width, function_width] = widths;
    for (group, [ranks, call, function], details) in &rows {
        let style = if group.standing == Standing::Culprit {
            blame
        } else {
            STRONG
        };
        let mut row = format!("{style}{ranks:ranks_width$}{style:#}  {call:call_width$}");
        row += &format!("  {function:function_width$}");
        if let Some(location) = group.path.last().and_then(|site| terms.location(site)) {
            row += &format!("  {LOCATION}{location}{LOCATION:#}");
        }
        let neighbours = rows.iter().take(GROUPS).map(|(other, ..)| *other);
        if let Some(caller) = telling_caller(group, neighbours).and_then(|p| terms.landmark(p)) {
            row += &format!("  via {LOCATION}{caller}{LOCATION:#}");
        }
        if group.moving {
            row += &format!("  {FAINT}(moving){FAINT:#}");
        }
        writeln!(out, "{}", row.trim_end())?;
        for detail in details {
            writeln!(out, "    {detail}")?;
        }
    }
    if all.len() > rows.len() {
        page::omitted(out, "", &count(all.len() - rows.len(), "more group"))?;
    }
    Ok(())
}

/// The innermost caller that tells a group from another at the same call site.
fn telling_caller<'a>(
    group: &'a Group,
    others: impl Iterator<Item = &'a Group>,
) -> Option<&'a analyzers::Place> {
    let mut twins = others.filter(|other| other.path.last() == group.path.last());
    twins.find_map(|twin| {
        let mut pairs = group.path.iter().rev().zip(twin.path.iter().rev());
        pairs.find(|(own, other)| own != other).map(|(own, _)| own)
    })
}
