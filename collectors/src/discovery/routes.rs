//! From the part of a job that shows on this host, to the rest of it.

use std::collections::HashSet;

use itertools::Itertools;
use nix::unistd::geteuid;

use super::daemons::DaemonCommand;
use super::job::{FoundJob, SurveyedJob};
use super::placement::{self, Placement};
use super::processes::{Process, ProcessTree, ROOT};
use super::survey::Survey;
use super::visibility::may_run_elsewhere;
use super::{intel_mpi, launch, offered_hosts, open_mpi_hosts};
use crate::launchers::{self, SRUN};
use crate::process::connections::connected_hosts;
use crate::route::{Overrides, Route, Selector, Via};
use crate::{hosts, slurm};

/// The job's other hosts, and the way there. This host is among them only if `job` has no ranks,
/// since Slurm may run some here that don't descend from the launcher.
///
/// `None` if the job is all on this host, or its launcher has reached no other yet.
pub fn route_of(job: &FoundJob, given: &Overrides) -> Option<Route> {
    // A world that it has spawned may be wholly on the launcher's other hosts.
    let may_spawn = job
        .launcher
        .iter()
        .any(|it| launchers::is_command(&it.name));
    if job.is_all_here() && !(may_spawn && may_run_elsewhere(job)) {
        return None;
    }
    let found = find_route(job).map(|route| given.applied_to(route));
    found.or_else(|| given.route(|| selector_of(job)))
}

fn find_route(job: &FoundJob) -> Option<Route> {
    let tree = ProcessTree::read();
    let launcher = job.launcher_pid().and_then(|pid| tree.get(pid));
    let mut route = match launcher {
        Some(srun) if srun.name == SRUN => step_of(srun, None),
        Some(mpirun) if launch::is_launcher(mpirun) => from_launcher(&tree, job, mpirun),
        _ => from_slurm_node(&tree, job),
    }?;
    if let Some(rank) = job.ranks.first() {
        let node = placement::node_of(&tree, rank.pid);
        (route.hosts).retain(|host| !hosts::is_this_host(host) && node.as_ref() != Some(host));
    }
    Some(route).filter(|route| !route.hosts.is_empty())
}

/// The exact name of a job, from its ranks or else from its launcher. `None` if it has none.
pub fn selector_of(job: &FoundJob) -> Option<Selector> {
    name_in(&ProcessTree::read(), job)
}

pub(super) fn name_in(tree: &ProcessTree, job: &FoundJob) -> Option<Selector> {
    name_of_ranks(tree, job).or_else(|| {
        let launcher = tree.get(job.launcher_pid()?)?;
        let mut commands = tree.children(launcher.pid).map(Process::arguments);
        commands
            .find_map(|words| DaemonCommand::new(&words).selector())
            .or_else(|| intel_mpi::job_of(tree, launcher))
            .or_else(|| open_mpi_hosts::job_in_session(launcher))
    })
}

fn name_of_ranks(tree: &ProcessTree, job: &FoundJob) -> Option<Selector> {
    Survey::selector_of(tree, job.pids().find_map(|pid| tree.get(pid))?)
}

fn step_of(srun: &Process, job: Option<u32>) -> Option<Route> {
    // The step may be in another component than its `srun`.
    let job = job.filter(|_| srun.variable("SLURM_HET_SIZE").is_none());
    let (job, step) = slurm::step_started_by(srun.pid, job)?;
    let step = Some(step);
    slurm::Target { job, step }.route().ok()
}

/// On a node where Slurm started the ranks, or their daemon.
fn from_slurm_node(tree: &ProcessTree, job: &FoundJob) -> Option<Route> {
    let selector = name_of_ranks(tree, job)?;
    let place = Placement::of(tree, job.ranks.first()?.pid)?;
    let allocation = slurm::job(place.job)?;
    let route = match selector {
        Selector::IntelMpi { .. } => allocation.route_to_daemons(),
        _ => allocation.route(Some(place.step)),
    };
    Some(Route {
        selector,
        ..route.ok()?
    })
}

fn from_launcher(tree: &ProcessTree, job: &FoundJob, launcher: &Process) -> Option<Route> {
    let selector = name_in(tree, job)?;
    let allocation = Placement::of(tree, launcher.pid).map(|place| place.job);
    if let Some(srun) = launch::daemon_sruns(tree, launcher.pid).next() {
        let route = match (&selector, allocation) {
            (Selector::IntelMpi { .. }, Some(job)) => slurm::job(job)?.route_to_daemons().ok()?,
            _ => step_of(srun, allocation)?,
        };
        return Some(Route { selector, ..route });
    }
    // A launcher that no host has answered is what there is to diagnose.
    if connected_hosts(launcher.pid) == 0 && !came_back_here(tree, job, &selector) {
        return None;
    }
    let commands = tree.children(launcher.pid).map(Process::arguments);
    let shells = commands.filter_map(launch::RemoteShell::new).collect_vec();
    let known = shells.iter().map(|shell| shell.host.clone()).collect_vec();
    let mut hosts = match selector {
        Selector::OpenMpi { .. } => {
            let command = shells.first().map(|it| DaemonCommand::new(&it.arguments));
            all_open_mpi_hosts(launcher, command, known)
        }
        Selector::IntelMpi { .. } => intel_mpi::other_hosts(tree, launcher),
        _ => known,
    };
    hosts.retain(|host| hosts::is_name(host));
    let via = match allocation.filter(|&job| holds_all(job, &hosts)) {
        Some(job) => Via::Slurm { job },
        // Another user's command is not ours to run.
        None if launcher.owner != geteuid().as_raw() => Via::default(),
        None => shells.first().map(|it| it.via()).unwrap_or_default(),
    };
    Some(Route {
        hosts: hosts.into_iter().unique().collect(),
        via,
        selector,
    })
}

/// Whether a remote shell has led to this very host, under another of its names.
fn came_back_here(tree: &ProcessTree, job: &FoundJob, selector: &Selector) -> bool {
    let jobs = || Survey::of_family(tree, ROOT, |it| it.owner == job.owner).jobs();
    let is_it = |found: &SurveyedJob| found.selector.iter().any(|name| selector.covers(name));
    job.ranks.is_empty() && jobs().iter().any(is_it)
}

fn all_open_mpi_hosts(
    launcher: &Process,
    command: Option<DaemonCommand>,
    mut known: Vec<String>,
) -> Vec<String> {
    if command.as_ref().and_then(DaemonCommand::count) == Some(known.len()) {
        return known;
    }
    let all = (command.and_then(|command| command.listed_hosts()))
        .or_else(|| open_mpi_hosts::in_rank_table(launcher))
        .unwrap_or_else(|| offered_hosts::to_open_mpi(launcher));
    // Open MPI starts at most a few dozen shells itself.
    let is_new = |host: &String| !known.iter().any(|other| hosts::same(host, other));
    let new = all.into_iter().filter(is_new).collect_vec();
    known.extend(new.into_iter().filter(|host| !hosts::is_this_host(host)));
    known
}

fn holds_all(allocation: u32, hosts: &[String]) -> bool {
    let nodes = slurm::job(allocation).and_then(|job| hosts::parse_list(&job.nodes).ok());
    let nodes: HashSet<String> = nodes.into_iter().flatten().collect();
    hosts.iter().all(|host| nodes.contains(host))
}
