//! The wait-for graph and the stack tree for Graphviz.

use std::collections::HashMap;
use std::io::{self, Write};

use analyzers::StackTree;
use itertools::Itertools;
use snapshot::{RankSet, Snapshot};

use super::subject::{Options, Subject};
use crate::escape::escape;
use crate::report::Report;
use crate::wording::diagram::Diagram;
use crate::wording::{self, Names, Sentences};

/// Graphviz takes minutes over many more.
const NODES: usize = 200;
/// Frames with the same ranks share a colour, as they do in STAT's own files.
const FILLS: [&str; 6] = [
    "#CFE2FF", "#FFE0B2", "#CDEFD8", "#E6D5F7", "#FFF3B0", "#FAD0DA",
];

pub(super) fn write(subject: Subject, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    match subject.one_job() {
        Ok(report) => graph(report, options, out),
        Err(outcome) => {
            let text = literal(&wording::run::ending(outcome)).replace('\n', r"\l");
            let note = format!("note [shape=note, label=\"{text}\"]");
            writeln!(out, "digraph mpiwhy {{\n  {note};\n}}")
        }
    }
}

fn graph(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let diagram = Diagram::new(report, if options.full { usize::MAX } else { NODES });
    let verdict = Sentences::new(report, false).verdict();
    let heading = format!("{}: {}", verdict.label, verdict.text);
    let heading = textwrap::wrap(&heading, 80);
    let heading = (heading.iter().map(|line| &**line)).chain(diagram.omission.as_deref());
    writeln!(out, "digraph waits {{")?;
    writeln!(
        out,
        "\tgraph [label={}, labelloc=t, rankdir=BT, fontname=Helvetica];",
        quoted(heading)
    )?;
    writeln!(out, "\tnode [shape=box, fontname=Helvetica];")?;
    writeln!(out, "\tedge [fontname=Helvetica, fontsize=11];")?;
    for (id, node) in diagram.nodes.iter().enumerate() {
        let (mark, look) = match node.example {
            _ if node.is_culprit => (
                " (culprit)",
                r##", style=filled, fillcolor="#FDE3E1", color="#C62828", penwidth=2"##,
            ),
            Some(_) => ("", ""),
            None => ("", ", style=rounded"),
        };
        let title = format!("{}{mark}", node.title);
        let lines = [&title].into_iter().chain(&node.lines);
        let label = quoted(lines.map(String::as_str));
        writeln!(out, "\t{id} [label={label}{look}];")?;
    }
    for edge in &diagram.edges {
        let (from, to, label) = (edge.from, edge.to, quoted([edge.label.as_str()]));
        let style = if edge.is_proved { "solid" } else { "dashed" };
        let is_hollow = edge.is_alternative;
        let head = if is_hollow { "empty" } else { "normal" };
        let look = format!("style={style}, arrowhead={head}");
        writeln!(out, "\t{from} -> {to} [label={label}, {look}];")?;
    }
    writeln!(out, "}}")
}

/// STAT's viewer reads by lines and columns: a node is a line on which `fillcolor` follows the
/// label, and an edge is four words that end in its ranks.
pub fn tree(snapshot: &Snapshot, &options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let frames = frames(snapshot, options);
    writeln!(out, "digraph G {{")?;
    writeln!(out, "\tnode [shape=box,style=filled,height=0.2];")?;
    let mut classes = HashMap::new();
    for (id, frame) in frames.iter().enumerate() {
        let next = classes.len();
        let fill = FILLS[*classes.entry(&frame.ranks).or_insert(next) % FILLS.len()];
        let label = quoted([frame.label.as_str()]);
        writeln!(
            out,
            "\t{id} [pos=\"0,0\", label={label}, fillcolor=\"{fill}\",fontcolor=\"#000000\"];"
        )?;
    }
    for (id, frame) in frames.iter().enumerate().skip(1) {
        let (caller, ranks) = (frame.caller, &frame.ranks);
        writeln!(out, "\t{caller} -> {id} [label=\"[{ranks}]\"]")?;
    }
    writeln!(out, "}}")
}

struct Frame {
    caller: usize,
    label: String,
    ranks: RankSet,
}

/// A node for each function and line, where our own tree has one for each call.
fn frames(snapshot: &Snapshot, options: Options) -> Vec<Frame> {
    let tree = StackTree::new(snapshot, options.full);
    let names = Names::new(snapshot, true);
    let mut frames = vec![Frame {
        caller: 0,
        label: "/".into(),
        ranks: RankSet::new(),
    }];
    let mut known = HashMap::new();
    let mut add = |caller: usize, label: String, ranks: &RankSet| {
        let id = *known.entry((caller, label.clone())).or_insert(frames.len());
        if id == frames.len() {
            let ranks = RankSet::new();
            frames.push(Frame {
                caller,
                label,
                ranks,
            });
        }
        frames[id].ranks.insert_all(ranks);
        id
    };
    let tops = tree.branches[0].children.iter().rev();
    let mut pending = tops.map(|&top| (top, 0)).collect_vec();
    while let Some((index, caller)) = pending.pop() {
        let branch = &tree.branches[index];
        let Some(function) = branch.step.into.as_deref().map(|name| names.name(name)) else {
            continue;
        };
        let children = || branch.children.iter().map(|&it| (it, &tree.branches[it]));
        if children().map(|(_, it)| it.threads).sum::<usize>() < branch.threads {
            let onward: RankSet = children().flat_map(|(_, it)| it.ranks.iter()).collect();
            let ending = branch.ranks.difference(&onward);
            if !ending.is_empty() {
                add(caller, function.clone(), &ending);
            }
        }
        let below = children().map(|(index, child)| {
            let place = child.step.from.as_ref();
            let label = match place.and_then(|it| it.file.as_deref().zip(it.line)) {
                Some((file, line)) => format!("{function}@{}:{line}", escape(file)),
                None => function.clone(),
            };
            (index, add(caller, label, &child.ranks))
        });
        pending.extend(below.collect_vec().into_iter().rev());
    }
    frames
}

fn quoted<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    format!("\"{}\"", lines.into_iter().map(literal).join(r"\n"))
}

/// Graphviz expands both backslash sequences and HTML's entities in a label.
fn literal(text: &str) -> String {
    let text = text.replace('&', "&amp;");
    text.replace('\\', r"\\").replace('"', "\\\"")
}
