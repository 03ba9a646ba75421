//! Whom a call that opens or closes an epoch of a window waits for.

use std::collections::HashMap;

use snapshot::{
    Call, CommId, Epoch, EpochKind, Flow, Rank, RankSet, RankState, Snapshot, StackId, Stage, Wait,
};

use crate::facts::collectives::states_of;
use crate::proof::recorded::restate::history;

/// How many claims on a window's locks are gone through for one wait. More prove nothing.
const MOST_CLAIMS: usize = 256;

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
    pub(crate) rivals: RankSet,
    /// The wait lasts until one of `awaited` or `rivals` acts, provided that the target's library runs.
    pub(crate) is_certain: bool,
}

type Claims<'a> = Vec<(Rank, &'a Epoch)>;

pub struct Windows<'a> {
    snapshot: &'a Snapshot,
    /// By window and target, which is `None` for a lock on all.
    claims: HashMap<(CommId, Option<Rank>), Claims<'a>>,
    exclusive_claims: HashMap<CommId, Claims<'a>>,
    /// The ranks of which every epoch is known.
    listed: RankSet,
}

fn epochs(state: &RankState) -> Option<&[Epoch]> {
    history(state).filter(|it| it.is_counted)?.epochs.as_deref()
}

impl<'a> Windows<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut found = Self {
            snapshot,
            claims: HashMap::new(),
            exclusive_claims: HashMap::new(),
            listed: RankSet::new(),
        };
        for state in &snapshot.ranks {
            let Some(epochs) = epochs(state) else {
                continue;
            };
            found.listed.insert(state.rank);
            for epoch in epochs {
                let (target, exclusive) = match epoch.kind {
                    EpochKind::Lock { target, exclusive } => (Some(target), exclusive),
                    EpochKind::LockAll => (None, false),
                    EpochKind::Access(_) | EpochKind::Exposure(_) => continue,
                };
                let (window, claim) = (epoch.window, (state.rank, epoch));
                found
                    .claims
                    .entry((window, target))
                    .or_default()
                    .push(claim);
                if exclusive {
                    found
                        .exclusive_claims
                        .entry(window)
                        .or_default()
                        .push(claim);
                }
            }
        }
        found
    }

    pub fn wait(&self, state: &RankState, call: &Call) -> Option<WindowWait> {
        let Wait::Epoch(index) = call.wait else {
            return None;
        };
        let epoch = epochs(state)?.get(index as usize)?;
        let window = self.snapshot.communicator(epoch.window)?;
        let mut wait = WindowWait {
            window: epoch.window,
            kind: epoch.kind.clone(),
            awaited: RankSet::new(),
            taken_at: None,
            rivals: RankSet::new(),
            is_certain: !window.has_outsiders && window.members.is_subset(&self.listed),
        };
        match &epoch.kind {
            EpochKind::Exposure(origins) => {
                let count = |flows: &[Flow], peer| {
                    let flow = flows
                        .iter()
                        .find(|it| (it.comm, it.peer) == (epoch.window, peer));
                    flow.map_or(0, |it| it.sums.count)
                };
                let seen = &history(state)?.completions_seen;
                let done = states_of(self.snapshot, origins).filter(|origin| {
                    let made = history(origin).map(|it| count(&it.completions_made, state.rank));
                    made > Some(count(seen, origin.rank))
                });
                wait.awaited = origins.difference(&done.map(|it| it.rank).collect());
            }
            EpochKind::Access(targets) => {
                let is_posted = |it: &Epoch| {
                    it.window == epoch.window
                        && matches!(&it.kind, EpochKind::Exposure(to) if to.contains(state.rank))
                };
                let posted = states_of(self.snapshot, targets)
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
        for &(other, claim) in claims.by_ref().take(MOST_CLAIMS) {
            let excludes = matches!(
                claim.kind,
                EpochKind::Lock {
                    exclusive: true,
                    ..
                }
            );
            if other == rank || !(exclusive || excludes) {
                continue;
            } else if matches!(claim.stage, Stage::Open | Stage::Held) {
                wait.awaited.insert(other);
                wait.taken_at = wait.taken_at.or(claim.site);
                is_surely_held |= claim.stage == Stage::Held;
            } else {
                wait.rivals.insert(other);
            }
        }
        // A flush or an unlock may be a long transfer under a lock that the others only asked for.
        let is_kept_out = own.stage == Stage::Requested || is_surely_held;
        wait.is_certain &= is_kept_out && claims.next().is_none();
    }
}
