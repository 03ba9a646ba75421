//! All the facts of one snapshot together.

use snapshot::{
    Call, Condition, Motion, Rank, RankSet, RankState, Record, Snapshot, Thread, parallel,
};

use super::callbacks::callback;
use super::collectives::{CollectiveId, Collectives};
use super::matching::{Matcher, Matching};
use super::ranks::ranks_where;
use super::requests::Awaited;
use super::threads::is_in_a_call;
use super::windows::{WindowWait, Windows};

/// What takes a pass over the job to work out. It borrows nothing, so it can be kept.
pub struct Index {
    pub matcher: Matcher,
    pub collectives: Collectives,
    pub windows: Windows,
    /// The ranks that were read.
    pub seen: RankSet,
    /// The ranks that were seen to move.
    pub moving: RankSet,
}

/// A snapshot with its index.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub snapshot: &'a Snapshot,
    pub index: &'a Index,
}

/// What a thread's MPI call waits for.
pub enum CallWait<'a> {
    Collective(CollectiveId),
    Window(WindowWait),
    /// There are none if it is in no call, or in one that was not read.
    Requests(Awaited<'a>),
}

impl Index {
    pub fn new(snapshot: &Snapshot) -> Self {
        let has_moved = |state: &RankState| {
            state.progressed || state.threads.iter().any(|it| it.motion == Motion::Moved)
        };
        let (collectives, (matcher, windows, seen, moved)) = parallel::both(
            snapshot.ranks.len(),
            || Collectives::new(snapshot),
            || {
                let [seen, moved] = [
                    ranks_where(snapshot, |_| true),
                    ranks_where(snapshot, has_moved),
                ];
                (Matcher::new(snapshot), Windows::new(snapshot), seen, moved)
            },
        );
        Self {
            matcher,
            collectives,
            windows,
            seen,
            moving: moved.union(&super::torch::computing_unawaited(snapshot)),
        }
    }
}

impl std::ops::Deref for Facts<'_> {
    type Target = Index;

    fn deref(&self) -> &Index {
        self.index
    }
}

impl<'f> Facts<'f> {
    pub fn matching(self) -> Matching<'f> {
        self.index.matcher.on(self.snapshot)
    }

    pub fn wait_of<'a>(self, state: &'a RankState, thread: &'a Thread) -> CallWait<'a> {
        let (call, world) = (
            thread.activity.call(),
            self.snapshot.job.world_of(state.rank),
        );
        if let Some(id) = call.and_then(|it| self.collectives.of_call(it, world)) {
            CallWait::Collective(id)
        } else if let Some(wait) = call.and_then(|it| self.windows.wait(self.snapshot, state, it)) {
            CallWait::Window(wait)
        } else {
            CallWait::Requests(Awaited::by(state, thread))
        }
    }

    pub fn unseen(self) -> RankSet {
        RankSet::world(self.snapshot.job.size).difference(&self.seen)
    }

    pub fn may_revoke(self) -> bool {
        let mut states = self.snapshot.ranks.iter().flat_map(|it| &it.mpi);
        states.any(|mpi| mpi.may_revoke)
    }

    /// Whether the rank's library is running, as it must be for a transfer to advance.
    pub fn is_inside_mpi(self, rank: Rank) -> bool {
        (self.snapshot.rank(rank)).is_some_and(|it| self.drives_mpi(it))
    }

    /// The same for the ranks of one record.
    pub fn drives_mpi(self, state: &Record) -> bool {
        let sleeps = |call: &Call| call.properties().goes_through_launcher();
        let drives = |it: &Thread| {
            is_in_a_call(it)
                && !it.activity.call().is_some_and(sleeps)
                && callback(self.snapshot, it).is_none()
        };
        state.condition == Condition::Alive && state.threads.iter().any(drives)
    }
}
