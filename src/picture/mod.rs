//! A report as a page, a graph or Markdown. `docs/pictures.md` describes each.

mod diagram;
mod dot;
mod layout;
mod markdown;
mod page;
mod ranks;
mod svg;
#[cfg(test)]
mod tests;
mod tree;
mod words;

use std::io::{self, Write};

use snapshot::Snapshot;

use crate::render::Options;
use crate::report::Report;

/// One self-contained page.
pub fn html(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    page::write(report, *options, out)
}

/// Text to paste into an issue.
pub fn markdown(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    markdown::write(report, *options, out)
}

/// The wait-for graph, for Graphviz.
pub fn graph_dot(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    dot::graph(report, *options, out)
}

/// The merged stacks, in the form that STAT's viewer reads.
pub fn tree_dot(snapshot: &Snapshot, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    dot::tree(snapshot, *options, out)
}
