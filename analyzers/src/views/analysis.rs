//! What is worked out once for a snapshot, and read by every view.

use std::fmt;
use std::sync::OnceLock;

use snapshot::{Condition, RankSet, Snapshot, Thread, edit_records};

use super::traffic::{self, Traffic};
use crate::blame::{Describer, Strays, VerdictKind};
use crate::facts::{Facts, Index, is_in_a_call, ranks_where, states_of};
use crate::proof::{Proof, index_of, is_deadlocked_at_worst, restate};

/// It borrows nothing, so that it can be kept beside its snapshot. Each method must be given that
/// same snapshot. What only some views need is worked out when the first of them asks.
pub struct Analysis {
    /// What is read instead of the snapshot of a recorded job.
    restated: Option<Snapshot>,
    pub(crate) index: Index,
    proof: OnceLock<Proof>,
    strays: OnceLock<Strays>,
}

impl Analysis {
    pub fn of(snapshot: &Snapshot) -> Self {
        let restated = match as_recorded(snapshot) {
            Some(recorded) => restate(&recorded).or(Some(recorded)),
            None => restate(snapshot),
        };
        Self {
            index: index_of(restated.as_ref().unwrap_or(snapshot)),
            restated,
            proof: OnceLock::new(),
            strays: OnceLock::new(),
        }
    }

    pub(crate) fn facts<'a>(&'a self, snapshot: &'a Snapshot) -> Facts<'a> {
        Facts {
            snapshot: self.restated.as_ref().unwrap_or(snapshot),
            index: &self.index,
        }
    }

    pub(crate) fn proof(&self, snapshot: &Snapshot) -> &Proof {
        self.proof.get_or_init(|| Proof::new(self.facts(snapshot)))
    }

    pub(crate) fn describer<'a>(&'a self, snapshot: &'a Snapshot) -> Describer<'a> {
        let facts = self.facts(snapshot);
        let strays = self.strays.get_or_init(Strays::default);
        Describer { facts, strays }
    }

    /// They are large, and only a view of queues or of some ranks needs them after the diagnosis.
    pub(crate) fn drop_strays(&mut self) {
        self.strays.take();
    }

    /// Whether any rank was seen to move.
    pub fn has_moved(&self) -> bool {
        !self.index.moving.is_empty()
    }

    /// The ranks that did not move, and stayed in one blocking call.
    pub fn blocked(&self, snapshot: &Snapshot) -> RankSet {
        let waits = |it: &Thread| is_in_a_call(it) && it.motion.has_stayed();
        let waiting = ranks_where(snapshot, |state| state.threads.iter().any(waits));
        waiting.difference(&self.index.moving)
    }

    pub fn verdict(&self, snapshot: &Snapshot) -> VerdictKind {
        if self.proof(snapshot).is_deadlock {
            VerdictKind::Deadlock
        } else if self.has_moved() {
            VerdictKind::Progressing
        } else {
            VerdictKind::Stalled
        }
    }

    /// Whether a deadlock is proved, or reading the libraries' queues might prove one. This must
    /// only ever lead to a closer look.
    pub fn may_be_deadlocked(&self, snapshot: &Snapshot) -> bool {
        self.proof(snapshot).is_deadlock
            || (self.restated.is_some() && is_deadlocked_at_worst(snapshot, self.facts(snapshot)))
    }

    /// The sends, receives and unreceived messages of `ranks`. Each of the three takes at most
    /// `limit` lines where blurring tags, sizes and peers can achieve that.
    pub fn queues(&self, snapshot: &Snapshot, ranks: &RankSet, limit: usize) -> Vec<Traffic> {
        let describer = self.describer(snapshot);
        traffic::queues(states_of(describer.facts.snapshot, ranks), describer, limit)
    }
}

/// A job whose ranks have died, as it was while they made their last records.
fn as_recorded(snapshot: &Snapshot) -> Option<Snapshot> {
    snapshot.context.last_records.as_ref()?;
    let mut recorded = snapshot.clone();
    edit_records(&mut recorded.ranks, |it| it.condition = Condition::Alive);
    Some(recorded)
}

impl fmt::Debug for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Analysis").finish_non_exhaustive()
    }
}
