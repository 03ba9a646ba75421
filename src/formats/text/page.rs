//! What the text outputs share: styles, paragraphs, gaps and the closing line.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use snapshot::{Gap, GapKind, Job};

use super::names::{Terms, count, escape, file_name};

pub const WIDTH: usize = 100;
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
pub const CALM: Style = AnsiColor::Green.on_default().bold();
pub const LOCATION: Style = AnsiColor::Cyan.on_default();

const GAPS: usize = 4;

/// Wraps `text` after a label, at spaces only, so that rank sets and paths stay whole.
pub fn paragraph(out: &mut dyn Write, style: Style, label: &str, text: &str) -> io::Result<()> {
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let labelled = format!("{style}{label}:{style:#} {text}");
    writeln!(out, "{}", textwrap::fill(&labelled, options))
}

pub fn omitted(out: &mut dyn Write, indent: &str, what: &str) -> io::Result<()> {
    writeln!(
        out,
        "{indent}{FAINT}… and {what} (--full shows all){FAINT:#}"
    )
}

/// Ends a page with the gaps that matter to it, and how the job was watched.
pub fn footer(out: &mut dyn Write, terms: Terms, matters: fn(GapKind) -> bool) -> io::Result<()> {
    let gaps = terms.snapshot.gaps.iter().filter(|gap| matters(gap.kind()));
    let gaps: Vec<&Gap> = gaps.sorted_by_key(|gap| gap.kind()).collect();
    let shown = if terms.full { gaps.len() } else { GAPS };
    writeln!(out)?;
    for gap in gaps.iter().take(shown) {
        let mut label = String::from(match gap.kind() {
            GapKind::Rank => "Nothing read",
            GapKind::Stack => "Incomplete stacks",
            GapKind::SourceLines => "No source lines",
            GapKind::MpiState => "Incomplete MPI state",
            GapKind::Proof => "No proof",
        });
        if !gap.ranks.is_empty() {
            label += &format!(" for {}", terms.ranks(&gap.ranks));
        }
        let remedy = gap
            .remedy()
            .into_iter()
            .map(|remedy| format!("Remedy: {remedy}."));
        let text = [format!("{}.", gap.reason())]
            .into_iter()
            .chain(remedy)
            .join(" ");
        paragraph(out, CAUTION, &label, &escape(&text))?;
    }
    if gaps.len() > shown {
        omitted(out, "", &count(gaps.len() - shown, "more gap"))?;
    }
    writeln!(
        out,
        "{FAINT}{}{FAINT:#}",
        escape(&about(&terms.snapshot.job))
    )
}

pub(crate) fn about(job: &Job) -> String {
    let mut text = count(job.size as usize, "rank");
    if let Some(program) = &job.program {
        text += &format!(" of {}", file_name(program));
    }
    if let Some(library) = &job.library {
        let mut words = [Some(&library.name), library.version.as_ref()]
            .into_iter()
            .flatten();
        text += &format!(" on {}", words.join(" "));
    }
    let seen = job.observation;
    let held = seen.held_us as f64 / 1e3;
    match seen.samples {
        0 => format!("{text}."),
        1 => format!("{text}; held for {held:.1} ms."),
        samples => format!(
            "{text}; watched for {:.1} s, held {samples} times for at most {held:.1} ms.",
            seen.watched_ms as f64 / 1e3
        ),
    }
}
