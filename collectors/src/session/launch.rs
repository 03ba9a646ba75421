//! Looks at the launcher and its helpers, for a job that has not finished starting.

use itertools::Itertools;
use snapshot::{Activity, Launch, LaunchProcess, Rank, Setting, Snapshot};

use crate::discovery::{self, FoundJob, FoundRank};
use crate::sampling::{self, InspectError, Plan};

/// A launcher has a remote shell for each of up to thousands of hosts, and they are all alike.
const MOST_PROCESSES: usize = 64;

/// Adds the launcher's side to a snapshot, if no rank exists or some are in `MPI_Init`.
pub(super) fn add_if_starting(
    snapshot: &mut Snapshot,
    job: &FoundJob,
    plan: Plan,
) -> Result<(), InspectError> {
    let has_no_rank = snapshot.ranks.is_empty();
    if !has_no_rank && !snapshot.ranks.iter().any(|rank| rank.is_in_init()) {
        return Ok(());
    }
    let mut found = match discovery::launch::of_job(job) {
        Some(found) => found,
        None if has_no_rank => return Err(InspectError::Ended),
        None => return Ok(()),
    };
    found.processes.truncate(MOST_PROCESSES);
    // Each is sampled as if it were the rank of its place in the list.
    let members = found.processes;
    let as_ranks = (0..).zip(&members).map(|(index, &(pid, ..))| FoundRank {
        rank: Rank(index),
        pid,
    });
    let family = FoundJob {
        ranks: as_ranks.collect(),
        size: members.len() as u32,
        ..job.clone()
    };
    let stacks_only = Plan {
        mpi_state: false,
        library_lines: plan.library_lines,
        ..Plan::default()
    };
    let sampled = match sampling::inspect(&family, stacks_only) {
        Err(error) if has_no_rank => return Err(error),
        sampled => sampled.unwrap_or_default(),
    };
    let processes = (0..).zip(members).map(|(index, (pid, parent, name))| {
        let main = sampled.rank(Rank(index)).and_then(|it| it.threads.first());
        LaunchProcess {
            pid,
            parent,
            name,
            stack: main.and_then(|thread| snapshot.adopt_stack(&sampled, thread.stack?)),
            activity: main.map_or(Activity::Unknown, |thread| thread.activity.clone()),
        }
    });
    let launch = Launch {
        processes: processes.collect(),
        remote_hosts: found.remote_hosts,
        answered: found.answered,
    };
    snapshot.launch = Some(launch);
    adopt_setting(&mut snapshot.setting, sampled.setting);
    Ok(())
}

/// Takes from the launcher's side what no rank has told.
fn adopt_setting(setting: &mut Setting, launchers: Setting) {
    setting.sampled_at = setting.sampled_at.take().or(launchers.sampled_at);
    setting.started_at = setting.started_at.take().or(launchers.started_at);
    if setting.machines.is_empty() {
        setting.machines = launchers.machines;
    }
    let modules = setting.modules.drain(..).chain(launchers.modules);
    setting.modules = modules.unique().collect();
}
