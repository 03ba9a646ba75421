//! Waits on a window, in words.

use analyzers::{Situation, WindowWait};
use snapshot::calls::{self, Kind};
use snapshot::{EpochKind, Rank, RankSet};

use super::grammar::prefixed;
use super::sentences::Sentences;
use super::shapes::Advice;

impl Sentences<'_> {
    /// What a call on a window waits for, to follow "waits".
    pub(super) fn window_wait(&self, wait: &WindowWait) -> String {
        let (names, awaited) = (self.names, &wait.awaited);
        let window = names.communicator(Some(wait.window));
        let epoch = |partner, call| match awaited.is_empty() {
            true => format!("on {window}; every {partner} has called {call}"),
            false => format!("for {} to call {call} on {window}", names.ranks(awaited)),
        };
        let lock = match wait.kind {
            EpochKind::Lock { target, exclusive } => match exclusive {
                true => format!(
                    "an exclusive lock on {}'s part of {window}",
                    names.rank(target)
                ),
                false => format!("a shared lock on {}'s part of {window}", names.rank(target)),
            },
            EpochKind::LockAll => format!("a shared lock on all of {window}"),
            EpochKind::Access(_) => return epoch("target", "MPI_Win_post"),
            EpochKind::Exposure(_) => return epoch("origin", "MPI_Win_complete"),
        };
        match awaited.is_empty() {
            true => format!("with or for {lock}; no other rank is seen to hold one that conflicts"),
            false => format!(
                "for {lock}; {} it{}",
                names.subject(awaited, "has locked", "have locked"),
                prefixed(" at ", names.call_site(wait.taken_at))
            ),
        }
    }

    pub(super) fn held_window(&self, rank: Rank, wait: &WindowWait) -> Advice {
        let fix = match wait.kind {
            EpochKind::Lock { .. } | EpochKind::LockAll => {
                "Call MPI_Win_unlock before any call that waits for other ranks, and take several \
                 locks in one agreed order."
            }
            EpochKind::Access(_) | EpochKind::Exposure(_) => {
                "Call MPI_Win_post before MPI_Win_start, and MPI_Win_complete before MPI_Win_wait. \
                 Each origin must be in its target's group, and each target in its origin's."
            }
        };
        let (wanted, others) = (self.window_wait(wait), self.roster(&wait.awaited));
        (
            format!("{} waits {wanted}, and {others}.", self.names.rank(rank)),
            fix,
        )
    }

    /// For calls that could not be read, if the first of them takes a lock.
    pub(super) fn unread_lock(&self, ranks: &RankSet) -> Option<Advice> {
        let Situation::Mpi(call) = &self.group_of(ranks.first()?)?.situation else {
            return None;
        };
        let explanation = format!(
            "another rank holds a lock on the window, though we could not read which: {}.",
            self.roster(ranks)
        );
        let fix = "Look for an MPI_Win_lock whose MPI_Win_unlock comes only after the call that \
                   the other ranks are in, and unlock before that call.";
        matches!(calls::of(call).kind, Kind::Lock | Kind::LockAll).then_some((explanation, fix))
    }
}
