//! What a job's processes show of whether it can be watched, without a look at their memory.

use std::path::Path;

use object::{Object, ObjectSymbol, ReadCache};
use snapshot::RankSet;
use snapshot::calls::{self, Kind};

use super::job::{FoundJob, FoundRank};
use super::launch::RemoteShell;
use super::processes::{Linkage, Process, ProcessTree, linkage};
use crate::environment;
use crate::launchers::{SLURM_STEP_DAEMON, SRUN, is_daemon};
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

/// The launched ranks on this host that have loaded MPI, and cannot run it in strict mode.
pub fn ranks_without_strict_mode(job: &FoundJob, recorder: &Path) -> RankSet {
    let recorder = format!("/{}", recorder.file_name().unwrap_or_default().display());
    let lacks_it = |rank: &&FoundRank| {
        let Some(process) = Process::of(rank.pid) else {
            return false;
        };
        let maps = process.maps();
        let environment = process.environment().unwrap_or_default();
        let has_ended = environment.is_empty();
        let variable = |name| environment::variable(&environment, name);
        // The included runtime needs no recorder.
        let is_included = variable(ledger::launch::RANK_VARIABLE).is_some();
        let is_asked = variable(ledger::STRICT_VARIABLE) == Some("1");
        let has_ledger = is_included || maps.contains(&recorder);
        let has_mpi = linkage(&maps) == Linkage::Mpi;
        !has_ended && has_mpi && !(is_asked && has_ledger)
    };
    let launched = job.ranks.iter().filter(|_| job.launcher.is_some());
    launched.filter(lacks_it).map(|it| it.rank).collect()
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
