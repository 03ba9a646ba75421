//! Reaches a job's other hosts through ssh or Slurm, with this binary as the agent on each.

pub mod agent;
mod agents;
mod bootstrap;
pub mod commands;
mod connection;
mod frame;
mod link;
mod node;
mod parts;
mod protocol;
pub(crate) mod replay;
#[cfg(test)]
mod tests;

use std::io;

use itertools::Itertools;
use snapshot::Snapshot;

use crate::discovery::{FoundJob, Selector};
use crate::sampling::{InspectError, Plan, add_launch_if_starting};
use agents::{Fleet, Patience};
use bootstrap::Program;
use node::Node;
use parts::{Harvest, Whole};
use protocol::{Step, host_name};

/// Where a job runs, and how to get there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach {
    /// This host may be among them, and a host may be named more than once.
    pub hosts: Vec<String>,
    pub via: Via,
    pub selector: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Via {
    /// A program and its options, to which a host and a command are added.
    Shell(Vec<String>),
    /// A step of this allocation.
    Slurm { job: u32 },
}

impl Default for Via {
    fn default() -> Self {
        Self::Shell(vec!["ssh".to_owned()])
    }
}

/// How many of the other hosts have been dealt with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub reached: usize,
    pub failed: usize,
    pub total: usize,
}

/// Why no host was tried. One that is tried in vain becomes a gap instead.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0:?} is not a host name")]
    NotAHost(String),
    #[error("the remote shell is an empty command")]
    NoShell,
    #[error(
        "{count} hosts are more than the {most} that a remote shell can reach at once; \
         go through Slurm, or name some of them"
    )]
    TooManyHosts { count: usize, most: usize },
    #[error("cannot run {0:?} to reach the job's other hosts: {1}")]
    CannotRun(String, io::Error),
    #[error("cannot prepare to reach other hosts: {0}")]
    System(#[from] io::Error),
}

/// The agents of one job. They end when this is dropped.
pub struct Cluster {
    fleet: Fleet,
    local: Option<FoundJob>,
    launcher_command: Vec<String>,
    /// The ranks on this host, which need no agent.
    here: Node,
    counts_progress: bool,
    misses_no_call: bool,
}

impl Cluster {
    /// `local` is the job's part on this host, if it has a launcher or ranks here.
    pub fn connect(
        reach: &Reach,
        local: Option<&FoundJob>,
        progress: impl FnMut(Progress),
    ) -> Result<Self, ConnectError> {
        Self::connect_with(Program::own()?, Patience::default(), reach, local, progress)
    }

    fn connect_with(
        program: Program,
        patience: Patience,
        reach: &Reach,
        local: Option<&FoundJob>,
        progress: impl FnMut(Progress),
    ) -> Result<Self, ConnectError> {
        if let Some(name) = reach.hosts.iter().find(|it| !commands::is_host_name(it)) {
            return Err(ConnectError::NotAHost(name.clone()));
        }
        let own_name = host_name();
        let (ours, others): (Vec<_>, Vec<_>) = (reach.hosts.iter().unique().cloned())
            .partition(|host| host.eq_ignore_ascii_case(&own_name));
        let mut fleet = Fleet::new(patience);
        fleet.connect(&others, &reach.via, program, progress)?;
        let is_listed = fleet.assign(&reach.selector) || !ours.is_empty();
        let has_ranks = local.is_some_and(|job| !job.ranks.is_empty());
        let mut cluster = Self {
            fleet,
            local: None,
            launcher_command: Vec::new(),
            here: Node::new((is_listed && !has_ranks).then(|| reach.selector.clone())),
            counts_progress: false,
            misses_no_call: false,
        };
        local.inspect(|job| cluster.follow(job));
        Ok(cluster)
    }

    /// Replaces the job's part on this host, as when more of its ranks have started.
    pub fn follow(&mut self, local: &FoundJob) {
        self.here.follow(local);
        if self
            .local
            .as_ref()
            .is_none_or(|it| it.launcher != local.launcher)
        {
            self.launcher_command = crate::context::launcher_command(local.launcher.as_ref());
        }
        self.local = Some(local.clone());
    }

    /// As [`inspect`](crate::sampling::inspect), on every host at once.
    pub fn inspect(&mut self, plan: Plan) -> Result<Snapshot, InspectError> {
        let mut harvest = Harvest::default();
        self.fleet.readmit();
        if let Some(interval) = plan.watch {
            // The proof needs a time during which every rank was watched.
            self.take(Step::Begin(plan), &mut harvest);
            self.take(Step::Open, &mut harvest);
            std::thread::sleep(interval);
            self.take(Step::Finish, &mut harvest);
        } else {
            self.take(Step::Sample(plan), &mut harvest);
        }
        let Whole {
            mut snapshot,
            failure,
            ..
        } = self.join(harvest)?;
        let launch =
            (self.local.as_ref()).map(|it| add_launch_if_starting(&mut snapshot, it, plan));
        // If the launcher got through to hosts that we did not, its ranks may well be running.
        let is_stuck = (snapshot.launch.as_ref()).is_some_and(|launch| launch.unanswered() > 0);
        match (failure, launch) {
            _ if !snapshot.ranks.is_empty() || is_stuck => Ok(snapshot),
            (Some(failure), _) => Err(failure),
            (None, Some(launch)) => launch.map(|()| snapshot),
            (None, None) => Err(InspectError::NoRanks),
        }
    }

    /// As [`Monitor::look`](crate::sampling::Monitor::look). Until a rank starts, it has none.
    pub fn look(&mut self) -> Result<Snapshot, InspectError> {
        self.look_by(Step::Look)
    }

    /// As [`Monitor::describe`](crate::sampling::Monitor::describe), on every host at once.
    pub fn describe(&mut self) -> Result<Snapshot, InspectError> {
        self.look_by(Step::Describe)
    }

    fn look_by(&mut self, step: Step) -> Result<Snapshot, InspectError> {
        let mut harvest = Harvest::default();
        self.fleet.readmit();
        self.take(step, &mut harvest);
        let whole = self.join(harvest)?;
        self.counts_progress = whole.counts_progress;
        self.misses_no_call = whole.misses_no_call;
        match whole.failure {
            Some(failure) if whole.snapshot.ranks.is_empty() => Err(failure),
            _ => Ok(whole.snapshot),
        }
    }

    /// Whether the last look could tell, on every host, if a message has moved.
    pub fn counts_progress(&self) -> bool {
        self.counts_progress
    }

    /// Whether, in the last look, every rank had a ledger or had yet to start MPI.
    pub fn misses_no_call(&self) -> bool {
        self.misses_no_call
    }

    fn take(&mut self, step: Step, harvest: &mut Harvest) {
        self.fleet.send(step);
        harvest.add(host_name(), self.here.take(step));
        for (host, answer) in self.fleet.gather() {
            harvest.add(host, answer);
        }
    }

    fn join(&self, mut harvest: Harvest) -> Result<Whole, InspectError> {
        for (host, reason) in self.fleet.absentees() {
            harvest.add_failure(host.to_owned(), reason);
        }
        let mut whole = harvest.into_whole(self.local.as_ref())?;
        (whole.snapshot.setting.launcher_command).clone_from(&self.launcher_command);
        Ok(whole)
    }
}
