//! Whom a call that opens or closes an epoch of a window waits for.

use snapshot::shared::Flow;
use snapshot::{
    Call, CommId, Epoch, EpochKind, Rank, RankSet, RankState, Snapshot, StackId, Stage, Wait,
};

use super::ranks::states_of;
use super::tables::HashMap;

/// A wait in `MPI_Win_lock`, `MPI_Win_start`, `MPI_Win_wait` or the like.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowWait {
    pub window: CommId,
    pub kind: EpochKind,
    /// Who holds a conflicting lock, has yet to post, or has yet to complete.
    pub awaited: RankSet,
    /// Where the first of them took its lock.
    pub taken_at: Option<StackId>,
    /// Others that have asked for a conflicting lock, and may have got it just now.
    pub(crate) contenders: RankSet,
    /// The wait lasts until one of `awaited` or `contenders` acts, provided that the target's
    /// library runs.
    pub(crate) is_certain: bool,
}

/// A lock that a rank has asked for.
#[derive(Clone, Copy)]
struct Claim {
    rank: Rank,
    exclusive: bool,
    stage: Stage,
    site: Option<StackId>,
}

#[derive(Default)]
pub struct Windows {
    /// By window and target, which is `None` for a lock on all.
    claims: HashMap<(CommId, Option<Rank>), Vec<Claim>>,
    exclusive_claims: HashMap<CommId, Vec<Claim>>,
    /// The ranks of which every epoch is known.
    listed: RankSet,
}

fn epochs(state: &RankState) -> Option<&[Epoch]> {
    let history = state.history().filter(|it| it.is_counted)?;
    history.epochs.as_deref()
}

impl Windows {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut found = Self::default();
        for state in &snapshot.ranks {
            if let Some(epochs) = epochs(state) {
                found.listed.insert(state.rank);
                epochs.iter().for_each(|it| found.add(state.rank, it));
            }
        }
        found
    }

    fn add(&mut self, rank: Rank, epoch: &Epoch) {
        let (target, exclusive) = match epoch.kind {
            EpochKind::Lock { target, exclusive } => (Some(target), exclusive),
            EpochKind::LockAll => (None, false),
            EpochKind::Access(_) | EpochKind::Exposure(_) => return,
        };
        let claim = Claim {
            rank,
            exclusive,
            stage: epoch.stage,
            site: epoch.site,
        };
        let window = epoch.window;
        self.claims.entry((window, target)).or_default().push(claim);
        if exclusive {
            self.exclusive_claims.entry(window).or_default().push(claim);
        }
    }

    pub fn wait(&self, snapshot: &Snapshot, state: &RankState, call: &Call) -> Option<WindowWait> {
        let Wait::Epoch(index) = call.wait else {
            return None;
        };
        let epoch = epochs(state)?.get(index as usize)?;
        let window = snapshot.communicator(epoch.window)?;
        let mut wait = WindowWait {
            window: epoch.window,
            kind: epoch.kind.clone(),
            awaited: RankSet::new(),
            taken_at: None,
            contenders: RankSet::new(),
            is_certain: !(window.has_outsiders || window.is_inferred)
                && window.members.is_subset(&self.listed),
        };
        match &epoch.kind {
            EpochKind::Exposure(origins) => {
                let count = |flows: &[Flow], own, peer| {
                    let is_its = |it: &&Flow| (it.comm, it.peer.of(own)) == (epoch.window, peer);
                    flows.iter().find(is_its).map_or(0, |it| it.sums.count)
                };
                let seen = &state.history()?.completions_seen;
                let done = states_of(snapshot, origins).filter(|origin| {
                    let made = origin.history().map(|it| &it.completions_made);
                    made.is_some_and(|made| {
                        count(made, origin.rank, state.rank) > count(seen, state.rank, origin.rank)
                    })
                });
                wait.awaited = origins.difference(&done.map(|it| it.rank).collect());
            }
            EpochKind::Access(targets) => {
                let is_posted = |it: &Epoch| {
                    it.window == epoch.window
                        && matches!(&it.kind, EpochKind::Exposure(to) if to.contains(state.rank))
                };
                let posted = states_of(snapshot, targets)
                    .filter(|target| epochs(target).is_some_and(|all| all.iter().any(is_posted)));
                wait.awaited = targets.difference(&posted.map(|it| it.rank).collect());
                // Closing the epoch may be a long transfer to a target that has posted.
                wait.is_certain &= epoch.stage == Stage::Requested || wait.awaited == *targets;
            }
            EpochKind::Lock { .. } | EpochKind::LockAll => {
                self.find_holders(state.rank, epoch, &mut wait);
            }
        }
        Some(wait)
    }

    fn find_holders(&self, rank: Rank, own: &Epoch, wait: &mut WindowWait) {
        let on = |target| self.claims.get(&(own.window, target));
        let (lists, exclusive) = match own.kind {
            EpochKind::Lock { target, exclusive } => (
                [on(Some(target)), on(None).filter(|_| exclusive)],
                exclusive,
            ),
            _ => ([self.exclusive_claims.get(&own.window), None], false),
        };
        let mut claims = lists.into_iter().flatten().flatten();
        let mut is_surely_held = false;
        for claim in claims.by_ref().take(snapshot::MOST_LOCK_CLAIMS) {
            if claim.rank == rank || !(exclusive || claim.exclusive) {
                continue;
            } else if matches!(claim.stage, Stage::Open | Stage::Held) {
                wait.awaited.insert(claim.rank);
                wait.taken_at = wait.taken_at.or(claim.site);
                is_surely_held |= claim.stage == Stage::Held;
            } else {
                wait.contenders.insert(claim.rank);
            }
        }
        // A flush or an unlock may be a long transfer under a lock that the others only asked for.
        let is_kept_out = own.stage == Stage::Requested || is_surely_held;
        wait.is_certain &= is_kept_out && claims.next().is_none();
    }
}
