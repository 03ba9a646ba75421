//! Finds the ranks that `--strict` did not reach.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use collectors::discovery::{self, BareRank, FoundJob};
use ledger::CheckIn;
use snapshot::{History, MOST_RANKS, PeerRule, Pid, Rank, RankSet, RankState, Snapshot, calls};
use tempfile::TempDir;

use super::delivery::Delivery;
use super::settings::Settings;
use crate::included::may_change_user;

/// The folder in which every rank in strict mode leaves a file, however short its life.
pub(super) struct CheckIns {
    folder: TempDir,
    /// The files of earlier tries.
    counted: HashSet<String>,
}

impl CheckIns {
    /// Beside the recorder, since a host that can load that may share its folder. `None` outside
    /// strict mode.
    pub fn beside(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let recorder = settings.recorder.as_ref().filter(|_| settings.strict);
        let Some(place) = recorder.and_then(|it| it.parent()) else {
            return Ok(None);
        };
        let mut builder = tempfile::Builder::new();
        builder.prefix("mpiwhy-strict-").rand_bytes(16);
        builder.permissions(Permissions::from_mode(0o700));
        let folder = (builder.tempdir_in(place))
            .or_else(|_| builder.tempdir())
            .context("--strict needs a folder for its ranks to check in at")?;
        if may_change_user() {
            // The ranks may then be another user's. Nothing is ever loaded or read from here.
            fs::set_permissions(&folder, Permissions::from_mode(0o1733))?;
        }
        let counted = HashSet::new();
        Ok(Some(Self { folder, counted }))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The ranks that failed to check in during the last try. A command that `succeeded` with no
    /// check-in at all lacks those of its largest job, which may be none.
    pub fn unchecked_ranks(
        &mut self,
        delivery: Option<&Delivery>,
        succeeded: bool,
        scans: &Scans,
    ) -> Option<RankSet> {
        let here = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let here = here.filter_map(|entry| entry.file_name().into_string().ok());
        let elsewhere = delivery.and_then(|it| it.list(self.folder()).ok());
        let names = here.chain(elsewhere.into_iter().flatten());
        let new = names.filter(|name| self.counted.insert(name.clone()));
        let all: Vec<_> = new.filter_map(|name| CheckIn::from_name(&name)).collect();
        let ranks = absent_from(&all).union(&scans.bare_ranks(&all));
        if all.is_empty() && succeeded {
            return Some(ranks.union(&RankSet::world(scans.largest_job.min(MOST_RANKS))));
        }
        Some(ranks).filter(|ranks| !ranks.is_empty())
    }
}

/// What the scans for jobs have seen of the ranks on this host.
#[derive(Default)]
pub(super) struct Scans {
    /// The most ranks that a launcher was seen to start or to be asked for.
    largest_job: u32,
    suspects: HashSet<BareRank>,
}

impl Scans {
    pub fn take_in(&mut self, job: &FoundJob, recorder: &Path) {
        self.largest_job = discovery::requested_size(job).max(self.largest_job);
        (self.suspects).extend(discovery::ranks_without_strict_mode(job, recorder));
    }

