//! Decides what is said of stalls that do not end a job, so that a week's log stays short.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use analyzers::{Place, Situation, VerdictKind};
use snapshot::calls::{self, Kind};
use snapshot::{Circumstance, RankSet, RankState};

use crate::report::Report;

/// A job that stands still is first looked at after this long, and again after each such time.
pub(super) const PERIOD: Duration = Duration::from_secs(60);

/// What tells one stall from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum StallKey {
    NoRankWaits,
    /// A hash of who waits where.
    Waits(u64),
}

impl StallKey {
    pub fn of(report: &Report) -> Self {
        let mut places: Vec<_> = waits(report)
            .map(|(ranks, call, site)| (ranks.to_string(), call, site.file, site.line))
            .collect();
        let ranks = &report.snapshot.ranks;
        let is_running_mpi = report.snapshot.launch.is_none() && !report.snapshot.is_pytorch();
        if places.is_empty() && !ranks.iter().any(may_poll) && is_running_mpi {
            return Self::NoRankWaits;
        }
        places.sort();
        let mut hasher = DefaultHasher::new();
        places.hash(&mut hasher);
        for rank in ranks {
            (rank.condition, may_poll(rank)).hash(&mut hasher);
        }
        Self::Waits(hasher.finish())
    }
}

/// The ranks that are in each MPI call, and where they made it.
pub(super) fn waits(report: &Report) -> impl Iterator<Item = (&RankSet, &str, Place)> {
    report.diagnosis.groups.iter().filter_map(|group| {
        let Situation::Mpi(call) = &group.situation else {
            return None;
        };
        // Which call of its loop a polling rank was caught in is chance.
        let is_brief = matches!(calls::of(call).kind, Kind::WindowRead | Kind::Flush);
        if is_brief || group.circumstances.iter().any(is_poll) {
            return None;
        }
        let site = group.path.last().cloned().unwrap_or_default();
        Some((&group.ranks, call.as_str(), site))
    })
}

fn is_poll(circumstance: &Circumstance) -> bool {
    matches!(circumstance, Circumstance::Polling { .. })
}

/// Whether a rank may be waiting in a loop: around a Test or an Iprobe, or on a window.
fn may_poll(rank: &RankState) -> bool {
    let mut circumstances = rank.threads.iter().flat_map(|it| &it.circumstances);
    let last_call = rank.history().and_then(|it| it.calls.last());
    let last_call = last_call.map(|call| calls::of(&call.name));
    let is_on_window =
        last_call.is_some_and(|it| matches!(it.kind, Kind::WindowRead | Kind::Flush));
    if is_on_window || circumstances.any(is_poll) {
        return true;
    }
    let is_outside = rank.threads.iter().all(|it| it.activity.call().is_none());
    let Some(mpi) = rank.mpi.as_ref().filter(|_| is_outside) else {
        return false;
    };
    match last_call {
        Some(call) if !call.polls() => false,
        Some(call) if call.kind == Kind::Probe => true,
        _ => !mpi.requests.is_empty(),
    }
}

/// Whether a report from the ledgers alone can be given to the user.
pub(super) fn suffices(report: &Report) -> bool {
    report.diagnosis.kind == VerdictKind::Stalled
        && !report.snapshot.ranks.iter().any(may_poll)
        && waits(report).all(|(_, _, site)| site.function.is_some())
}

#[derive(Default)]
pub(super) struct Notices {
    printed: HashSet<StallKey>,
    /// The stall that the job is in.
    current: Option<StallKey>,
    /// Whether anything has been printed since the job last moved.
    has_spoken: bool,
}

impl Notices {
    pub fn has_changed(&self, key: StallKey) -> bool {
        self.current != Some(key)
    }

    /// `None` if nothing has changed. Otherwise, whether to print: a program that comes to the
    /// same slow place in each step is told of it once.
    pub fn take_in(&mut self, key: StallKey) -> Option<bool> {
        if self.current.replace(key) == Some(key) {
            return None;
        }
        let is_new = self.printed.insert(key);
        self.has_spoken |= is_new;
        Some(is_new)
    }

    /// The job has moved. `None` if it had not stalled; otherwise, whether to say so.
    pub fn end(&mut self) -> Option<bool> {
        self.current.take()?;
        Some(std::mem::take(&mut self.has_spoken))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stall_is_printed_once_and_so_is_the_recovery_from_it() {
        let (one, other) = (StallKey::Waits(1), StallKey::Waits(2));
        let mut notices = Notices::default();
        assert_eq!(notices.end(), None);
        assert_eq!(notices.take_in(one), Some(true));
        assert!(!notices.has_changed(one));
        assert_eq!(notices.take_in(one), None);
        assert_eq!(notices.take_in(other), Some(true));
        assert_eq!((notices.end(), notices.end()), (Some(true), None));

        assert_eq!(notices.take_in(one), Some(false));
        assert_eq!(notices.end(), Some(false));
        assert_eq!(notices.take_in(StallKey::NoRankWaits), Some(true));
    }
}
