//! What the samples show of ranks that use PyTorch. None of it takes part in a proof.

mod movement;
mod waits;

use std::collections::HashMap;
use std::time::Duration;

use snapshot::{
    Activity, Doubt, GapKind, Library, Motion, Owner, Pid, RankState, Role, Snapshot, SystemWait,
    Thread, Tid,
};

use super::proof::Baseline;
use super::rank_process::RankProcess;
use super::sample::{Outcome, RankSample};
use crate::launchers::TORCHRUN;
use crate::process::task;
use movement::{Movement, has_moved, is_running, movement};

const MOST_EXTRA_SAMPLES: usize = 8;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Findings {
    uses_torch: bool,
    movements: HashMap<Pid, Movement>,
    waits: HashMap<(Pid, Tid), SystemWait>,
}

/// The ranks that have imported PyTorch, with their places in `outcomes`. A rank that is in an MPI
/// call is left to the MPI readers.
fn torch_ranks<'a>(
    processes: &'a [RankProcess],
    outcomes: &'a [Outcome],
) -> impl Iterator<Item = (usize, &'a RankSample)> {
    let all = processes.iter().zip(outcomes).enumerate();
    all.filter(|(_, (process, _))| matches!(process.python, Some(Ok(it)) if it.has_torch))
        .filter_map(|(index, (_, outcome))| Some((index, outcome.as_ref().ok()?)))
        .filter(|(_, rank)| !is_in_mpi(rank))
}

fn is_in_mpi(rank: &RankSample) -> bool {
    rank.threads.iter().any(|it| it.call.is_some())
}

/// The ranks that run and have not been seen to move, unless another has.
pub(super) fn busy_ranks(
    processes: &[RankProcess],
    baseline: &Baseline,
    last: &[Outcome],
) -> Vec<usize> {
    let ranks = || torch_ranks(processes, last);
    // A proof about MPI calls needs samples that were taken together.
    if last.iter().flatten().any(is_in_mpi) || ranks().any(|(_, rank)| has_moved(baseline, rank)) {
        return Vec::new();
    }
    let busy = ranks().filter(|(_, rank)| rank.threads.first().is_some_and(is_running));
    busy.map(|(index, _)| index).collect()
}

/// Samples busy ranks again, since two samples may both fall between two operations on tensors, or
/// in the same wait for a GPU. A later sample is kept only if it shows movement.
pub(super) fn catch_work(
    baseline: &Baseline,
    busy: &[usize],
    last: &mut [Outcome],
    mut hold: impl FnMut(&[usize]) -> std::io::Result<Vec<Outcome>>,
) -> std::io::Result<()> {
    for _ in (0..MOST_EXTRA_SAMPLES).take_while(|_| !busy.is_empty()) {
        std::thread::sleep(PAUSE);
        let mut later = busy.iter().zip(hold(busy)?);
        let moved = later.find(|(_, it)| {
            it.as_ref()
                .is_ok_and(|rank| !is_in_mpi(rank) && has_moved(baseline, rank))
        });
        if let Some((&index, outcome)) = moved {
            last[index] = outcome;
            break;
        }
    }
    Ok(())
}

impl Findings {
    pub fn of(processes: &[RankProcess], last: &[Outcome], baseline: Option<&Baseline>) -> Self {
        let mut findings = Self::default();
        for (_, rank) in torch_ranks(processes, last) {
            findings.uses_torch = true;
            let moved = baseline.and_then(|it| movement(it, rank));
            (findings.movements).extend(moved.map(|it| (rank.pid, it)));
            for thread in rank.threads.iter().filter(|it| !it.python.is_empty()) {
                let wait = waits::wait_of(thread, &rank.threads);
                (findings.waits).extend(wait.map(|it| ((rank.pid, thread.tid), it)));
            }
        }
        findings
    }

    pub fn add_to(mut self, snapshot: &mut Snapshot) {
        let has_begun_mpi = |state: &RankState| state.is_in_init() || state.is_past_init();
        let is_mpi = snapshot.ranks.iter().any(has_begun_mpi);
        let is_live = snapshot.job.is_live();
        for state in &mut snapshot.ranks {
            let pid = state.pid;
            let moved = self.movements.get(&pid);
            state.progressed |= moved.is_some_and(|&it| it == Movement::WentOn || !is_mpi);
            for thread in &mut state.threads {
                let holder = thread
                    .activity
                    .system_wait()
                    .and_then(SystemWait::awaited_thread);
                let wait = self.waits.remove(&(pid, thread.tid));
                if let Some(mut wait) = wait.filter(|_| holder.is_none()) {
                    if is_live && let SystemWait::DataLoader { children } = &mut wait {
                        *children = task::children(pid);
                    }
                    thread.activity = Activity::System(wait.into());
                }
            }
        }
        let is_torchrun = (snapshot.job.launcher.as_ref()).is_some_and(|it| it.name == TORCHRUN);
        if (self.uses_torch || is_torchrun) && !is_mpi {
            make_pytorch_job(snapshot);
        }
    }
}

/// Leaves out all about MPI, which some builds of PyTorch load and never start.
fn make_pytorch_job(snapshot: &mut Snapshot) {
    snapshot.job.library = Some(Library::pytorch());
    snapshot.communicators.clear();
    snapshot.gaps.retain(|gap| gap.kind() < GapKind::MpiState);
    let mut ranks = std::mem::take(&mut snapshot.ranks);
    for state in &mut ranks {
        state.mpi = None;
        for thread in &mut state.threads {
            if thread.role == Role::Worker && !runs_users_code(snapshot, thread) {
                thread.role = Role::Helper;
            }
            // PyTorch's own time limits can end any wait.
            if thread.motion == Motion::Settled {
                thread.motion = Motion::Unproved(Doubt::UnknownLibrary);
            }
        }
    }
    snapshot.ranks = ranks;
}

fn runs_users_code(snapshot: &Snapshot, thread: &Thread) -> bool {
    (thread.stack).is_none_or(|id| snapshot.frames_of(id).any(|it| it.owner == Owner::User))
}
