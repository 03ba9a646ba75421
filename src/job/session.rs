//! Inspects one job again and again, over one connection, until it ends.

use std::path::Path;

use collectors::discovery::{self, FoundJob};
use collectors::remote::{Cluster, Via};
use collectors::sampling::{InspectError, Plan};
use collectors::slurm::{self, TargetError};
use snapshot::{Pid, Snapshot};

use super::progress::ProgressLine;
use super::{Target, inspect_here};

/// Each try at finding a job through one of its processes reads all of `/proc`.
const MOST_TRIES: usize = 4;

pub struct Session {
    /// The job's part on this host, while it has one.
    local: Option<FoundJob>,
    cluster: Option<Cluster>,
    allocation: Option<u32>,
    was_inspected: bool,
    had_ranks: bool,
}

impl Session {
    pub fn open(target: Target) -> anyhow::Result<Self> {
        let (local, reach) = match target {
            Target::Here(job) => (Some(job), None),
            Target::Spread { reach, local } => (local, Some(reach)),
        };
        let mut line = ProgressLine::default();
        let connect = |reach| Cluster::connect(reach, local.as_ref(), |it| line.show(it));
        Ok(Self {
            cluster: reach.as_ref().map(connect).transpose()?,
            allocation: reach.and_then(|reach| match reach.via {
                Via::Slurm { job } => Some(job),
                Via::Shell(_) => None,
            }),
            local,
            was_inspected: false,
            had_ranks: false,
        })
    }

    /// `None` once the job has ended. If it ends before the first inspection, that is an error.
    pub fn inspect(&mut self, plan: Plan) -> Result<Option<Snapshot>, InspectError> {
        if self.was_inspected {
            // Ranks start and end, and the PID of one that has ended may be another's by now.
            self.local = self.local.as_ref().and_then(find_again);
        }
        let result = match (&mut self.cluster, &self.local) {
            (Some(cluster), local) => {
                local.iter().for_each(|job| cluster.follow(job));
                cluster.inspect(plan)
            }
            (None, Some(job)) if self.had_ranks && job.ranks.is_empty() => return Ok(None),
            (None, Some(job)) => inspect_here(job, plan),
            (None, None) => return Ok(None),
        };
        match result {
            Ok(snapshot) if self.had_ranks && is_deserted(&snapshot) => Ok(None),
            Ok(snapshot) => {
                self.was_inspected = true;
                self.had_ranks |= !snapshot.ranks.is_empty();
                Ok(Some(snapshot))
            }
            Err(error) if self.was_inspected && self.means_the_end(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn means_the_end(&self, error: &InspectError) -> bool {
        // Slurm ends our agents together with the job.
        let is_over = |job: u32| {
            let target = job.to_string().parse::<slurm::Target>();
            target.is_ok_and(|it| matches!(it.reach(), Err(TargetError::NoJob(_))))
        };
        matches!(error, InspectError::Ended | InspectError::NoRanks)
            || self.allocation.is_some_and(is_over)
            // The kernel refuses to trace a process that is on its way out.
            || (self.cluster.is_none() && self.local.as_ref().and_then(find_again).is_none())
    }
}

fn is_deserted(snapshot: &Snapshot) -> bool {
    snapshot.ranks.is_empty() && snapshot.unreachable_hosts.is_empty()
}

/// A rank comes before the launcher, which may have several jobs.
fn find_again(job: &FoundJob) -> Option<FoundJob> {
    let exists = |pid: &Pid| Path::new(&format!("/proc/{pid}")).exists();
    let ranks = job.ranks.iter().map(|found| found.pid).filter(exists);
    let launcher = job.launcher.as_ref().map(|launcher| launcher.pid);
    let is_the_same = |found: &FoundJob| match job.ranks.is_empty() {
        true => true,
        false if found.ranks.is_empty() => found.launcher == job.launcher,
        false => found.program == job.program || found.launcher == job.launcher,
    };
    (ranks.take(MOST_TRIES).chain(launcher))
        .find_map(|pid| discovery::find(Some(pid)).ok().filter(is_the_same))
}
