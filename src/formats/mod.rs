//! A run in each format.

mod ci;
pub mod dot;
pub mod github;
pub mod html;
pub mod json;
pub mod junit;
pub mod markdown;
pub mod plain;
#[cfg(test)]
mod tests;
pub mod text;

use std::io::{self, Write};

use crate::output::DiagnosisFormat;
use crate::render::{self};
use crate::report::run::Outcome;
use crate::wording::run;

impl Outcome {
    /// A page or a graph is of one job: the first with the gravest verdict.
    pub fn write(
        &self,
        format: DiagnosisFormat,
        view: &render::Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let ending = || plain::colourless(|out| run::ending(self, out));
        match (format, self.worst()) {
            (DiagnosisFormat::Text, _) => run::outcome(self, view, out),
            (DiagnosisFormat::Json, _) => json::write(self, out),
            (DiagnosisFormat::Junit, _) => junit::of_run(self, out),
            (DiagnosisFormat::Html | DiagnosisFormat::Dot, Some(worst)) => {
                worst.report.write(format, view, out)
            }
            (DiagnosisFormat::Html, None) => plain::html(&ending(), out),
            (DiagnosisFormat::Dot, None) => plain::dot(&ending(), out),
            (DiagnosisFormat::Markdown, _) => {
                for finding in self.findings.iter().filter(|it| !self.is_past(it)) {
                    markdown::write(&finding.report, *view, out)?;
                    writeln!(out)?;
                }
                plain::markdown(&ending(), out)
            }
        }
    }
}
