//! The page that `queues` prints: communicators, pending operations and unreceived messages.

use std::io::{self, Write};

use analyzers::Analysis;
use snapshot::{GapKind, RankSet, Snapshot};

use super::page::{self, STRONG};
use crate::formats::subject::Options;
use crate::report::narrowed;
use crate::wording::{Names, Section};

const LINES: usize = 24;

pub fn queues(snapshot: &Snapshot, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    queues_of(snapshot, &Analysis::of(snapshot), None, options, out)
}

/// The queues of some ranks, matched against those of all.
pub fn queues_of(
    whole: &Snapshot,
    analysis: &Analysis,
    ranks: Option<&RankSet>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let part = narrowed(whole, ranks);
    let names = Names::new(&part, options.full);
    let (world, limit) = (RankSet::world(whole.job.size), names.limit(LINES));
    let shown = ranks.unwrap_or(&world).intersection(&world);
    let traffic = analysis.queues(whole, &shown, limit);
    for (Section { heading, lines }, unread) in names.queues(&traffic, &shown, limit) {
        let is_empty = lines.shown.is_empty() && unread.is_none();
        let none = if is_empty { ": none" } else { "" };
        writeln!(out, "{STRONG}{heading}{STRONG:#}{none}")?;
        for line in lines.shown {
            writeln!(out, "  {line}")?;
        }
        page::omitted(out, 2, lines.omitted)?;
        if let Some(unread) = unread {
            writeln!(out, "  {unread}")?;
        }
    }
    let matters = |gap| matches!(gap, GapKind::Rank | GapKind::MpiState);
    page::footer(out, names, matters)
}
