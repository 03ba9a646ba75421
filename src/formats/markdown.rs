//! The report as Markdown, to paste into an issue.

use std::io::{self, Write};

use analyzers::Standing;
use itertools::Itertools;

use crate::formats::html::marks as words;
use crate::render::names::{agree, count};
use crate::render::plain::fence_for;
use crate::render::{self, Narrator, Options};
use crate::report::Report;

const GROUPS: usize = 12;
const GAPS: usize = 8;

pub fn write(report: &Report, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let (snapshot, groups) = (&report.snapshot, &report.diagnosis.groups);
    let narrator = Narrator::new(snapshot, &report.diagnosis, options.full);
    let (terms, verdict) = (narrator.terms, words::verdict(report.verdict.kind));
    writeln!(out, "**{verdict}:** {}\n", prose(&narrator.summary()))?;
    if let Some(ranks) = &report.shown {
        let only = terms.subject(ranks, "is", "are");
        writeln!(out, "Only {} shown.\n", prose(&only))?;
    }
    for group in groups.iter().take(options.limit(GROUPS)) {
        let ranks = prose(&terms.ranks(&group.ranks));
        let mark = match group.standing {
            Standing::Culprit => agree(&group.ranks, " (culprit)", " (culprits)"),
            _ if group.moving => " (moving)",
            _ => "",
        };
        let doing = [narrator.activity(group)].into_iter();
        let doing = doing.chain(words::site(terms, group)).join(" in ");
        writeln!(out, "- **{ranks}**{mark}: {}", prose(&doing))?;
        for detail in narrator.details(group) {
            let indent = if detail.starts_with(' ') { "  " } else { "" };
            writeln!(out, "  {indent}- {}", prose(&detail))?;
        }
    }
    omitted(out, groups.len(), options.limit(GROUPS), "more group")?;
    for (heading, cause) in words::causes(report, &narrator) {
        writeln!(out, "\n**{heading}:** {}", prose(&cause.explanation))?;
        writeln!(out, "\n**What to do:** {}", prose(&cause.fix))?;
    }
    if !report.gaps.is_empty() {
        writeln!(out, "\n**Not read:**\n")?;
    }
    for gap in report.gaps.iter().take(options.limit(GAPS)) {
        let (missing, why) = words::gap(terms, gap);
        writeln!(out, "- {}: {}", prose(&missing), prose(&why))?;
    }
    omitted(out, report.gaps.len(), options.limit(GAPS), "more gap")?;
    let facts = render::facts(snapshot, &report.origin, options);
    let mut facts = facts.into_iter().flat_map(|fact| {
        let names = [fact.name].into_iter().chain(std::iter::repeat(""));
        names
            .zip(fact.all_lines())
            .map(|(name, it)| format!("{name:11}{it}"))
    });
    let shown = report.shown.as_ref();
    let part = render::narrowed(snapshot, shown);
    let stacks = words::plain(|out| render::stacks(&part, &options, out));
    let queues = words::plain(|out| render::queues_of(snapshot, shown, &options, out));
    let calls = words::plain(|out| narrator.last_calls(shown, out));
    let sections = [
        ("Stacks", stacks),
        ("Queues", queues),
        ("Last calls", calls),
        ("Job", facts.join("\n")),
    ];
    for (heading, text) in sections.iter().filter(|(_, text)| !text.is_empty()) {
        let fence = fence_for(text, 3);
        writeln!(out, "\n<details><summary>{heading}</summary>\n")?;
        writeln!(out, "{fence}text\n{text}\n{fence}\n\n</details>")?;
    }
    Ok(())
}

fn omitted(out: &mut dyn Write, total: usize, limit: usize, what: &str) -> io::Result<()> {
    match total.saturating_sub(limit) {
        0 => Ok(()),
        more => writeln!(out, "- … and {}", count(more, what)),
    }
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
        let (fence, pad) = (
            fence_for(core, 1),
            if core.contains('`') { " " } else { "" },
        );
        format!("{before}{fence}{pad}{core}{pad}{fence}{after}")
    };
    text.split_whitespace().map(word).join(" ")
}
