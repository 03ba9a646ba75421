//! The two ways to learn about a job. Nothing else in the watchdog reads a rank.

use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use analyzers::VerdictKind;
use collectors::discovery::FoundJob;
use collectors::inspect::{InspectError, Monitor, Plan, inspect};
use snapshot::Snapshot;

use super::ending::is_paused;
use super::outposts::{Outposts, recorder_gap};
use super::vigil::{Glance, Sight};
use crate::report::Report;
use crate::target::HostArgs;

const WATCH: Duration = Duration::from_secs(1);

/// Read-locked by each inspection.
static INSPECTING: RwLock<()> = RwLock::new(());

pub(super) struct Probe {
    job: FoundJob,
    monitor: Monitor,
    outposts: Outposts,
    expects_recorder: bool,
    most_ranks_seen: usize,
}

impl Probe {
    pub fn new(job: FoundJob, hosts: HostArgs, expects_recorder: bool) -> Self {
        Self {
            monitor: Monitor::new(&job),
            job,
            outposts: Outposts::new(hosts),
            expects_recorder,
            most_ranks_seen: 0,
        }
    }

    /// Takes in a change of the job's ranks on this host.
    pub fn follow(&mut self, job: FoundJob) {
        self.monitor = Monitor::new(&job);
        self.outposts.follow(&job);
        self.job = job;
    }

    /// Whether the whole job has been paused, as by Ctrl-Z. One paused rank is a fault.
    pub fn is_paused(&self) -> bool {
        let FoundJob {
            launcher, ranks, ..
        } = &self.job;
        launcher.as_ref().is_some_and(|it| is_paused(it.pid))
            || (!ranks.is_empty() && ranks.iter().all(|rank| is_paused(rank.pid)))
    }

    /// What has happened since the last glance. It never stops the job.
    pub fn glance(&mut self) -> Result<Glance, InspectError> {
        self.outposts.search(&self.job);
        let (snapshot, misses_no_call, counts_progress) = match self.outposts.cluster() {
            Some(cluster) => (
                cluster.look(),
                cluster.misses_no_call(),
                cluster.counts_progress(),
            ),
            None if self.job.ranks.is_empty() => return Ok(Glance::default()),
            None => (
                self.monitor.look(),
                self.monitor.misses_no_call(),
                self.monitor.counts_progress(),
            ),
        };
        let snapshot = match snapshot {
            // No rank has started yet, or none can be reached. An inspection tells which.
            Err(_) if self.job.ranks.is_empty() => {
                self.outposts.take_note_of_failure();
                return Ok(Glance::default());
            }
            snapshot => snapshot?,
        };
        self.outposts.take_note_of(&snapshot);
        self.most_ranks_seen = self.most_ranks_seen.max(snapshot.ranks.len());
        if snapshot.ranks.is_empty() {
            return Ok(Glance::default());
        }
        let diagnosis = analyzers::diagnose(&snapshot);
        let sight = match (misses_no_call, counts_progress) {
            (true, _) => Sight::Calls,
            (false, true) => Sight::Counters,
            (false, false) => Sight::Nothing,
        };
        Ok(Glance {
            moved: !diagnosis.moving.is_empty(),
            suspects_deadlock: diagnosis.kind == VerdictKind::Deadlock,
            sight,
        })
    }

    /// A diagnosis that can be acted on. It holds the job for a few moments.
    pub fn examine(&mut self, library_lines: bool) -> Result<Report, InspectError> {
        let mut plan = Plan::default();
        plan.watch = Some(WATCH);
        plan.library_lines = library_lines;
        let connected = self.outposts.connect_once(&self.job);
        // Otherwise the ranks here are worth a report, in which the others are a gap.
        if self.job.ranks.is_empty() {
            connected?;
        }
        let _inspecting = INSPECTING.read().unwrap_or_else(PoisonError::into_inner);
        self.inspect(plan).map(Report::new)
    }

    /// Whether some ranks run where we have never seen them, and may be at work there.
    pub fn has_ranks_beyond_reach(&mut self, snapshot: &Snapshot) -> bool {
        self.most_ranks_seen = self.most_ranks_seen.max(snapshot.ranks.len());
        was_never_whole(snapshot, self.most_ranks_seen)
    }

    fn inspect(&mut self, plan: Plan) -> Result<Snapshot, InspectError> {
        let Some(cluster) = self.outposts.cluster() else {
            return inspect(&self.job, plan);
        };
        let mut snapshot = cluster.inspect(plan)?;
        // With no rank in sight, only a launch that hangs can be diagnosed.
        if snapshot.ranks.is_empty() && snapshot.launch.is_none() {
            return Err(match snapshot.unreachable_hosts.first() {
                Some(host) => InspectError::Refused(format!("{host:?} cannot be reached")),
                None => InspectError::Ended,
            });
        }
        let gap = self.expects_recorder.then(|| recorder_gap(&snapshot));
        snapshot.gaps.extend(gap.flatten());
        Ok(snapshot)
    }
}

/// A host that was seen and then lost is a fault of the job; one that never let us in is not.
fn was_never_whole(snapshot: &Snapshot, most_ranks_seen: usize) -> bool {
    !snapshot.unreachable_hosts.is_empty()
        && snapshot.launch.is_none()
        && most_ranks_seen < snapshot.job.size as usize
}

/// Does something at a moment when we hold no job still.
pub(super) fn between_inspections(action: impl FnOnce()) {
    let _alone = INSPECTING.write().unwrap_or_else(PoisonError::into_inner);
    action();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_was_never_reached_excuses_a_stall() {
        let mut snapshot = Snapshot::default();
        snapshot.job.size = 3;
        assert!(!was_never_whole(&snapshot, 1));
        snapshot.unreachable_hosts.push("n2".into());
        assert!(was_never_whole(&snapshot, 1));
        assert!(!was_never_whole(&snapshot, 3));
    }
}