    /// A suspect whose wrapper, or a child of that, has checked in was only a helper: it loaded MPI
    /// and never started it.
    fn bare_ranks(&self, check_ins: &[CheckIn]) -> RankSet {
        let processes =
            |it: &CheckIn| [it.pid, it.parent].map(|pid| (Rank(it.rank), Pid(pid as i32)));
        let checked: HashSet<_> = check_ins.iter().flat_map(processes).collect();
        let is_helper = |it: &BareRank| {
            it.lineage
                .iter()
                .any(|&pid| checked.contains(&(it.rank, pid)))
        };
        let bare = self.suspects.iter().filter(|it| !is_helper(it));
        bare.map(|it| it.rank).collect()
    }
}

/// A world in which one rank got through Finalize had all of its ranks start. In one that was
/// aborted, some may never have had the time.
fn absent_from(check_ins: &[CheckIn]) -> RankSet {
    // By the size of the world and by rank, how often it started and how often it finished.
    let mut worlds: BTreeMap<u32, BTreeMap<u32, [u32; 2]>> = BTreeMap::new();
    for it in check_ins.iter().filter(|it| it.size <= MOST_RANKS) {
        let counts = worlds.entry(it.size).or_default().entry(it.rank);
        counts.or_default()[usize::from(it.is_final)] += 1;
    }
    let mut absent = RankSet::new();
    for (size, ranks) in worlds {
        let jobs = ranks.values().map(|[_, finished]| *finished).max();
        if let Some(jobs @ 1..) = jobs {
            let present = ranks.iter().filter(|(_, [started, _])| *started >= jobs);
            let present = present.map(|(&rank, _)| Rank(rank)).collect();
            absent.insert_all(&RankSet::world(size).difference(&present));
        }
    }
    absent
}

/// The ranks that run a real MPI in other than strict mode.
pub(super) fn lax_ranks(snapshot: &Snapshot) -> RankSet {
    let library = snapshot.job.library.as_ref();
    // It has no recorder, so only its check-ins tell.
    let is_included = library.is_some_and(|it| it.name == ledger::RUNTIME);
    let is_lax = |rank: &&RankState| {
        rank.mpi.is_some() && rank.is_past_init() && strict_history(rank).is_none()
    };
    let ranks = snapshot.ranks.iter().filter(|_| !is_included);
    ranks.filter(is_lax).map(|it| it.rank).collect()
}

/// Whether some ranks have put a barrier before a collective, in a job in which others do not.
pub(super) fn is_mismatched(snapshot: &Snapshot) -> bool {
    let histories = snapshot.ranks.iter().filter_map(strict_history);
    let mut collectives = histories.flat_map(|it| &it.collectives);
    collectives.any(|it| calls::of(&it.name).gets_strict_barrier())
        && !lax_ranks(snapshot).is_empty()
}

fn strict_history(rank: &RankState) -> Option<&History<PeerRule>> {
    rank.history().filter(|it| it.strict)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_ins(names: &str) -> Vec<CheckIn> {
        names.split(' ').filter_map(CheckIn::from_name).collect()
    }

    fn absent(names: &str) -> String {
        absent_from(&check_ins(names)).to_string()
    }

    #[test]
    fn only_its_own_check_in_clears_a_rank_that_was_seen_bare() {
        let (rank, lineage) = (Rank(1), vec![Pid(8), Pid(7)]);
        let mut scans = Scans::default();
        scans.suspects.insert(BareRank { rank, lineage });
        let bare = |names| scans.bare_ranks(&check_ins(names)).to_string();
        assert_eq!(bare("init.1.2.7.1"), "");
        assert_eq!(bare("init.1.2.9.7"), "");
        assert_eq!(bare("init.0.2.7.1 init.1.2.9.1"), "1");
    }

    #[test]
    fn a_call_that_may_precede_init_accuses_nobody() {
        let mut snapshot = testkit::sketch::sketch("0: T_init_thread\n1: Initialized\n2: Barrier");
        for rank in &mut snapshot.ranks {
            rank.mpi.as_mut().unwrap().thread_level = None;
        }
        assert_eq!(lax_ranks(&snapshot).to_string(), "2");
    }

    #[test]
    fn every_rank_of_a_finished_world_must_have_checked_in() {
        let whole = "init.0.2.7.1 init.1.2.8.1 finalize.0.2.7.1 finalize.1.2.8.1";
        assert_eq!(absent(whole), "");
        assert_eq!(absent("init.1.4.7.1 finalize.1.4.7.1"), "0,2-3");
        assert_eq!(
            absent(&format!("{whole} init.0.2.9.1 finalize.0.2.9.1")),
            "1"
        );
    }

    #[test]
    fn an_aborted_world_and_stray_files_accuse_nobody() {
        assert_eq!(
            absent("init.0.4.7.1 finalize.9.2.7.1 finalize.0.4294967295.7.1 0: x"),
            ""
        );
    }
}
