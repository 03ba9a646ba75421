//! What the text outputs share: styles, paragraphs, gaps and the closing line.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use snapshot::GapKind;

use crate::wording::{Names, Omitted, Paragraph, Sentences};

pub const WIDTH: usize = 100;
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
pub const CALM: Style = AnsiColor::Green.on_default().bold();
pub const LOCATION: Style = AnsiColor::Cyan.on_default();

const GAPS: usize = 4;

/// Wraps at spaces only, so that rank sets and paths stay whole.
pub fn paragraph(out: &mut dyn Write, style: Style, words: &Paragraph) -> io::Result<()> {
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let labelled = format!("{style}{}:{style:#} {}", words.label, words.text);
    writeln!(out, "{}", textwrap::fill(&labelled, options))
}

pub fn verdict(out: &mut dyn Write, style: Style, sentences: &Sentences) -> io::Result<()> {
    let mut verdict = sentences.verdict();
    verdict.label.make_ascii_uppercase();
    paragraph(out, style, &verdict)
}

pub fn omitted(out: &mut dyn Write, indent: usize, what: Option<Omitted>) -> io::Result<()> {
    let Some(what) = what else { return Ok(()) };
    writeln!(out, "{:indent$}{FAINT}{}{FAINT:#}", "", what.with_hint())
}

pub fn launch(out: &mut dyn Write, names: Names) -> io::Result<()> {
    let Some(processes) = names.launch_processes() else {
        return Ok(());
    };
    writeln!(out)?;
    for process in &processes.shown {
        paragraph(out, STRONG, process)?;
    }
    omitted(out, 0, processes.omitted)
}

/// Ends a page with the gaps that matter to it, and how the job was watched.
pub fn footer(out: &mut dyn Write, names: Names, matters: fn(GapKind) -> bool) -> io::Result<()> {
    let gaps = names.snapshot.gaps.iter().filter(|gap| matters(gap.kind()));
    let gaps = names.gaps(gaps.sorted_by_key(|gap| gap.kind()), GAPS);
    writeln!(out)?;
    for process in names.processes().into_lines() {
        writeln!(out, "{process}")?;
    }
    for gap in &gaps.shown {
        paragraph(out, CAUTION, gap)?;
    }
    omitted(out, 0, gaps.omitted)?;
    writeln!(out, "{FAINT}{}{FAINT:#}", names.about())
}

/// What `render` writes, for another format to hold.
pub fn colourless(render: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut text = Vec::new();
    render(&mut text).expect("memory takes any write");
    anstream::adapter::strip_str(&String::from_utf8_lossy(&text)).to_string()
}
