//! The page that `attach` prints: the answer, who waits for what, the cause, and the stacks.

use std::io::{self, Write};

use analyzers::{Group, StackTree, VerdictKind};
use anstyle::Style;
use itertools::Itertools;

use super::page::{self, ALARM, CALM, CAUTION, FAINT, LOCATION, STRONG};
use super::tree;
use crate::formats::subject::Options;
use crate::report::{Report, narrowed};
use crate::wording::{Names, Omitted, Paragraph, Section, Sentences};

const GROUPS: usize = 8;
/// Once the groups have taken this many lines, no further one starts.
const GROUP_LINES: usize = 22;
const CAUSES: usize = 3;
const TREE_LINES: usize = 12;
/// A longer cell pushes its own row along, rather than widening the column.
const COLUMN: usize = 26;

pub fn diagnosis(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let sentences = &Sentences::new(report, options.full);
    let style = match sentences.gravity() {
        VerdictKind::Deadlock => ALARM,
        VerdictKind::Stalled => CAUTION,
        VerdictKind::Progressing => CALM,
    };
    page::verdict(out, style, sentences)?;
    writeln!(out)?;
    if let Some(narrowing) = sentences.narrowing() {
        writeln!(out, "{FAINT}{narrowing}{FAINT:#}")?;
    }
    groups(out, sentences, style)?;
    for [explanation, fix] in sentences.causes().take(sentences.names.limit(CAUSES)) {
        writeln!(out)?;
        page::paragraph(out, STRONG, &explanation)?;
        page::paragraph(out, STRONG, &fix)?;
    }
    for (index, failure) in sentences.failed_tests().iter().enumerate() {
        if index == 0 {
            writeln!(out)?;
        }
        page::paragraph(out, STRONG, failure)?;
    }
    let mut tree_lines = TREE_LINES;
    if let Some(Section { heading, lines }) = sentences.parting() {
        // It tells the part of the tree that matters most.
        tree_lines = tree_lines.saturating_sub(lines.shown.len() + 2);
        writeln!(out, "\n{STRONG}{heading}:{STRONG:#}")?;
        for line in lines.shown {
            writeln!(out, "    {line}")?;
        }
        page::omitted(out, 4, lines.omitted)?;
    }
    last_calls(sentences, out)?;
    let snapshot = &*narrowed(&report.snapshot, report.shown.as_ref());
    let names = Names::new(snapshot, options.full);
    let stacks = StackTree::new(snapshot, options.full);
    if stacks.branches.len() > 1 {
        writeln!(out)?;
        tree::draw(out, names, &stacks, &report.diagnosis.culprits, tree_lines)?;
    }
    page::launch(out, names)?;
    page::footer(out, names, |_| true)
}

pub fn last_calls(sentences: &Sentences, out: &mut dyn Write) -> io::Result<()> {
    for (index, Section { heading, lines }) in sentences.last_calls().enumerate() {
        if sentences.names.full {
            let calls = lines.shown.join("\n    ");
            writeln!(out, "\n{FAINT}{heading}:{FAINT:#}\n    {calls}")?;
        } else {
            if index == 0 {
                writeln!(out)?;
            }
            let calls = Paragraph::new(heading, lines.shown.join(" → "));
            page::paragraph(out, FAINT, &calls)?;
        }
    }
    Ok(())
}

fn groups(out: &mut dyn Write, sentences: &Sentences, blame: Style) -> io::Result<()> {
    let (names, all) = (sentences.names, &sentences.diagnosis.groups);
    let mut lines = 0;
    let described = all.iter().take(names.limit(GROUPS)).map_while(|group| {
        let details = (lines < names.limit(GROUP_LINES)).then(|| sentences.details(group))?;
        lines += 1 + details.len();
        Some((group, sentences.heading(group), details))
    });
    let rows = described.collect_vec();
    let [ranks_width, call_width, function_width] = [0, 1, 2].map(|column| {
        let cells = (rows.iter()).map(|(_, it, _)| [&it.ranks, &it.activity, &it.function][column]);
        let lengths = cells.map(|cell| cell.chars().count());
        lengths.filter(|&it| it <= COLUMN).max().unwrap_or(0)
    });
    for (group, heading, details) in &rows {
        let style = heading.blame.map_or(STRONG, |_| blame);
        let (ranks, call, function) = (&heading.ranks, &heading.activity, &heading.function);
        let mut row = format!("{style}{ranks:ranks_width$}{style:#}  {call:call_width$}");
        row += &format!("  {function:function_width$}");
        if let Some(location) = &heading.location {
            row += &format!("  {LOCATION}{location}{LOCATION:#}");
        }
        let neighbours = rows.iter().take(GROUPS).map(|(other, ..)| *other);
        if let Some(caller) = telling_caller(group, neighbours).and_then(|p| names.landmark(p)) {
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
    page::omitted(out, 0, Omitted::more(all.len() - rows.len(), "group"))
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
