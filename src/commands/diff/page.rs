//! The page that `diff` prints.

use std::io::{self, Write};

use itertools::Itertools;
use snapshot::Snapshot;

use crate::commands::diff::Difference;
use crate::formats::text::Options;
use crate::formats::text::names::{Terms, count, escape};
use crate::formats::text::page::{self, CALM, CAUTION, FAINT, STRONG};
use crate::saved::movement::{Aspect, Change, Movement};

const CHANGES_OF_A_KIND: usize = 5;
const TEXT_LENGTH: usize = 80;

pub(crate) fn difference(
    difference: &Difference,
    snapshot: &Snapshot,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let terms = Terms {
        snapshot,
        full: options.full,
    };
    let Movement {
        moved,
        unchanged,
        unread,
        changes,
    } = &difference.movement;
    let clauses = [
        (moved, "moved", "moved"),
        (unchanged, "shows no movement", "show no movement"),
        (
            unread,
            "was not read both times",
            "were not read both times",
        ),
    ];
    let clauses = clauses.into_iter().filter(|(ranks, ..)| !ranks.is_empty());
    let mut answer = clauses
        .map(|(ranks, one, many)| terms.subject(ranks, one, many))
        .join("; ");
    if answer.is_empty() {
        answer = "neither report has a rank".into();
    }
    answer += &match difference.elapsed_ms.map(|it| it as f64 / 1e3) {
        Some(seconds @ 0.0..) => format!(". The reports are {seconds:.1} s apart."),
        Some(seconds) => format!(". The second report is the earlier, by {:.1} s.", -seconds),
        None => ".".into(),
    };
    match moved.is_empty() {
        true => page::paragraph(out, CAUTION, "NO MOVEMENT SEEN", &answer)?,
        false => page::paragraph(out, CALM, "MOVED", &answer)?,
    }
    writeln!(out)?;
    for (label, verdict) in [("Before", difference.before), ("After", difference.after)] {
        let words = verdict.map(|it| format!("{}; {}", it.kind.word(), it.summary));
        page::paragraph(
            out,
            STRONG,
            label,
            words.as_deref().unwrap_or("one sample, no verdict."),
        )?;
    }
    if !changes.is_empty() {
        writeln!(out)?;
    }
    for alike in changes.chunk_by(|a, b| a.kind == b.kind) {
        let shown = options.limit(CHANGES_OF_A_KIND);
        for change in alike.iter().take(shown) {
            let ranks = terms.ranks(&change.ranks);
            writeln!(
                out,
                "{STRONG}{ranks}{STRONG:#}  {}",
                describe(change, options.full)
            )?;
        }
        if alike.len() > shown {
            page::omitted(out, "", &count(alike.len() - shown, "more such change"))?;
        }
    }
    let is_proof = |it: &Change| matches!(it.kind, Aspect::Counts | Aspect::Watched);
    let caveats = [
        (!unchanged.is_empty()).then_some(
            "Equal stacks do not prove that a rank stood still: a loop passes the same line again.",
        ),
        (!moved.is_empty() && !changes.iter().any(is_proof))
            .then_some("Movement need not be progress: a rank that polls or spins moves too."),
    ];
    let caveats = caveats.into_iter().flatten().join("\n");
    if !caveats.is_empty() {
        writeln!(out, "\n{FAINT}{caveats}{FAINT:#}")?;
    }
    Ok(())
}

fn describe(change: &Change, full: bool) -> String {
    let label = match change.kind {
        Aspect::Condition => "process",
        Aspect::Call => "call",
        Aspect::Stack => "stack",
        Aspect::Counts => "counts",
        Aspect::Requests => "requests",
        Aspect::Variable => "variable",
        Aspect::Watched => return "seen to move while the later report was taken".into(),
    };
    // The end of a stack says most.
    let [before, after] = [&change.before, &change.after].map(|text| {
        match text.char_indices().nth_back(TEXT_LENGTH) {
            Some((start, _)) if !full => format!("…{}", escape(&text[start..])),
            _ => escape(text),
        }
    });
    format!("{label}: {before} → {after}")
}
