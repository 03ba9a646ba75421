//! A run in each format.

use std::io::{self, Write};

use super::outcome::Outcome;
use super::{json, text};
use crate::output::DiagnosisFormat;
use crate::render::{self, plain};
use crate::{ci, picture};

impl Outcome {
    /// A page or a graph is of one job: the first with the gravest verdict.
    pub fn write(
        &self,
        format: DiagnosisFormat,
        view: &render::Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let ending = || plain::colourless(|out| text::ending(self, out));
        match (format, self.worst()) {
            (DiagnosisFormat::Text, _) => text::outcome(self, view, out),
            (DiagnosisFormat::Json, _) => json::write(self, out),
            (DiagnosisFormat::Junit, _) => ci::junit::of_run(self, out),
            (DiagnosisFormat::Html | DiagnosisFormat::Dot, Some(worst)) => {
                worst.report.write(format, view, out)
            }
            (DiagnosisFormat::Html, None) => plain::html(&ending(), out),
            (DiagnosisFormat::Dot, None) => plain::dot(&ending(), out),
            (DiagnosisFormat::Markdown, _) => {
                for finding in self.findings.iter().filter(|it| !self.is_past(it)) {
                    picture::markdown(&finding.report, view, out)?;
                    writeln!(out)?;
                }
                plain::markdown(&ending(), out)
            }
        }
    }
}
