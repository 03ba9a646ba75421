//! What became of a command under `mpiwhy run`.

use std::time::Duration;

use analyzers::VerdictKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use snapshot::{Condition, LastRecords, RankSet};

use super::{Provenance, Report};
use crate::status;

/// A whole run, or the run so far. Its strings are raw: escape them for wherever they go.
#[derive(Debug, Default)]
pub struct Outcome {
    pub origin: Provenance,
    pub command: Vec<String>,
    pub ending: Ending,
    /// Of all tries together.
    pub elapsed: Duration,
    /// The last try, counted from 1. All findings but past stalls belong to it.
    pub attempt: u32,
    /// The tries that `--repeat` allowed.
    pub most_attempts: u32,
    pub strict: bool,
    /// One for each job that was diagnosed, in the order of time.
    pub findings: Vec<DiagnosedJob>,
    /// Why a job could not be watched, if one could not.
    pub unwatched: Option<String>,
    /// The ranks that `--strict` did not reach. It is empty if no rank is known at all.
    pub unchecked: Option<RankSet>,
    /// The batch job in which `run` itself ran.
    pub scheduler_job: Option<snapshot::SchedulerJob>,
}

/// How the command itself ended. A suite may exit with 0 after one of its jobs was ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// It has not: reports are also written after each diagnosis.
    #[default]
    Running,
    Exited(u8),
    /// By this signal.
    Killed(i32),
    /// We ended it at `--timeout`.
    TimedOut,
    /// We got SIGTERM and passed it on, and it ended with this status, as a shell would give it.
    Cancelled(u8),
}

/// The diagnosis of one job.
#[derive(Debug)]
pub struct DiagnosedJob {
    pub trigger: Trigger,
    /// Since the try began.
    pub after: Duration,
    pub report: Report,
}

/// Why a job was diagnosed. At the time limit or a cancellation, its verdict may well be `progressing`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Deadlock,
    Stall,
    Timeout,
    Cancellation,
    /// It stalled without `--stall`, and was left running.
    Idle,
    /// The same, and it has gone on since.
    Recovered,
    /// Ranks ended before their time.
    Death,
    /// Slurm's time limit was near. The job was left running.
    TimeLimit,
    /// The same, and it has finished since.
    InTime,
    /// Its records were saved while it ran, in case a scheduler kills us without warning.
    Precaution,
    /// The same, and it has ended since.
    Outdated,
}

impl DiagnosedJob {
    /// Whether its ranks chose to end, by `MPI_Abort` or `exit`, and the job has ended with them.
    /// After a stall, that may be only how they answer the signal that ended it.
    pub fn has_given_up(&self) -> bool {
        let ranks = &self.report.snapshot.ranks;
        let records = self.report.snapshot.context.last_records.as_ref();
        let culprits = &self.report.diagnosis.culprits;
        let mut first = ranks
            .iter()
            .filter(|it| culprits.contains(it.rank))
            .peekable();
        self.trigger == Trigger::Death
            && !records.is_some_and(LastRecords::had_stalled)
            && first.peek().is_some()
            && first.all(|it| it.has_given_up())
            && ranks.iter().all(|it| it.condition != Condition::Alive)
    }
}

/// A saved report keeps no more, and must round a time as the live one did.
pub(crate) fn whole_millis(time: Duration) -> Duration {
    Duration::from_millis(time.as_millis() as u64)
}

impl Outcome {
    /// Whether a diagnosis is of trouble that the job or the command has outlived.
    pub fn is_past(&self, job: &DiagnosedJob) -> bool {
        match job.trigger {
            Trigger::Recovered | Trigger::InTime | Trigger::Outdated => true,
            Trigger::Idle => matches!(self.ending, Ending::Exited(_)),
            _ => job.has_given_up() && self.ending == Ending::Exited(0),
        }
    }

    /// The first of the findings with the gravest verdict, unless all are past.
    pub fn worst(&self) -> Option<&DiagnosedJob> {
        let standing = self.findings.iter().filter(|it| !self.is_past(it));
        standing.min_by_key(|job| {
            let gravity = match job.report.diagnosis.kind {
                _ if job.trigger == Trigger::Precaution => 5,
                // A test may have died on purpose, so any job that was caught running goes first.
                _ if job.trigger == Trigger::Death => 3 + u8::from(job.has_given_up()),
                VerdictKind::Deadlock => 0,
                VerdictKind::Stalled => 1,
                VerdictKind::Progressing => 2,
            };
            // A stall that was noted later may have been read from the ledgers alone.
            (gravity, job.trigger == Trigger::Idle, job.trigger)
        })
    }

    /// The exit status that overrides the command's own, if a hang was caught.
    pub fn hang_status(&self) -> Option<u8> {
        let has = |trigger| self.findings.iter().any(|it| it.trigger == trigger);
        if has(Trigger::Deadlock) {
            Some(status::DEADLOCK)
        } else {
            (has(Trigger::Stall) || self.ending == Ending::TimedOut).then_some(status::STALLED)
        }
    }

    /// The status of `mpiwhy run` as a shell gives it, or `None` while that is still open.
    pub fn status(&self) -> Option<u8> {
        // We may have sent these signals ourselves, to a job that was strict only in part.
        let is_over = matches!(
            self.ending,
            Ending::Exited(_) | Ending::Killed(libc::SIGTERM | libc::SIGKILL)
        );
        let unchecked = (self.unchecked.is_some() && is_over).then_some(status::CANNOT_INSPECT);
        self.hang_status().or(unchecked).or(self.ending.status())
    }
}

impl Ending {
    /// The command's own status as a shell gives it, unless it is running or we ended it.
    pub fn status(self) -> Option<u8> {
        match self {
            Self::Exited(status) | Self::Cancelled(status) => Some(status),
            Self::Killed(signal) => Some((signal as u8).wrapping_add(128)),
            Self::Running | Self::TimedOut => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_that_was_left_running_is_the_verdict_only_while_it_may_last() {
        for (trigger, ending, stands, status) in [
            (Trigger::Idle, Ending::Running, true, None),
            (Trigger::Idle, Ending::Killed(9), true, Some(137)),
            (Trigger::Idle, Ending::Exited(3), false, Some(3)),
            (Trigger::Recovered, Ending::Running, false, None),
            (Trigger::Recovered, Ending::Exited(0), false, Some(0)),
            (Trigger::Stall, Ending::Exited(0), true, Some(124)),
        ] {
            let job = DiagnosedJob {
                trigger,
                after: Duration::ZERO,
                report: Report::new(snapshot::Snapshot::default()),
            };
            let outcome = Outcome {
                findings: vec![job],
                ending,
                ..Outcome::default()
            };
            let found = (outcome.worst().is_some(), outcome.status());
            assert_eq!(found, (stands, status), "{trigger:?}, {ending:?}");
        }
    }
}
