//! Tells a job that makes no progress from one whose progress we cannot see.

use collectors::launchers::SRUN;
use snapshot::calls::Kind;
use snapshot::{Call, Condition, Launch, Missing, Phase, RankState, Snapshot, SystemWait};

/// Why a job may be at work although nothing was seen to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unseen {
    NoRanks,
    OtherHosts,
    NoMpi,
    NoWaitInPyTorch,
    /// The launcher's ranks are not those of one `MPI_COMM_WORLD`.
    OtherWorlds,
    Finalized,
    Connected,
    NoCounters,
}

/// What one snapshot does not tell.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct JobFacts {
    /// Every rank has been seen. A host that is lost after that is a fault of the job.
    pub was_ever_whole: bool,
    pub may_run_elsewhere: bool,
    /// Its other hosts are known, so a rank that is on none of them has ended.
    pub knows_hosts: bool,
    /// The program is known to call `MPI_Init`.
    pub calls_init: bool,
    pub counts_progress: bool,
    /// Other jobs of the same launcher are watched, and their progress counts as this one's.
    pub has_relatives: bool,
}

pub(super) fn unseen(snapshot: &Snapshot, facts: JobFacts) -> Option<Unseen> {
    let awaits_a_host = snapshot.launch.as_ref().is_some_and(awaits_a_host);
    if snapshot.ranks.is_empty() {
        return (!awaits_a_host).then_some(Unseen::NoRanks);
    }
    let waits = || snapshot.ranks.iter().flat_map(calls);
    // Ranks in `MPI_Init` show that the missing ones are not at work together with them.
    let is_starting = snapshot.ranks.iter().any(|it| it.is_in_init());
    let has_more =
        (facts.may_run_elsewhere && !facts.knows_hosts) || !snapshot.unreachable_hosts.is_empty();
    if has_more && !facts.was_ever_whole && !is_starting {
        return Some(Unseen::OtherHosts);
    }
    if snapshot.is_pytorch() {
        return unseen_in_pytorch(snapshot, facts);
    }
    if has_other_worlds(snapshot) {
        return Some(Unseen::OtherWorlds);
    }
    let is_past_finalize = |rank: &RankState| {
        phase(rank) == Some(Phase::Finalized) && rank.condition == Condition::Alive
    };
    let is_finalize = |call: &Call| call.properties().kind == Kind::Finalize;
    if snapshot.ranks.iter().any(is_past_finalize) && waits().all(is_finalize) {
        return Some(Unseen::Finalized);
    }
    if is_before_init(snapshot) {
        // `srun` launches all kinds of programs, and a lone one may never need MPI.
        let launcher = snapshot.job.launcher.as_ref();
        let is_meant_for_mpi = facts.calls_init && launcher.is_some_and(|it| it.name != SRUN);
        return (!is_meant_for_mpi).then_some(Unseen::NoMpi);
    }
    let has_outsiders = snapshot.communicators.iter().any(|it| it.has_outsiders);
    if has_outsiders && (!facts.has_relatives || facts.may_run_elsewhere) {
        return Some(Unseen::Connected);
    }
    (!facts.counts_progress && waits().next().is_none()).then_some(Unseen::NoCounters)
}

/// To import PyTorch shows no more than to load MPI does: the work may be in child processes.
fn unseen_in_pytorch(snapshot: &Snapshot, facts: JobFacts) -> Option<Unseen> {
    // Nothing leads from one `torchrun` to those on other hosts.
    if !facts.was_ever_whole && !facts.knows_hosts {
        return Some(Unseen::OtherHosts);
    }
    let threads = snapshot.ranks.iter().flat_map(|it| &it.threads);
    let mut waits = threads.filter_map(|it| it.activity.system_wait());
    let is_awaiting =
        waits.any(|it| matches!(it, SystemWait::Torch { .. } | SystemWait::DataLoader { .. }));
    (!is_awaiting).then_some(Unseen::NoWaitInPyTorch)
}

pub(super) fn is_before_init(snapshot: &Snapshot) -> bool {
    let has_begun = |rank: &RankState| rank.is_in_init() || rank.is_past_init();
    !snapshot.ranks.iter().any(has_begun)
}

/// Whether every rank is between Init and the end of Finalize.
pub(super) fn all_are_in_mpi(snapshot: &Snapshot) -> bool {
    let is_in_mpi = |rank| matches!(phase(rank), Some(Phase::Running | Phase::Finalizing));
    snapshot.ranks.iter().all(is_in_mpi)
}

/// Whether a remote shell has yet to bring up its daemon. Any other child of a launcher, such as
/// `srun`, may have had ranks started where we do not find them.
fn awaits_a_host(launch: &Launch) -> bool {
    launch.unanswered() > 0
        && launch.remote_hosts.iter().any(Option::is_some)
        && launch.processes.iter().all(|it| it.name != SRUN)
}

