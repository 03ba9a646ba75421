//! The HTML page. All but the map and the panel of one rank can be read without its scripts.

pub(super) mod layout;
pub(super) mod marks;
pub(super) mod ranks;
mod svg;
mod tree;

use std::io::{self, Write};

use analyzers::{Group, StackTree, Standing};
use base64::prelude::{BASE64_STANDARD, Engine};
use horrorshow::helper::doctype;
use horrorshow::{Raw, RenderOnce, Template, html, labels, owned_html};
use sha2::{Digest, Sha256};

use crate::formats::html::marks as words;
use crate::render::names::{agree, count, escape};
use crate::render::{self, Narrator, Options};
use crate::report::Report;
use crate::wording::diagram::Diagram;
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

pub fn write(report: &Report, &options: &Options, mut out: &mut dyn Write) -> io::Result<()> {
    let narrator = &Narrator::new(&report.snapshot, &report.diagnosis, options.full);
    let colours = &words::colours(&report.diagnosis.groups);
    let ranks = Ranks::new(report, narrator, options);
    // Within a script, only "<" can start something that ends it.
    let data = serde_json::to_string(&ranks)?.replace('<', r"\u003c");
    let verdict = words::verdict(report.verdict.kind);
    let about = &escape(&render::page::about(&report.snapshot.job));
    let launch = words::plain(|out| render::launch::processes(out, narrator.terms));
    let diagram = &Diagram::new(report, NODES);
    let sections = html! {
        section {
            h2: "Who waits for whom";
            : svg::figure(diagram, colours);
        }
        : panel(report);
        : map(&ranks);
        : groups(report, narrator, colours, options);
        : stacks(report, narrator, options);
        @ if !launch.is_empty() { section { h2: "Launch"; pre: &launch; } }
        : gaps(report, narrator, options);
        : job(report, options);
    };
    let page = html! {
        : doctype::HTML;
        html(lang="en") {
            head {
                meta(charset="utf-8");
                meta(http-equiv="Content-Security-Policy", content=policy());
                meta(name="viewport", content="width=device-width, initial-scale=1");
                title: format!("{verdict}: {about}");
                style: Raw(STYLE);
            }
            body(class=verdict.to_lowercase()) {
                : header(report, narrator, about);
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

fn header(report: &Report, narrator: &Narrator, about: &str) -> impl RenderOnce {
    owned_html! {
        header {
            p(class="about") {
                span(class="verdict"): words::verdict(report.verdict.kind);
                : " ";
                : about;
            }
            h1: words::capitalized(&narrator.summary());
            @ for (heading, cause) in words::causes(report, narrator) {
                div(class="cause") {
                    div { h2: heading; p: words::capitalized(&cause.explanation); }
                    div { h2: "What to do"; p: cause.fix; }
                }
            }
        }
    }
}

fn panel(report: &Report) -> impl RenderOnce {
    let example = report
        .diagnosis
        .groups
        .first()
        .and_then(|it| it.ranks.first());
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

fn groups(
    report: &Report,
    narrator: &Narrator,
    colours: &[String],
    options: Options,
) -> impl RenderOnce {
    let (all, limit) = (&report.diagnosis.groups, options.limit(GROUPS));
    let shown = all.iter().zip(colours).take(limit);
    owned_html! {
        section(id="groups") {
            h2: "What they are doing";
            @ for (each, colour) in shown {
                div(class=labels!("group", colour)): group(narrator, each);
            }
            : omitted(all.len(), limit, "more group");
        }
    }
}

fn group(narrator: &Narrator, group: &Group) -> impl RenderOnce {
    let (terms, is_culprit) = (narrator.terms, group.standing == Standing::Culprit);
    owned_html! {
        h3 {
            a(href?=words::link(&group.ranks)): terms.ranks(&group.ranks);
            : " ";
            code: narrator.activity(group);
            : " ";
            code(class="place"): words::site(terms, group);
            : " ";
            @ if is_culprit { span(class="badge"): agree(&group.ranks, "culprit", "culprits"); }
            @ if group.moving { span(class="note"): " moving"; }
        }
        @ for line in narrator.details(group) {
            p(class?=line.starts_with(' ').then_some("remark")): &line;
        }
    }
}

fn stacks<'a>(report: &'a Report, narrator: &'a Narrator<'a>, options: Options) -> impl RenderOnce {
    let (culprits, calls) = (&report.verdict.culprits, options.limit(CALLS));
    let part = render::narrowed(&report.snapshot, report.shown.as_ref());
    let [own, full] = [false, true].map(|libraries| {
        Tree::new(
            narrator.terms,
            StackTree::new(&part, libraries),
            culprits,
            calls,
        )
    });
    owned_html! {
        section(id="stacks") {
            h2: "Stacks";
            div(class="tools") {
                input(id="search", type="search", aria-label="Search the stacks",
                    placeholder="Search functions and files", hidden);
                label {
                    input(id="libraries", type="checkbox", checked?=options.full);
                    : " Library frames";
                }
                span(class="note", id="matches", role="status");
            }
            div(class="tree", id="own-tree"): own;
            div(class="tree", id="full-tree"): full;
        }
    }
}

fn gaps(report: &Report, narrator: &Narrator, options: Options) -> impl RenderOnce {
    let shown = report.gaps.iter().take(options.limit(GAPS));
    let shown = shown.map(move |gap| words::gap(narrator.terms, gap));
    owned_html! {
        @ if !report.gaps.is_empty() {
            section(id="gaps") {
                h2: "What could not be read";
                @ for (missing, why) in shown { p { strong: format!("{missing}: "); : why; } }
                : omitted(report.gaps.len(), options.limit(GAPS), "more gap");
            }
        }
    }
}

fn job(report: &Report, options: Options) -> impl RenderOnce {
    owned_html! {
        section(id="job") {
            h2: "The job";
            dl {
                @ for fact in crate::render::facts(&report.snapshot, &report.origin, options) {
                    dt: fact.name;
                    dd { @ for line in fact.all_lines() { div: line; } }
                }
            }
        }
    }
}

fn omitted(total: usize, limit: usize, what: &str) -> impl RenderOnce {
    owned_html! {
        @ if total > limit {
            p(class="note"): format!("… and {} (--full shows all)", count(total - limit, what));
        }
    }
}
