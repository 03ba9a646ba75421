//! Launchers, and what they have started so far.

use std::collections::HashSet;

use itertools::Itertools;
use snapshot::{Launcher, Pid};

use super::FoundJob;
use super::processes::{Process, ProcessTree};

/// The commands that users launch with, as the kernel names them.
const LAUNCHERS: &str = "mpirun* mpiexec* orterun prterun oshrun";

pub(super) const SRUN: &str = "srun";

/// What a launcher starts on each host.
const DAEMONS: [&str; 4] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy"];

const SIZE_OPTIONS: [&str; 4] = ["-n", "-np", "--n", "--np"];
pub(super) const HOST_OPTIONS: [&str; 4] = ["-H", "-host", "--host", "-hosts"];

/// The options of `ssh` that take a value.
const SSH_VALUED_OPTIONS: &str = "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w";

/// What a launcher is doing, apart from its ranks.
pub(crate) struct FoundLaunch {
    /// PID, parent and name: the launcher, then its descendants.
    pub processes: Vec<(Pid, Pid, String)>,
    pub remote_hosts: Vec<Option<String>>,
    pub answered: u32,
}

/// A job without ranks for each launcher in `family` that has none of the `known` jobs below it.
pub(super) fn without_ranks(
    tree: &ProcessTree,
    family: &[&Process],
    known: &[FoundJob],
) -> Vec<FoundJob> {
    let first_ranks = known.iter().filter_map(|job| job.ranks.first());
    let above_ranks = first_ranks.flat_map(|rank| tree.lineage(rank.pid));
    let above_ranks: HashSet<Pid> = above_ranks.map(|process| process.pid).collect();
    let idle = family
        .iter()
        .filter(|process| is_launcher(process) && !above_ranks.contains(&process.pid));
    // A launcher may be a script around the real one, and it forks before it runs anything.
    let is_real = |process: &Process| is_launcher(process) && !process.is_fork;
    idle.filter(|process| {
        is_real(process)
            && !tree.family(process.pid)[1..]
                .iter()
                .any(|child| is_real(child))
    })
    .map(|process| job_of_launcher(process))
    .collect()
}

/// A job without ranks for each `srun` in `family` that runs a step of the user's own.
pub(super) fn steps(tree: &ProcessTree, family: &[&Process]) -> Vec<FoundJob> {
    let runs_step = |process: &Process| {
        // It forks a helper once it has its step, and none while it waits in the queue.
        (process.name == SRUN && tree.children(process.pid).any(|child| child.is_fork))
            && !tree.lineage(process.pid).take(2).any(is_launcher)
            && !(process.arguments().iter()).any(|word| word == "--job-name=mpiwhy")
    };
    let sruns = family.iter().filter(|process| runs_step(process));
    sruns.map(|srun| job_of_launcher(srun)).collect()
}

/// The runs of `srun` with which a launcher has started its daemons.
pub(super) fn daemon_sruns(tree: &ProcessTree, launcher: Pid) -> impl Iterator<Item = &Process> {
    tree.children(launcher)
        .filter(|child| child.name == SRUN && child.arguments().iter().any(|word| is_daemon(word)))
}

pub(super) fn is_launcher(process: &Process) -> bool {
    crate::word_list::contains(LAUNCHERS, &process.name)
}

pub(crate) fn is_daemon(program: &str) -> bool {
    DAEMONS.contains(&program.rsplit('/').next().unwrap_or(program))
}

fn job_of_launcher(process: &Process) -> FoundJob {
    FoundJob {
        launcher: Some(Launcher {
            pid: process.pid,
            name: process.name.clone(),
        }),
        size: (process.option_values(&SIZE_OPTIONS).iter())
            .filter_map(|count| count.parse::<u32>().ok())
            .fold(0, u32::saturating_add),
        program: None,
        owner: process.owner,
        ranks: Vec::new(),
    }
}

pub(crate) fn of_job(job: &FoundJob) -> Option<FoundLaunch> {
    let tree = ProcessTree::read();
    let launcher = tree.get(job.launcher.as_ref()?.pid)?;
    let ranks: HashSet<Pid> = job.ranks.iter().map(|rank| rank.pid).collect();
    let above_ranks: HashSet<Pid> = ranks
        .iter()
        .flat_map(|&rank| tree.lineage(rank))
        .map(|process| process.pid)
        .collect();
    let mut family = tree.family(launcher.pid);
    family.retain(|process| {
        !tree
            .lineage(process.pid)
            .any(|elder| ranks.contains(&elder.pid))
    });
    let shells = family.iter().filter(|process| {
        process.parent == launcher.pid
            && !above_ranks.contains(&process.pid)
            && !DAEMONS
                .iter()
                .any(|daemon| daemon.starts_with(&process.name))
    });
    let mut remote_hosts = shells
        .map(|shell| host_of(&shell.arguments()))
        .collect_vec();
    // A script that ends in `exec` loses its arguments, but a lone host is named in the launcher's.
    if let ([unnamed @ None], [named]) = (
        &mut remote_hosts[..],
        &launcher.option_values(&HOST_OPTIONS)[..],
    ) {
        let host = named
            .split(':')
            .next()
            .filter(|_| !named.contains(',') && job.ranks.is_empty());
        *unnamed = host.map(String::from);
    }
    Some(FoundLaunch {
        processes: family
            .iter()
            .map(|process| (process.pid, process.parent, process.name.clone()))
            .collect(),
        remote_hosts,
        answered: crate::process::connections::connected_hosts(launcher.pid) as u32,
    })
}

/// The command line of a remote shell that starts a daemon.
pub(super) struct RemoteShell {
    pub arguments: Vec<String>,
    /// As it was given, perhaps with a user.
    pub host: String,
    place_of_host: usize,
}

impl RemoteShell {
    pub fn new(arguments: Vec<String>) -> Option<Self> {
        let starts_daemon = |word: &String| DAEMONS.iter().any(|daemon| word.contains(daemon));
        let before_daemon = &arguments[..arguments.iter().position(starts_daemon)?];
        let mut words = before_daemon.iter().enumerate().skip(1);
        while let Some((place_of_host, word)) = words.next() {
            if crate::word_list::contains(SSH_VALUED_OPTIONS, word) {
                words.next();
            } else if !word.starts_with('-') && !word.contains(['/', ' ', '=']) {
                let host = word.clone();
                return Some(Self {
                    arguments,
                    host,
                    place_of_host,
                });
            }
        }
        None
    }

    /// The program and its options.
    pub fn command(&self) -> &[String] {
        &self.arguments[..self.place_of_host]
    }
}

fn host_of(arguments: &[String]) -> Option<String> {
    let shell = RemoteShell::new(arguments.to_vec())?;
    shell.host.rsplit('@').next().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_found_among_a_remote_shells_arguments() {
        let host = |line: &str| host_of(&line.split('|').map(String::from).collect_vec());
        for line in [
            "/usr/bin/ssh|-x|n1|orted|-mca|ess",
            "ssh|-p|2222|-o|BatchMode=yes|me@n1|\"/opt/bin/hydra_pmi_proxy\"|--control-port",
            "/bin/sh|/opt/agent|n1| PRTE_PREFIX=/opt ; export PRTE_PREFIX ; /opt/bin/prted",
        ] {
            assert_eq!(host(line).as_deref(), Some("n1"), "{line}");
        }
        assert_eq!(host("sleep|100"), None);
        assert_eq!(host("srun|--nodes=2|orted"), None);
    }
}
