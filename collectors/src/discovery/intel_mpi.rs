//! The name and the hosts of an Intel MPI job, from its launcher's side.
//!
//! Its proxies drop the launcher's address from their command lines once they have started. What
//! names the job is a variable of its ranks, which holds the launcher's PID and a time.

use itertools::Itertools;

use super::daemons::DaemonCommand;
use super::launch::RemoteShell;
use super::offered_hosts;
use super::processes::{Process, ProcessTree};
use crate::hosts;
use crate::launchers::is_daemon;
use crate::route::{IntelLaunch, Selector};

/// The kernel gives the time of its boot in whole seconds, and the clock may have been set since.
const CLOCK_SLACK_SECONDS: u64 = 10;

/// `None` unless it is Intel's, and has started a proxy through Slurm or a remote shell.
pub(super) fn job_of(tree: &ProcessTree, launcher: &Process) -> Option<Selector> {
    let mut commands = tree.children(launcher.pid).map(Process::arguments);
    commands.find(|words| DaemonCommand::new(words).is_intels())?;
    let stat = procfs::process::Process::new(launcher.pid.0).ok()?.stat();
    let started =
        procfs::boot_time_secs().ok()? + stat.ok()?.starttime / procfs::ticks_per_second();
    Some(Selector::IntelMpi {
        launcher: launcher.pid,
        launch: IntelLaunch::After {
            seconds: started.saturating_sub(CLOCK_SLACK_SECONDS),
        },
    })
}

/// Each proxy starts up to 16 more, and so does the one on the launcher's own host.
pub(super) fn other_hosts(tree: &ProcessTree, launcher: &Process) -> Vec<String> {
    let proxies = tree.children(launcher.pid).filter(|it| is_daemon(&it.name));
    let starters = proxies.chain([launcher]);
    let children = starters.flat_map(|starter| tree.children(starter.pid));
    let shells = children.filter_map(|child| RemoteShell::new(child.arguments()));
    let (known, sizes): (Vec<_>, Vec<_>) = shells
        .map(|it| (it.host, DaemonCommand::new(&it.arguments).subtree_size()))
        .unzip();
    let count: Option<usize> = sizes.into_iter().sum();
    if count == Some(known.len()) {
        return known;
    }
    let mut offered = offered_hosts::to_intel_mpi(launcher);
    offered.retain(|host| !hosts::is_this_host(host));
    offered.truncate(count.unwrap_or(usize::MAX));
    known.into_iter().chain(offered).unique().collect()
}
