//! What was saved of a job: a report in any form that the commands write, cores or backtraces.

mod content;
mod embedded;
mod limits;
pub mod movement;
pub mod open;
mod read;
mod refusal;
#[cfg(test)]
mod tests;

use snapshot::Snapshot;

use crate::own_code::OwnCode;
use crate::redact::Redactor;
use crate::report::run::Outcome;
use crate::report::{Provenance, Report, SingleSample};

/// Its diagnoses are made afresh from its snapshots.
#[derive(Debug)]
pub enum Saved {
    /// By `attach` or `demo`, or made from cores or backtraces.
    Diagnosis(Box<Report>),
    /// By `stacks` or `queues`.
    SingleSample(Box<SingleSample>),
    Run(Box<Outcome>),
}

impl Saved {
    pub fn origin(&self) -> &Provenance {
        match self {
            Self::Diagnosis(report) => &report.origin,
            Self::SingleSample(sample) => &sample.origin,
            Self::Run(outcome) => &outcome.origin,
        }
    }

    /// The only diagnosis, or the gravest of a run's.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Diagnosis(report) => Some(report),
            Self::SingleSample(_) => None,
            Self::Run(outcome) => outcome.worst().map(|finding| &finding.report),
        }
    }

    /// Of [`Self::report`], if there is one. A run in which no job hung has none.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::SingleSample(sample) => Some(&sample.snapshot),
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
            Self::SingleSample(_) => Vec::new(),
            Self::Run(outcome) => (outcome.findings.iter_mut())
                .map(|finding| &mut finding.report)
                .collect(),
        }
    }

    pub fn choose_own_code(&mut self, own_code: &OwnCode) {
        if let Self::SingleSample(sample) = self {
            own_code.apply(&mut sample.snapshot);
        }
        for report in self.reports_mut() {
            if own_code.apply(&mut report.snapshot) {
                report.diagnose_again();
            }
        }
    }

    pub fn redact(&mut self) {
        let mut redactor = Redactor::default();
        match self {
            Self::Diagnosis(report) => redactor.report(report),
            Self::SingleSample(sample) => redactor.sample(sample),
            Self::Run(outcome) => redactor.outcome(outcome),
        }
    }
}
