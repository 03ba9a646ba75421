//! Looks at the launcher and its helpers, for a job that has not finished starting.

use itertools::Itertools;
use snapshot::{Activity, Launch, LaunchProcess, Rank, Setting, Snapshot};

use super::{InspectError, Plan, inspect_ranks};
use crate::discovery::{self, FoundJob, FoundRank};

/// A launcher has a remote shell for each of up to thousands of hosts, and they are all alike.
const MOST_PROCESSES: usize = 64;

/// Adds the launcher's side to a snapshot, if no rank exists or some are in `MPI_Init`.
pub(crate) fn add_if_starting(
    snapshot: &mut Snapshot,
    job: &FoundJob,
    plan: Plan,
) -> Result<(), InspectError> {
    let is_starting =
        snapshot.ranks.is_empty() || snapshot.ranks.iter().any(|rank| rank.is_in_init());
    let Some(found) = is_starting
        .then(|| discovery::launch::of_job(job))
        .flatten()
    else {
        return if snapshot.ranks.is_empty() {
            Err(InspectError::Ended)
        } else {
            Ok(())
        };
    };
    // Each is sampled as if it were the rank of its place in the list.
    let members = found
        .processes
        .into_iter()
        .take(MOST_PROCESSES)
        .collect_vec();
    let as_ranks = (0..).zip(&members).map(|(index, &(pid, ..))| FoundRank {
        rank: Rank(index),
        pid,
    });
    let family = FoundJob {
        ranks: as_ranks.collect(),
        size: members.len() as u32,
        ..job.clone()
    };
    let sampled = inspect_ranks(
        &family,
        Plan {
            mpi_state: false,
            locals: false,
            watch: None,
            ..plan
        },
    );
    let sampled = match sampled {
        Err(error) if snapshot.ranks.is_empty() => return Err(error),
        sampled => sampled.unwrap_or_default(),
    };
    let processes = (0..).zip(members).map(|(index, (pid, parent, name))| {
        let main = sampled
            .rank(Rank(index))
            .and_then(|state| state.threads.first());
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
