//! A test attaches until its job has got far enough. No wrong `deadlock` may be lost on the way.

use snapshot::{Motion, RankSet};

use super::Report;

/// The reports of one wait.
pub struct Tries {
    may_deadlock: bool,
    /// Those that said `deadlock`, and were passed over.
    accusations: Vec<Report>,
}

impl Tries {
    /// For a job that must never be called deadlocked.
    pub fn without_deadlock() -> Self {
        Self {
            may_deadlock: false,
            accusations: Vec::new(),
        }
    }

    /// A deadlock lasts, so each one that is reported must agree with the last report.
    pub fn with_deadlock() -> Self {
        Self {
            may_deadlock: true,
            ..Self::without_deadlock()
        }
    }

    /// Gives the report back if it is `ready`, and its text if not.
    #[track_caller]
    pub fn take(
        &mut self,
        report: Report,
        ready: impl FnOnce(&Report) -> bool,
    ) -> Result<Report, String> {
        assert!(
            self.may_deadlock || !report.is_deadlock(),
            "a false deadlock:\n{}",
            report.text
        );
        if !ready(&report) {
            let message = format!(
                "the last report was: {}\n{}",
                report.verdict.summary, report.text
            );
            self.accusations
                .extend(Some(report).filter(Report::is_deadlock));
            return Err(message);
        }
        for earlier in &self.accusations {
            let (then, now) = (&earlier.verdict.culprits, &report.verdict.culprits);
            // Before all ranks have arrived, nothing shows which side of a cycle is the odd one.
            let agrees = match settled(earlier) == settled(&report) {
                true => then == now,
                false => !then.intersection(now).is_empty(),
            };
            assert!(
                report.is_deadlock() && agrees,
                "an earlier deadlock, of ranks {then}, was wrong:\n{}\nlater:\n{}",
                earlier.text,
                report.text
            );
        }
        Ok(report)
    }
}

fn settled(report: &Report) -> RankSet {
    let ranks = report.snapshot.ranks.iter();
    let ranks = ranks.filter(|it| it.threads.iter().any(|it| it.motion == Motion::Settled));
    ranks.map(|it| it.rank).collect()
}
