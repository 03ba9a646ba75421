//! The words that the pictures share. Like those of `render`, they hold no control characters.

use std::io::{self, Write};

use analyzers::{Cause, Group, Situation, Standing, VerdictKind};
use itertools::Itertools;
use snapshot::{Gap, GapKind, RankSet};

use crate::render::Narrator;
use crate::render::names::{Terms, escape};
use crate::render::plain::colourless;
use crate::report::Report;

/// How many colours the style sheet has for ranks that are not culprits.
const HUES: usize = 6;

pub fn verdict(kind: VerdictKind) -> &'static str {
    match kind {
        VerdictKind::Deadlock => "Deadlock",
        VerdictKind::Stalled => "Stalled",
        VerdictKind::Progressing => "Progressing",
    }
}

pub fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    let first = characters.next().map(|it| it.to_ascii_uppercase());
    first.into_iter().chain(characters).collect()
}

/// For each cause, its heading and its words.
pub fn causes(report: &Report, narrator: &Narrator) -> Vec<(&'static str, crate::report::Cause)> {
    let causes = report.diagnosis.causes.iter().enumerate();
    let describe = |(index, cause): (usize, &Cause)| {
        let heading = match cause {
            Cause::UnprovedCycle(_) => "Not proved",
            Cause::ExposedByStrict { .. } => "Strict mode",
            _ if index > 0 => "Also",
            _ => "Likely cause",
        };
        (heading, narrator.cause(cause))
    };
    causes.map(describe).collect()
}

/// `boundary at solver.c:14`
pub fn site(terms: Terms, group: &Group) -> Option<String> {
    let site = group.path.last()?;
    let function = site.function.as_deref().map(|name| terms.name(name));
    Some(
        function
            .into_iter()
            .chain(terms.location(site))
            .join(" at "),
    )
}

/// For each group, the class that colours it throughout the page.
pub fn colours(groups: &[Group]) -> Vec<String> {
    let mut hues = (0..HUES).cycle();
    let colour = |group: &Group| match (group.standing, &group.situation) {
        (Standing::Culprit, _) => "culprit".into(),
        (_, Situation::Unseen) => "unseen".into(),
        _ => format!("hue{}", hues.next().unwrap_or_default()),
    };
    groups.iter().map(colour).collect()
}

/// What is missing, and why with its remedy.
pub fn gap(terms: Terms, gap: &Gap) -> (String, String) {
    let mut missing = String::from(match gap.kind() {
        GapKind::Rank => "Everything",
        GapKind::Stack => "Stacks",
        GapKind::SourceLines => "Source lines",
        GapKind::MpiState => "MPI state",
        GapKind::Proof => "Proof",
    });
    if !gap.ranks.is_empty() {
        missing += &format!(" of {}", terms.ranks(&gap.ranks));
    }
    let remedy = gap.remedy().into_iter().map(|it| format!(" Remedy: {it}."));
    let why = format!("{}.{}", gap.reason(), remedy.format(""));
    (missing, escape(&why))
}

/// The address within the page that shows the lowest of these ranks.
pub fn link(ranks: &RankSet) -> Option<String> {
    ranks.first().map(|rank| format!("#rank={rank}"))
}

/// What a text renderer writes, without its colours or blank lines around it.
pub fn plain(render: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    colourless(render).trim_matches('\n').into()
}
