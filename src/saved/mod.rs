//! Reports that were saved as JSON, in each of the forms that the commands write.

mod limits;
pub mod movement;
mod read;
#[cfg(test)]
mod tests;

use snapshot::Snapshot;

use crate::redact::Redactor;
use crate::report::{Glance, Origin, Report};
use crate::watchdog::outcome::Outcome;
pub use read::open;

/// Its diagnoses are made afresh from its snapshots.
#[derive(Debug)]
pub enum Saved {
    /// By `attach` or `demo`.
    Diagnosis(Box<Report>),
    /// By `stacks` or `queues`.
    Glance(Box<Glance>),
    Run(Box<Outcome>),
}

impl Saved {
    pub fn origin(&self) -> &Origin {
        match self {
            Self::Diagnosis(report) => &report.origin,
            Self::Glance(glance) => &glance.origin,
            Self::Run(outcome) => &outcome.origin,
        }
    }

    /// The only diagnosis, or the gravest of a run's.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Diagnosis(report) => Some(report),
            Self::Glance(_) => None,
            Self::Run(outcome) => outcome.worst().map(|finding| &finding.report),
        }
    }

    /// Of [`Self::report`], if there is one. A run in which no job hung has none.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Glance(glance) => Some(&glance.snapshot),
            _ => self.report().map(|report| &report.snapshot),
        }
    }

    pub fn snapshots(&self) -> Vec<&Snapshot> {
        match self {
            Self::Run(outcome) => (outcome.findings.iter())
                .map(|finding| &finding.report.snapshot)
                .collect(),
            _ => Vec::from_iter(self.snapshot()),
        }
    }

    pub fn reports_mut(&mut self) -> Vec<&mut Report> {
        match self {
            Self::Diagnosis(report) => vec![report],
            Self::Glance(_) => Vec::new(),
            Self::Run(outcome) => (outcome.findings.iter_mut())
                .map(|finding| &mut finding.report)
                .collect(),
        }
    }

    pub fn redact(&mut self) {
        let mut redactor = Redactor::default();
        match self {
            Self::Diagnosis(report) => redactor.report(report),
            Self::Glance(glance) => redactor.glance(glance),
            Self::Run(outcome) => redactor.outcome(outcome),
        }
    }
}
