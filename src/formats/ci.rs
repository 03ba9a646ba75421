//! Diagnoses in the forms that CI systems read. See `docs/ci.md`.

use std::path::Path;

use crate::render::plain::colourless;
use crate::render::{self, escape};
use crate::report::Report;
use crate::watchdog::outcome::{Finding, Outcome};
use crate::watchdog::text;

pub fn verdict_word(report: &Report) -> &'static str {
    report.verdict.kind.word()
}

/// The name of the job's program, without its folder.
pub fn job_name(report: &Report) -> String {
    let program = report.snapshot.job.program.as_deref();
    let name = program.and_then(|path| Path::new(path).file_name()?.to_str());
    escape(name.unwrap_or("MPI job"))
}

pub fn diagnosis_text(report: &Report) -> String {
    colourless(|out| render::diagnosis(report, &render::Options::default(), out))
}

pub fn finding_text(outcome: &Outcome, finding: &Finding) -> String {
    colourless(|out| text::finding(outcome, finding, &render::Options::default(), out))
}
