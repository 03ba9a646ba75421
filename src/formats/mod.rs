//! Lays out the wording of a job or a run. A format is a module with a `write`, listed below.

pub mod dot;
pub mod github;
pub mod html;
mod indented;
pub mod json;
mod junit;
pub mod markdown;
mod subject;
#[cfg(test)]
mod tests;
pub mod text;

use std::io::{self, Write};

use clap::ValueEnum;

pub use subject::{Options, Subject};

type Writer = fn(Subject, &Options, &mut dyn Write) -> io::Result<()>;

/// The formats of a result that has a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DiagnosisFormat {
    Text,
    Json,
    #[value(alias = "xml")]
    Junit,
    #[value(alias = "htm")]
    Html,
    Dot,
    #[value(alias = "md")]
    Markdown,
}

impl DiagnosisFormat {
    pub fn extension_and_writer(self) -> (&'static str, Writer) {
        match self {
            Self::Text => ("txt", text::write),
            Self::Json => ("json", json::write),
            Self::Junit => ("xml", junit::write),
            Self::Html => ("html", html::write),
            Self::Dot => ("dot", dot::write),
            Self::Markdown => ("md", markdown::write),
        }
    }

    pub fn write(self, subject: Subject, options: &Options, out: &mut dyn Write) -> io::Result<()> {
        self.extension_and_writer().1(subject, options, out)
    }
}
