//! What runs under one process. These are cheap enough to ask several times a second.

use std::collections::HashSet;

use snapshot::{Pid, Rank};

use super::clients::is_client;
use super::find::{idle_launchers, our_jobs};
use super::job::{FoundJob, FoundRank};
use super::launch;
use super::processes::{Linkage, Process, ProcessTree};
use super::survey::Survey;

/// The jobs among the descendants of `top`, and those that a daemon runs for one of them.
/// No launcher is `top` itself, or above it.
///
/// An `srun` is a job without ranks, whether or not its tasks use MPI.
pub fn jobs_under(top: Pid) -> Vec<FoundJob> {
    let mut tree = ProcessTree::read_families(&[top]);
    let has_client = tree.family(top).into_iter().any(is_client);
    if has_client {
        tree = ProcessTree::read();
    }
    let mut family = tree.family(top);
    family.retain(|process| process.pid != top);
    let below: HashSet<Pid> = family.iter().map(|process| process.pid).collect();
    let found = match has_client {
        true => our_jobs(&tree),
        false => Survey::of_family(&tree, top, |_| true).jobs(),
    };
    let mut jobs: Vec<FoundJob> = found.into_iter().map(|found| found.job).collect();
    jobs.retain_mut(|job| {
        job.launcher.take_if(|it| !below.contains(&it.pid));
        // A daemon that a rank left behind has the rank's variables too.
        let mut ranks = job
            .pids()
            .filter(|pid| below.contains(pid))
            .filter_map(|pid| tree.get(pid));
        job.launcher.is_some() || ranks.any(|rank| rank.linkage() != Linkage::Other)
    });
    jobs.extend(idle_launchers(&tree, &family, &jobs));
    jobs.extend(launch::steps(&tree, &family));
    jobs
}

/// `top` and its descendants other than ourselves, numbered as if they were ranks.
pub fn as_job(top: Pid) -> Option<FoundJob> {
    let tree = ProcessTree::read_families(&[top]);
    let pids = tree.family(top).into_iter().map(|process| process.pid);
    let others = pids.filter(|pid| pid.0 != nix::unistd::getpid().as_raw());
    let numbered = (0..).map(Rank).zip(others);
    let ranks: Vec<_> = numbered
        .map(|(rank, pid)| FoundRank { rank, pid })
        .collect();
    Some(FoundJob {
        size: ranks.len() as u32,
        owner: tree.get(ranks.first()?.pid)?.owner,
        ranks,
        ..FoundJob::default()
    })
}

/// Whether it is a process like the workers of PyTorch's data loaders.
pub fn is_loader_worker(pid: Pid) -> bool {
    Process::of(pid).is_some_and(|it| it.is_pool_worker() && it.linkage() == Linkage::Torch)
}

/// Those of `tops` that are alive, and all their descendants.
pub fn families(tops: &[Pid]) -> Vec<Pid> {
    let tree = ProcessTree::read_families(tops);
    let mut found = HashSet::new();
    for &top in tops {
        if !found.contains(&top) {
            found.extend(tree.family(top).iter().map(|process| process.pid));
        }
    }
    found.into_iter().collect()
}

/// The orphans of a job's ranks that `adopter` has adopted, if the launcher names its jobs.
pub fn strays(job: &FoundJob, adopter: Pid) -> Vec<Pid> {
    let tree = ProcessTree::read_families(&[adopter]);
    let names_of = |process: &Process| {
        (process.claims()).map(|claim| claim.map(|it| it.job).unwrap_or_default())
    };
    let rank = job.pids().find_map(|pid| tree.get(pid));
    let names = rank.map(names_of);
    // Names that the adopter has too were inherited, and tell nothing.
    if names == tree.get(adopter).map(names_of) {
        return Vec::new();
    }
    let is_stray = |it: &&Process| it.parent == adopter && Some(names_of(it)) == names;
    let family = tree.family(adopter).into_iter();
    family.filter(is_stray).map(|process| process.pid).collect()
}
