//! The ways to learn about a job. Nothing else in the watchdog reads a rank.

use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use analyzers::VerdictKind;
use collectors::discovery::{self, FoundJob};
use collectors::sampling::{InspectError, Monitor, Plan, inspect};
use snapshot::{Gap, GapKind, Missing, Observation, RankSet, Snapshot};

use super::kill::is_paused;
use super::outposts::{Outposts, recorder_gap};
use super::schedule::{Glance, Sight};
use super::strict;
use super::visibility::{self, Surroundings, Unseen};
use crate::job::HostArgs;
use crate::report::Report;

const WATCH: Duration = Duration::from_secs(1);

/// Read-locked by each inspection.
static INSPECTING: RwLock<()> = RwLock::new(());

pub(super) struct Probe {
    job: FoundJob,
    monitor: Monitor,
    outposts: Outposts,
    expects_recorder: bool,
    most_ranks_seen: usize,
    /// As of the last glance.
    sight: Sight,
    counts_progress: bool,
    /// The ranks that have run MPI in other than strict mode.
    pub lax_ranks: RankSet,
    /// Whether the last glance would have shown any work of the job's.
    pub is_in_full_sight: bool,
}

impl Probe {
    pub fn new(job: FoundJob, hosts: HostArgs, expects_recorder: bool) -> Self {
        Self {
            monitor: Monitor::new(&job),
            job,
            outposts: Outposts::new(hosts),
            expects_recorder,
            most_ranks_seen: 0,
            sight: Sight::default(),
            counts_progress: false,
            lax_ranks: RankSet::new(),
            is_in_full_sight: false,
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
        self.is_in_full_sight = false;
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
        self.lax_ranks.insert_all(&strict::lax_ranks(&snapshot));
        self.is_in_full_sight = misses_no_call && visibility::all_are_in_mpi(&snapshot);
        self.counts_progress = counts_progress;
        self.sight = match (misses_no_call, counts_progress) {
            (true, _) => Sight::Calls,
            (false, true) => Sight::Counters,
            (false, false) => Sight::Nothing,
        };
        Ok(Glance {
            moved: !diagnosis.moving.is_empty(),
            suspects_deadlock: diagnosis.kind == VerdictKind::Deadlock
                || analyzers::may_be_deadlocked(&snapshot),
            sight: self.sight,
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
        let snapshot = self.inspect(plan)?;
        self.lax_ranks.insert_all(&strict::lax_ranks(&snapshot));
        Ok(Report::new(snapshot))
    }

    /// What the ledgers show of a job that has been `idle`. It never stops the job, so a deadlock
    /// in it is only a suspicion. `None` if the ledgers do not show all.
    pub fn describe(&mut self, idle: Duration) -> Option<Report> {
        if self.sight != Sight::Calls {
            return None;
        }
        let snapshot = match self.outposts.cluster() {
            Some(cluster) => cluster.describe(),
            None => self.monitor.describe(),
        };
        let mut snapshot = snapshot.ok().filter(|it| !it.ranks.is_empty())?;
        snapshot.job.observation = Observation {
            watched_ms: idle.as_millis() as u64,
            ..Observation::default()
        };
        snapshot.gaps.retain(|gap| gap.kind() != GapKind::Stack);
        let ranks: RankSet = snapshot.ranks.iter().map(|it| it.rank).collect();
        snapshot.gaps.push(Gap::new(ranks, Missing::JobNotStopped));
        Some(Report::new(snapshot))
    }

    /// Why the job may be at work although nothing was seen to move.
    pub fn unseen(&mut self, snapshot: &Snapshot, has_relatives: bool) -> Option<Unseen> {
        self.most_ranks_seen = self.most_ranks_seen.max(snapshot.ranks.len());
        let surroundings = Surroundings {
            was_ever_whole: self.most_ranks_seen >= snapshot.job.size as usize,
            may_run_elsewhere: discovery::may_run_elsewhere(&self.job),
            knows_hosts: self.outposts.cluster().is_some(),
            calls_init: visibility::is_before_init(snapshot) && discovery::calls_init(&self.job),
            counts_progress: self.sight == Sight::Calls || self.counts_progress,
            has_relatives,
        };
        visibility::unseen(snapshot, surroundings)
    }

    fn inspect(&mut self, plan: Plan) -> Result<Snapshot, InspectError> {
        let Some(cluster) = self.outposts.cluster() else {
            return inspect(&self.job, plan);
        };
        let mut snapshot = cluster.inspect(plan)?;
        // With no rank in sight, only a launch that hangs can be diagnosed.
        if snapshot.ranks.is_empty() && snapshot.launch.is_none() {
            return Err(match snapshot.unreachable_hosts.first() {
                Some(host) => {
                    InspectError::Refused(Missing::error(format!("{host:?} cannot be reached")))
                }
                None => InspectError::Ended,
            });
        }
        let gap = self.expects_recorder.then(|| recorder_gap(&snapshot));
        snapshot.gaps.extend(gap.flatten());
        Ok(snapshot)
    }
}

/// Does something at a moment when we hold no job still.
pub(super) fn between_inspections(action: impl FnOnce()) {
    let _alone = INSPECTING.write().unwrap_or_else(PoisonError::into_inner);
    action();
}
