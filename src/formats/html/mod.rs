//! The HTML page. All but the map and the panel of one rank can be read without its scripts.

pub(super) mod layout;
mod marks;
pub(super) mod ranks;
mod svg;
mod tree;

use std::io::{self, Write};

use analyzers::{Group, StackTree};
use base64::prelude::{BASE64_STANDARD, Engine};
use horrorshow::helper::doctype;
use horrorshow::{Raw, RenderOnce, Template, html, labels, owned_html};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::subject::{Options, Subject};
use super::text::page::{self, colourless};
use crate::report::{Report, narrowed};
use crate::wording::diagram::Diagram;
use crate::wording::grammar::capitalized;
use crate::wording::{self, List, Names, Omitted, Paragraph, Sentences};
use ranks::Ranks;
use tree::Tree;

const STYLE: &str = concat!(
    include_str!("assets/theme.css"),
    include_str!("assets/page.css"),
    include_str!("assets/graph.css"),
    include_str!("assets/map.css"),
    include_str!("assets/tree.css"),
    include_str!("assets/rank.css"),
);
const SCRIPT: &str = concat!(
    include_str!("assets/data.js"),
    include_str!("assets/rank.js"),
    include_str!("assets/map.js"),
    include_str!("assets/tree.js"),
    include_str!("assets/start.js"),
);

const NODES: usize = 30;
const GROUPS: usize = 50;
const GAPS: usize = 50;
const CALLS: usize = 3000;

pub(super) fn write(subject: Subject, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    match subject.one_job() {
        Ok(report) => job(report, options, out),
        Err(outcome) => plain_text(&wording::run::ending(outcome), out),
    }
}

/// A page for a result that has no diagnosis to draw.
pub fn plain_text(text: &str, out: &mut dyn Write) -> io::Result<()> {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(
        out,
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>mpiwhy</title>\n\
         <pre>{text}</pre>\n</html>"
    )
}

fn job(report: &Report, options: &Options, mut out: &mut dyn Write) -> io::Result<()> {
    let sentences = &Sentences::new(report, options.full);
    let (names, colours) = (sentences.names, &marks::colours(&report.diagnosis.groups));
    let ranks = Ranks::new(sentences)?;
    let data = ranks.to_script()?;
    let (verdict, about) = (&sentences.verdict(), &names.about());
    let launch = colourless(|out| page::launch(out, names));
    let launch = launch.trim_matches('\n');
    let diagram = &Diagram::new(report, NODES);
    let sections = html! {
        section {
            h2: "Who waits for whom";
            : svg::figure(diagram, colours);
        }
        : panel(report);
        : map(&ranks);
        : groups(sentences, colours);
        : stacks(report, names);
        @ if !launch.is_empty() { section { h2: "Launch"; pre: launch; } }
        : gaps(names);
        : facts(report, names);
    };
    let page = html! {
        : doctype::HTML;
        html(lang="en") {
            head {
                meta(charset="utf-8");
                meta(http-equiv="Content-Security-Policy", content=policy());
                meta(name="viewport", content="width=device-width, initial-scale=1");
                title: format!("{}: {about}", verdict.label);
                style: Raw(STYLE);
            }
            body(class=sentences.gravity().word()) {
                : header(sentences, verdict, about);
                main: sections;
                footer(class="note"): concat!("mpiwhy ", env!("CARGO_PKG_VERSION"));
                script(id="data", type="application/json"): Raw(data);
                script(type="module"): Raw(SCRIPT);
            }
        }
        : "\n";
    };
    page.write_to_io(&mut out)
        .map_err(|error| error.write.unwrap_or_else(|| io::ErrorKind::Other.into()))
}

