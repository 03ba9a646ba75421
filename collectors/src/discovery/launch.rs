//! Launchers, and what they have started so far.

use std::collections::HashSet;

use itertools::Itertools;
use snapshot::{Activity, Launch, LaunchProcess, Launcher, Pid};

use super::job::FoundJob;
use super::processes::{Process, ProcessTree};
use crate::launchers::{self, HOST_OPTIONS, SIZE_OPTIONS, SRUN, is_daemon};
use crate::route::Via;

/// The options of `ssh` that take a value.
const SSH_VALUED_OPTIONS: &str = "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w";

/// A job without ranks for each launcher in `family` that has none of the `known` jobs below it.
pub(super) fn without_ranks(
    tree: &ProcessTree,
    family: &[&Process],
    known: &[FoundJob],
) -> Vec<FoundJob> {
    // A singleton's launcher is below its first rank, and above those that it has spawned.
    let ends = (known.iter()).flat_map(|job| job.ranks.first().into_iter().chain(job.ranks.last()));
    let above_ranks = ends.flat_map(|rank| tree.lineage(rank.pid));
    let above_ranks: HashSet<Pid> = above_ranks.map(|process| process.pid).collect();
    // A launcher may be a script around the real one, and it forks before it runs anything.
    let is_real = |process: &Process| is_launcher(process) && !process.is_fork;
    let wraps_another = |pid| tree.family(pid).into_iter().skip(1).any(is_real);
    let launchers = family.iter().copied().filter(|it| is_real(it));
    let idle = launchers.filter(|it| !above_ranks.contains(&it.pid) && !wraps_another(it.pid));
    idle.map(job_of_launcher).collect()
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
    launchers::is_command(&process.name)
}

fn job_of_launcher(process: &Process) -> FoundJob {
    FoundJob {
        spawned: Default::default(),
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

/// The launcher and its helpers, without their stacks.
pub(crate) fn of_job(job: &FoundJob) -> Option<Launch> {
    let tree = ProcessTree::read();
    let launcher = tree.get(job.launcher_pid()?)?;
    let ranks: HashSet<Pid> = job.pids().collect();
    let lineage = |pid| tree.lineage(pid).map(|process| process.pid);
    let above_ranks: HashSet<Pid> = job.pids().flat_map(lineage).collect();
    let mut family = tree.family(launcher.pid);
    family.retain(|process| !lineage(process.pid).any(|elder| ranks.contains(&elder)));
    let shells = family.iter().filter(|process| {
        process.parent == launcher.pid
            && !above_ranks.contains(&process.pid)
            && !launchers::daemons().any(|daemon| daemon.starts_with(&process.name))
    });
    let mut remote_hosts = shells.map(|it| host_of(it.arguments())).collect_vec();
    // A script that ends in `exec` loses its arguments, but a lone host is named in the launcher's.
    if let [unnamed @ None] = &mut remote_hosts[..]
        && let [named] = &launcher.option_values(&HOST_OPTIONS)[..]
        && !named.contains(',')
        && job.ranks.is_empty()
    {
        *unnamed = named.split(':').next().map(String::from);
    }
    let processes = family.iter().map(|process| LaunchProcess {
        pid: process.pid,
        parent: process.parent,
        name: process.name.clone(),
        stack: None,
        activity: Activity::Unknown,
    });
    Some(Launch {
        processes: processes.collect(),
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
        let starts_daemon = |word: &String| launchers::daemons().any(|it| word.contains(it));
        let before_daemon = &arguments[..arguments.iter().position(starts_daemon)?];
        let mut words = before_daemon.iter().enumerate().skip(1);
        while let Some((place_of_host, word)) = words.next() {
            if crate::name_patterns::matches(SSH_VALUED_OPTIONS, word) {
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

    pub fn via(&self) -> Via {
        let program = &self.arguments[0];
        match program.rsplit('/').next() {
            // Grid Engine's works only within the job, and launchers tell it to pass on no input.
            Some("qrsh") => Via::default(),
            _ => Via::shell(program, &self.arguments[1..self.place_of_host]),
        }
    }
}

fn host_of(arguments: Vec<String>) -> Option<String> {
    let shell = RemoteShell::new(arguments)?;
    shell.host.rsplit('@').next().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_found_among_a_remote_shells_arguments() {
        let host = |line: &str| host_of(line.split('|').map(String::from).collect_vec());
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

    #[test]
    fn grid_engines_remote_shell_gives_way_to_ssh() {
        let words = "/sge/bin/qrsh -inherit -nostdin -V n1 orted".split(' ');
        let shell = RemoteShell::new(words.map(String::from).collect()).unwrap();
        assert_eq!((&*shell.host, shell.via()), ("n1", Via::default()));
    }
}