fn has_other_worlds(snapshot: &Snapshot) -> bool {
    let mut gaps = snapshot.gaps.iter();
    gaps.any(|gap| matches!(gap.missing, Missing::OtherWorld { .. }))
}

fn phase(rank: &RankState) -> Option<Phase> {
    Some(rank.mpi.as_ref()?.phase)
}

fn calls(rank: &RankState) -> impl Iterator<Item = &Call> {
    rank.threads.iter().filter_map(|it| it.activity.call())
}

#[cfg(test)]
mod tests {
    use snapshot::{
        Activity, Communicator, LaunchProcess, MpiState, Pid, Rank, Record, ThreadLevel,
    };

    use super::*;

    fn in_phase(phase: Phase) -> Snapshot {
        let rank = RankState::new(
            Rank(0),
            "n1".into(),
            Pid(7),
            Record {
                condition: Condition::Alive,
                progressed: false,
                threads: Vec::new(),
                mpi: Some(MpiState {
                    phase,
                    thread_level: Some(ThreadLevel::Single),
                    ..MpiState::default()
                }),
            },
        );
        Snapshot {
            ranks: vec![rank],
            ..Snapshot::default()
        }
    }

    const PLAIN: JobFacts = JobFacts {
        was_ever_whole: true,
        may_run_elsewhere: false,
        knows_hosts: false,
        calls_init: false,
        counts_progress: true,
        has_relatives: false,
    };

    #[test]
    fn computing_shows_as_a_stall_only_within_mpi_and_with_counters() {
        assert_eq!(unseen(&in_phase(Phase::Running), PLAIN), None);
        let mut blind = PLAIN;
        blind.counts_progress = false;
        for (phase, facts, why) in [
            (Phase::BeforeInit, PLAIN, Unseen::NoMpi),
            (Phase::Finalized, PLAIN, Unseen::Finalized),
            (Phase::Running, blind, Unseen::NoCounters),
        ] {
            assert_eq!(unseen(&in_phase(phase), facts), Some(why));
        }
    }

    #[test]
    fn a_pytorch_job_stalls_only_while_a_rank_waits_there() {
        let mut snapshot = testkit::sketch::sketch("0: computing");
        snapshot.job.library = Some(snapshot::Library::pytorch());
        assert_eq!(unseen(&snapshot, PLAIN), Some(Unseen::NoWaitInPyTorch));
        let (call, backend) = ("barrier".into(), None);
        let wait = SystemWait::Torch { call, backend };
        snapshot.ranks[0].threads[0].activity = Activity::System(wait.into());
        assert_eq!(unseen(&snapshot, PLAIN), None);
    }

    #[test]
    fn only_a_host_that_was_never_reached_excuses_a_stall() {
        let (mut snapshot, mut partial) = (in_phase(Phase::Running), PLAIN);
        partial.was_ever_whole = false;
        assert_eq!(unseen(&snapshot, partial), None);
        snapshot.unreachable_hosts.push("n2".into());
        assert_eq!(unseen(&snapshot, partial), Some(Unseen::OtherHosts));
        assert_eq!(unseen(&snapshot, PLAIN), None);
    }

    #[test]
    fn partners_in_another_job_excuse_a_stall_unless_they_are_watched_too() {
        let (mut snapshot, mut facts) = (in_phase(Phase::Running), PLAIN);
        snapshot.communicators.push(Communicator {
            has_outsiders: true,
            ..Communicator::default()
        });
        assert_eq!(unseen(&snapshot, facts), Some(Unseen::Connected));
        facts.has_relatives = true;
        assert_eq!(unseen(&snapshot, facts), None);
        facts.may_run_elsewhere = true;
        assert_eq!(unseen(&snapshot, facts), Some(Unseen::Connected));
    }

    #[test]
    fn a_launcher_without_ranks_stalls_only_on_a_silent_remote_shell() {
        let with_child = |name: &str, answered| {
            let child = LaunchProcess {
                pid: Pid(8),
                parent: Pid(7),
                name: name.into(),
                stack: None,
                activity: Activity::Unknown,
            };
            let launch = Some(Launch {
                processes: vec![child],
                remote_hosts: vec![Some("n2".into())],
                answered,
            });
            let snapshot = Snapshot {
                launch,
                ..Snapshot::default()
            };
            unseen(&snapshot, PLAIN)
        };
        assert_eq!(with_child("ssh", 0), None);
        assert_eq!(with_child("ssh", 1), Some(Unseen::NoRanks));
        assert_eq!(with_child("srun", 0), Some(Unseen::NoRanks));
    }
}
