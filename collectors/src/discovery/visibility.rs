//! What a job's processes show of whether it can be watched, without a look at their memory.

use std::path::Path;

use object::{Object, ObjectSymbol, ReadCache};
use snapshot::calls::{self, Kind};
use snapshot::{Pid, Rank};

use super::job::{FoundJob, FoundRank};
use super::launch::RemoteShell;
use super::processes::{Linkage, Process, ProcessTree, linkage};
use crate::environment;
use crate::launchers::{self, Claims, SLURM_STEP_DAEMON, SRUN, is_daemon};
use crate::mpi::names::standard_name;
use crate::process::connections::connected_hosts;

/// Whether the job may have ranks that do not descend from its launcher on this host.
pub fn may_run_elsewhere(job: &FoundJob) -> bool {
    let Some(launcher) = &job.launcher else {
        return job.size > 1;
    };
    let tree = ProcessTree::read_families(&[launcher.pid]);
    let leads_away =
        |child: &Process| child.name == SRUN || RemoteShell::new(child.arguments()).is_some();
    is_daemon(&launcher.name)
        || tree
            .get(launcher.pid)
            .is_some_and(super::clients::is_client)
        || [SRUN, SLURM_STEP_DAEMON].contains(&&*launcher.name)
        || tree.children(launcher.pid).any(leads_away)
        || connected_hosts(launcher.pid) > 0
}

/// Whether the executable of a rank on this host calls `MPI_Init`, in C or in Fortran. To load
/// MPI shows less: libraries such as HDF5 bring it into serial programs.
pub fn calls_init(job: &FoundJob) -> bool {
    let is_init =
        |symbol: &str| standard_name(symbol).is_some_and(|it| calls::of(&it).kind == Kind::Init);
    let imports_it = |rank: &FoundRank| {
        let file = ReadCache::new(std::fs::File::open(format!("/proc/{}/exe", rank.pid)).ok()?);
        let elf = object::File::parse(&file).ok()?;
        let mut imports = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined);
        imports.any(|it| it.name().is_ok_and(is_init)).then_some(())
    };
    job.ranks.iter().any(|rank| imports_it(rank).is_some())
}

/// A process of a rank that has loaded MPI, and cannot run it in strict mode.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct BareRank {
    pub rank: Rank,
    /// The process, and the wrappers between it and its launcher.
    pub lineage: Vec<Pid>,
}

/// Of the launched ranks on this host.
pub fn ranks_without_strict_mode(job: &FoundJob, recorder: &Path) -> Vec<BareRank> {
    let recorder = format!("/{}", recorder.file_name().unwrap_or_default().display());
    let if_bare = |&FoundRank { rank, pid }: &FoundRank| {
        let process = Process::of(pid)?;
        let maps = process.maps();
        let environment = process.environment().ok()?;
        let variable = |name| environment::variable(&environment, name);
        // The included runtime needs no recorder.
        let is_included = variable(ledger::launch::RANK_VARIABLE).is_some();
        let is_asked = variable(ledger::STRICT_VARIABLE) == Some("1");
        let has_ledger = is_included || maps.contains(&recorder);
        if (is_asked && has_ledger) || linkage(&maps) != Linkage::Mpi {
            return None;
        }
        let claims = launchers::claims(&environment);
        // It may have ended since it was found.
        claims.iter().flatten().next()?;
        let lineage = lineage_with(&claims, &process);
        Some(BareRank { rank, lineage })
    };
    let launched = job.ranks.iter().filter(|_| job.launcher.is_some());
    launched.filter_map(if_bare).collect()
}

/// A process and its ancestors, short of the first that is known to have other claims.
fn lineage_with(claims: &Claims, process: &Process) -> Vec<Pid> {
    let (mut lineage, mut pid) = (vec![process.pid], process.parent);
    loop {
        let ancestor = Process::of(pid);
        let environment = ancestor.as_ref().and_then(|it| it.environment().ok());
        match ancestor.zip(environment.filter(|it| !it.is_empty())) {
            Some((_, environment)) if launchers::claims(&environment) != *claims => return lineage,
            Some((ancestor, _)) => lineage.push(std::mem::replace(&mut pid, ancestor.parent)),
            // It may be a wrapper that is ending, or starting the rank's program.
            None => return [lineage, vec![pid]].concat(),
        }
    }
}

/// How many ranks a launcher was asked for, or 0. It may be a guess from the command line.
pub fn requested_size(job: &FoundJob) -> u32 {
    let Some(launcher) = &job.launcher else {
        return 0;
    };
    let srun = (launcher.name == SRUN).then(|| Process::of(launcher.pid));
    let tasks = srun.flatten().and_then(|srun| {
        let inherited = || srun.variable("SLURM_NTASKS")?.parse().ok();
        tasks_in_components(&srun.arguments()).or_else(inherited)
    });
    tasks.unwrap_or(job.size)
}

fn tasks_in_components(words: &[String]) -> Option<u32> {
    let counts = words.split(|word| word == ":").filter_map(tasks_in);
    counts.reduce(u32::saturating_add)
}

fn tasks_in(words: &[String]) -> Option<u32> {
    words.iter().enumerate().find_map(|(index, word)| {
        let rest = word.strip_prefix("--ntasks").or(word.strip_prefix("-n"))?;
        match rest.trim_start_matches('=') {
            "" => words.get(index + 1)?.parse().ok(),
            count => count.parse().ok(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sruns_count_of_tasks_is_read_in_each_spelling() {
        let tasks = |line: &str| {
            tasks_in_components(&line.split(' ').map(String::from).collect::<Vec<_>>())
        };
        for line in ["-N2 -n3", "-n 3 app -n5", "--ntasks=3", "--ntasks 3"] {
            assert_eq!(tasks(line), Some(3), "{line}");
        }
        assert_eq!(tasks("-n1 ocean : -n 2 air"), Some(3));
        assert_eq!(tasks("--ntasks-per-node=3 app"), None);
    }
}
