//! What runs under one process. These are cheap enough to ask several times a second.

use std::collections::HashSet;

use snapshot::Pid;

use super::job::FoundJob;
use super::launch;
use super::processes::{Linkage, Process, ProcessTree};
use super::survey::Survey;

/// The jobs among the descendants of `top`. No launcher is `top` itself, or above it.
///
/// An `srun` is a job without ranks, whether or not its tasks use MPI.
pub fn jobs_under(top: Pid) -> Vec<FoundJob> {
    let tree = ProcessTree::read_families(&[top]);
    let mut family = tree.family(top);
    family.retain(|process| process.pid != top);
    let below: HashSet<Pid> = family.iter().map(|process| process.pid).collect();
    let found = Survey::of_family(&tree, top, |_| true).jobs();
    let mut jobs: Vec<FoundJob> = found.into_iter().map(|found| found.job).collect();
    jobs.retain_mut(|job| {
        job.launcher.take_if(|it| !below.contains(&it.pid));
        // A daemon that a rank left behind has the rank's variables too.
        let mut ranks = job.pids().filter_map(|pid| tree.get(pid));
        job.launcher.is_some() || ranks.any(|rank| rank.linkage() != Linkage::Other)
    });
    jobs.extend(launch::without_ranks(&tree, &family, &jobs));
    jobs.extend(launch::steps(&tree, &family));
    jobs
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