/// Nothing may load, and only our own style and script may apply.
fn policy() -> String {
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let (style, script) = (hash(STYLE), hash(SCRIPT));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

fn header(sentences: &Sentences, verdict: &Paragraph, about: &str) -> impl RenderOnce {
    owned_html! {
        header {
            p(class="about") {
                span(class="verdict"): &verdict.label;
                : " ";
                : about;
            }
            h1: capitalized(&verdict.text);
            @ for [explanation, fix] in sentences.causes() {
                div(class="cause") {
                    div { h2: explanation.label; p: capitalized(&explanation.text); }
                    div { h2: fix.label; p: fix.text; }
                }
            }
            @ for failure in sentences.failed_tests() {
                div(class="cause") { div { h2: failure.label; p: capitalized(&failure.text); } }
            }
            @ if let Some(parting) = sentences.parting() {
                div(class="cause parting") {
                    div { h2: parting.heading; pre: parting.lines.into_lines().join("\n"); }
                }
            }
        }
    }
}

fn panel(report: &Report) -> impl RenderOnce {
    let first_group = report.diagnosis.groups.first();
    let example = first_group.and_then(|it| it.ranks.first());
    let first = example.map_or(0, |rank| rank.0);
    let last = report.snapshot.job.size.saturating_sub(1);
    owned_html! {
        aside(id="panel", aria-label="One rank", hidden) {
            label(class="chooser") {
                : "Rank ";
                input(id="chosen", type="number", min="0", max=last, value=first);
            }
            div(id="sheet", aria-live="polite");
        }
    }
}

fn map(ranks: &Ranks) -> impl RenderOnce {
    owned_html! {
        section {
            h2: "Ranks by host";
            noscript {
                p(class="note"): "The map, and each rank's queues and source, need JavaScript.";
            }
            div(id="map", role="listbox", aria-label="Ranks by host", tabindex="0", hidden);
            ul(id="legend");
            @ if let Some(omission) = ranks.omission() { p(class="note"): omission; }
        }
    }
}

fn groups(sentences: &Sentences, colours: &[String]) -> impl RenderOnce {
    let all = sentences.diagnosis.groups.iter().zip(colours);
    let groups = List::new(all, sentences.names.limit(GROUPS), "group");
    owned_html! {
        section(id="groups") {
            h2: "What they are doing";
            @ for (each, colour) in groups.shown {
                div(class=labels!("group", colour)): group(sentences, each);
            }
            : omitted(groups.omitted);
        }
    }
}

fn group(sentences: &Sentences, group: &Group) -> impl RenderOnce {
    let heading = sentences.heading(group);
    owned_html! {
        h3 {
            a(href?=marks::link(&group.ranks)): heading.ranks;
            : " ";
            code: heading.activity;
            : " ";
            code(class="place"): heading.site;
            : " ";
            @ if let Some(blame) = heading.blame { span(class="badge"): blame; }
            @ if group.moving { span(class="note"): " moving"; }
        }
        @ for line in sentences.details(group) {
            p(class?=(line.depth > 0).then_some("remark")): line.to_string();
        }
    }
}

fn stacks<'a>(report: &'a Report, names: Names<'a>) -> impl RenderOnce {
    let part = narrowed(&report.snapshot, report.shown.as_ref());
    let [own, full] = [false, true].map(|libraries| Tree {
        names,
        tree: StackTree::new(&part, libraries),
        culprits: &report.diagnosis.culprits,
        budget: names.limit(CALLS),
    });
    owned_html! {
        section(id="stacks") {
            h2: "Stacks";
            div(class="tools") {
                input(id="search", type="search", aria-label="Search the stacks",
                    placeholder="Search functions and files", hidden);
                label {
                    input(id="libraries", type="checkbox", checked?=names.full);
                    : " Library frames";
                }
                span(class="note", id="matches", role="status");
            }
            div(class="tree", id="own-tree"): own;
            div(class="tree", id="full-tree"): full;
        }
    }
}

fn gaps(names: Names) -> impl RenderOnce {
    let gaps = names.gaps(names.snapshot.gaps.iter(), GAPS);
    owned_html! {
        @ if !gaps.shown.is_empty() {
            section(id="gaps") {
                h2: "What could not be read";
                @ for gap in gaps.shown { p { strong: format!("{}: ", gap.label); : gap.text; } }
                : omitted(gaps.omitted);
            }
        }
    }
}

fn facts(report: &Report, names: Names) -> impl RenderOnce {
    owned_html! {
        section(id="job") {
            h2: "The job";
            dl {
                @ for fact in names.facts(&report.origin, true) {
                    dt: fact.heading;
                    dd { @ for line in fact.lines.into_lines() { div: line; } }
                }
            }
        }
    }
}

fn omitted(what: Option<Omitted>) -> impl RenderOnce {
    owned_html! { @ if let Some(what) = what { p(class="note"): what.with_hint(); } }
}
