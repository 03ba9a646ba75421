//! Text as it stands, inside another format: for results that have no diagnosis to draw.

use std::io::{self, Write};

pub fn colourless(render: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut text = Vec::new();
    render(&mut text).expect("memory takes any write");
    anstream::adapter::strip_str(&String::from_utf8_lossy(&text)).to_string()
}

pub fn html(text: &str, out: &mut dyn Write) -> io::Result<()> {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(
        out,
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>mpiwhy</title>\n\
         <pre>{text}</pre>\n</html>"
    )
}

pub fn markdown(text: &str, out: &mut dyn Write) -> io::Result<()> {
    let fence = fence_for(text, 3);
    writeln!(out, "{fence}text\n{}\n{fence}", text.trim_end())
}

/// A graph of one node.
pub fn dot(text: &str, out: &mut dyn Write) -> io::Result<()> {
    let label = text.replace('\\', r"\\").replace('"', "\\\"");
    let label = label.replace('&', "&amp;").replace('\n', r"\l");
    writeln!(
        out,
        "digraph mpiwhy {{\n  note [shape=note, label=\"{label}\"];\n}}"
    )
}

/// Backticks that nothing in `text` can close.
pub fn fence_for(text: &str, least: usize) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max();
    "`".repeat(least.max(longest.unwrap_or(0) + 1))
}
