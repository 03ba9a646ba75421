//! SHIM: old names, each with what to use instead.

use snapshot::{CommId, Rank, RankSet, Snapshot};

use crate::blame::Absence;
pub use crate::facts::CollectiveId as GatheringId; // SHIM
use crate::facts::CollectiveOp;
pub use crate::facts::MatchState as Outlook; // SHIM
use crate::facts::Spread;
pub use crate::proof::WhyUnproved as Hindrance; // SHIM
use crate::views::Analysis;
use crate::views::Traffic;

// SHIM: `diagnosis.collectives()[id]`, a `CollectiveOp` with the same fields, but for the last two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gathering {
    pub name: Option<String>,
    pub comm: Option<CommId>,
    pub sequence: Option<u64>,
    pub roots: Vec<(Rank, RankSet)>,
    pub present: RankSet,
    pub absent: RankSet,
    pub ahead: RankSet,
    pub lag: Option<Spread<u64>>,
    pub at_the_disk: RankSet,
    pub nonblocking: bool,
    pub inferred: bool,
    pub absent_may_be_ahead: bool, // SHIM: `diagnosis.absences[id].may_be_ahead`
    pub debtors: RankSet,          // SHIM: `diagnosis.absences[id].sent_no_data`
}

impl Gathering {
    pub fn size(&self) -> usize {
        self.present.len() + self.absent.len() + self.ahead.len()
    }
}

pub(crate) fn gatherings(all: &[CollectiveOp], absences: &[Absence]) -> Vec<Gathering> {
    let join = |(op, absence): (CollectiveOp, &Absence)| Gathering {
        name: op.name,
        comm: op.comm,
        sequence: op.sequence,
        roots: op.roots,
        present: op.present,
        absent: op.absent,
        ahead: op.ahead,
        lag: op.lag,
        at_the_disk: op.at_the_disk,
        nonblocking: op.nonblocking,
        inferred: op.inferred,
        absent_may_be_ahead: absence.may_be_ahead,
        debtors: absence.sent_no_data.clone(),
    };
    all.iter().cloned().zip(absences).map(join).collect()
}

// SHIM: one `Analysis::of(snapshot)` for `has_moved()` and `may_be_deadlocked(snapshot)`, which
// covers a proved deadlock too, so the watchdog needs no `diagnose` for a look.
pub fn may_be_deadlocked(snapshot: &Snapshot) -> bool {
    Analysis::of(snapshot).may_be_deadlocked(snapshot)
}

// SHIM: `analysis.queues(snapshot, ranks, limit)`, with `diagnosis.analysis` where there is one.
pub fn queues_among(snapshot: &Snapshot, ranks: Option<&RankSet>, limit: usize) -> Vec<Traffic> {
    let world = RankSet::world(snapshot.job.size);
    Analysis::of(snapshot).queues(snapshot, ranks.unwrap_or(&world), limit)
}

// SHIM: `diagnosis.analysis.queues(snapshot, &rank.into(), limit)` for each rank.
pub fn queues_by_rank(
    snapshot: &Snapshot,
    ranks: &RankSet,
    limit: impl Fn(Rank) -> usize,
    mut visit: impl FnMut(Rank, Vec<Traffic>),
) {
    let analysis = Analysis::of(snapshot);
    for rank in ranks.iter().filter(|&it| snapshot.rank(it).is_some()) {
        visit(rank, analysis.queues(snapshot, &rank.into(), limit(rank)));
    }
}
