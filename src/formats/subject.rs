//! What every format is given.

use crate::report::Report;
use crate::report::run::Outcome;

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Job(&'a Report),
    Run(&'a Outcome),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Show library internals and helper threads, and cut no list short.
    pub full: bool,
}

impl<'a> Subject<'a> {
    /// For a format that draws one job: of a run, the first with the gravest verdict. A run in which
    /// none stands is given back.
    pub(super) fn one_job(self) -> Result<&'a Report, &'a Outcome> {
        match self {
            Self::Job(report) => Ok(report),
            Self::Run(outcome) => outcome.worst().map(|job| &job.report).ok_or(outcome),
        }
    }
}
