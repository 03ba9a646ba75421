//! Text for people. It carries colour codes, which the caller strips where they don't fit.

mod diagnosis;
mod job;
pub mod page;
mod queues;
mod sources;
mod tree;
mod variables;

use std::io::{self, Write};

use super::subject::{Options, Subject};
use crate::report::Report;
use crate::report::run::{DiagnosedJob, Outcome};
use crate::wording;
pub use diagnosis::{diagnosis, last_calls};
pub use job::facts;
pub use queues::{queues, queues_of};
pub use sources::sources;
pub use tree::stacks;

pub(super) fn write(subject: Subject, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    match subject {
        Subject::Job(report) => diagnosis(report, options, out),
        Subject::Run(outcome) => run(outcome, out, |report, out| diagnosis(report, options, out)),
    }
}

/// Every job of a run through `show_job`, and how it all ended.
pub fn run(
    outcome: &Outcome,
    out: &mut dyn Write,
    show_job: impl Fn(&Report, &mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    for job in &outcome.findings {
        event(outcome, job, out)?;
        show_job(&job.report, out)?;
        writeln!(out)?;
    }
    write!(out, "{}", wording::run::ending(outcome))
}

/// One job of a run.
pub fn job(
    outcome: &Outcome,
    job: &DiagnosedJob,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    event(outcome, job, out)?;
    diagnosis(&job.report, options, out)
}

pub fn event(outcome: &Outcome, job: &DiagnosedJob, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n", wording::run::headline(outcome, job))
}
