//! The report as Markdown, to paste into an issue.

use std::io::{self, Write};

use itertools::Itertools;

use super::subject::{Options, Subject};
use super::text::{self, page::colourless};
use crate::report::{Report, narrowed};
use crate::wording::{self, List, Paragraph, Section, Sentences};

const GROUPS: usize = 12;
const GAPS: usize = 8;

pub(super) fn write(subject: Subject, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let outcome = match subject {
        Subject::Job(report) => return job(report, options, out),
        Subject::Run(outcome) => outcome,
    };
    for each in outcome.findings.iter().filter(|it| !outcome.is_past(it)) {
        job(&each.report, options, out)?;
        writeln!(out)?;
    }
    write!(
        out,
        "{}",
        code_block(wording::run::ending(outcome).trim_end())
    )
}

fn job(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let sentences = &Sentences::new(report, options.full);
    writeln!(out, "{}\n", paragraph(&sentences.verdict()))?;
    if let Some(narrowing) = sentences.narrowing() {
        writeln!(out, "{}\n", prose(&narrowing))?;
    }
    groups(sentences, out)?;
    for words in sentences.causes().flatten().chain(sentences.failed_tests()) {
        writeln!(out, "\n{}", paragraph(&words))?;
    }
    if let Some(Section { heading, lines }) = sentences.parting() {
        let lines = code_block(&lines.into_lines().join("\n"));
        write!(out, "\n{}:\n\n{lines}", prose(&heading))?;
    }
    let gaps = sentences.names.gaps(report.snapshot.gaps.iter(), GAPS);
    if !gaps.shown.is_empty() {
        writeln!(out, "\n**Not read:**\n")?;
    }
    for gap in gaps.shown {
        writeln!(out, "- {}: {}", prose(&gap.label), prose(&gap.text))?;
    }
    (gaps.omitted.iter()).try_for_each(|it| writeln!(out, "- {it}"))?;
    let (whole, shown) = (&report.snapshot, report.shown.as_ref());
    let stacks = colourless(|out| text::stacks(&narrowed(whole, shown), options, out));
    let analysis = &report.diagnosis.analysis;
    let queues = colourless(|out| text::queues_of(whole, analysis, shown, options, out));
    let facts = sentences.names.facts(&report.origin, true).into_iter();
    let mut facts = facts.flat_map(|Section { mut heading, lines }| {
        (lines.into_lines()).map(move |it| format!("{:11}{it}", std::mem::take(&mut heading)))
    });
    let sections = [
        ("Stacks", stacks),
        ("Queues", queues),
        (
            "Last calls",
            colourless(|out| text::last_calls(sentences, out)),
        ),
        ("Job", facts.join("\n")),
    ];
    for (heading, text) in sections.iter().filter(|(_, text)| !text.is_empty()) {
        writeln!(out, "\n<details><summary>{heading}</summary>\n")?;
        writeln!(out, "{}\n</details>", code_block(text.trim_matches('\n')))?;
    }
    Ok(())
}

fn groups(sentences: &Sentences, out: &mut dyn Write) -> io::Result<()> {
    let groups = sentences.diagnosis.groups.iter();
    let groups = List::new(groups, sentences.names.limit(GROUPS), "group");
    for group in groups.shown {
        let heading = sentences.heading(group);
        let mark = heading.blame.or(group.moving.then_some("moving"));
        let mark = mark.map_or(String::new(), |it| format!(" ({it})"));
        let doing = [heading.activity].iter().chain(&heading.site).join(" in ");
        writeln!(
            out,
            "- **{}**{mark}: {}",
            prose(&heading.ranks),
            prose(&doing)
        )?;
        for line in sentences.details(group) {
            writeln!(out, "  {}- {}", "  ".repeat(line.depth), prose(&line.text))?;
        }
    }
    (groups.omitted.iter()).try_for_each(|it| writeln!(out, "- {it}"))
}

fn paragraph(words: &Paragraph) -> String {
    format!("**{}:** {}", words.label, prose(&words.text))
}

pub fn code_block(text: &str) -> String {
    let fence = fence_for(text, 3);
    format!("{fence}text\n{text}\n{fence}\n")
}

/// Backticks that nothing in `text` can close.
pub(super) fn fence_for(text: &str, least: usize) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max();
    "`".repeat(least.max(longest.unwrap_or(0) + 1))
}

/// Sets as code every word that is more than letters and digits. Backslashes would stop markup,
/// but not a forge from turning `#3` into a link or `@name` into a mention.
pub(super) fn prose(text: &str) -> String {
    let word = |word: &str| {
        let rest = word.trim_start_matches(['(', '"']);
        let core = rest.trim_end_matches(['.', ',', ';', ':', ')', '"']);
        let is_harmless = |it: char| it.is_alphanumeric() || "-,'…".contains(it);
        if core.chars().all(is_harmless) {
            return word.to_owned();
        }
        let (before, after) = (&word[..word.len() - rest.len()], &rest[core.len()..]);
        let command = core.strip_prefix('`').and_then(|it| it.strip_suffix('`'));
        let core = command
            .filter(|it| it.contains(' ') && !it.contains('`'))
            .unwrap_or(core);
        let fence = fence_for(core, 1);
        let pad = if core.contains('`') { " " } else { "" };
        format!("{before}{fence}{pad}{core}{pad}{fence}{after}")
    };
    // A command that a sentence quotes is one word.
    let mut rest = text.trim_start();
    let words = std::iter::from_fn(|| {
        let quoted = rest
            .strip_prefix('`')
            .and_then(|it| Some(it.find('`')? + 2));
        let from = quoted.unwrap_or(0);
        let end = rest[from..]
            .find(char::is_whitespace)
            .map_or(rest.len(), |it| from + it);
        let (first, after) = rest.split_at(end);
        rest = after.trim_start();
        (!first.is_empty()).then(|| word(first))
    });
    words.collect_vec().join(" ")
}
