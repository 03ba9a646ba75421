//! The shapes that words come in. A format decides how each one looks.

use std::fmt;

use super::grammar::count;

/// `Likely cause`, and the sentences that follow it.
pub struct Paragraph {
    pub label: String,
    pub text: String,
}

/// A line of a list. One that is deeper than the line before adds to it.
pub struct Line {
    pub depth: usize,
    pub text: String,
}

/// The start of a list that may be long.
pub struct List<T = String> {
    pub shown: Vec<T>,
    pub omitted: Option<Omitted>,
}

/// What was left out to keep a page short: `3 more groups`.
pub struct Omitted(pub String);

pub struct Section {
    pub heading: String,
    pub lines: List,
}

impl Paragraph {
    pub fn new(label: impl Into<String>, text: impl Into<String>) -> Self {
        let (label, text) = (label.into(), text.into());
        Self { label, text }
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self { depth: 0, text }
    }
}

/// Indented by its depth.
impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", "  ".repeat(self.depth), self.text)
    }
}

impl<T> List<T> {
    /// Takes only `limit` items, so the others cost nothing to word. `noun` may be empty.
    pub fn new(items: impl ExactSizeIterator<Item = T>, limit: usize, noun: &str) -> Self {
        Self {
            omitted: Omitted::more(items.len().saturating_sub(limit), noun),
            shown: items.take(limit).collect(),
        }
    }
}

impl List {
    /// The lines, and a last one for those that are omitted.
    pub fn into_lines(self) -> impl Iterator<Item = String> {
        (self.shown.into_iter()).chain(self.omitted.map(|it| it.to_string()))
    }
}

impl Omitted {
    pub fn more(number: usize, noun: &str) -> Option<Self> {
        match (number, noun) {
            (0, _) => None,
            (_, "") => Some(Self(format!("{number} more"))),
            _ => Some(Self(count(number, &format!("more {noun}")))),
        }
    }

    pub fn with_hint(&self) -> String {
        format!("{self} (--full shows all)")
    }
}

impl fmt::Display for Omitted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "… and {}", self.0)
    }
}

/// An explanation of a cause, and what to do about it. A fix for what may yet end by itself begins
/// with `{later}`, which `fixes.rs` words for the moment.
pub(super) type Advice = (String, &'static str);
