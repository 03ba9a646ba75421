//! The verdict, and all that explains it.

use schemars::JsonSchema;
use serde::Serialize;
use snapshot::{Motion, Rank, RankSet, RankState, Snapshot};

use crate::blame::causes::Cause;
use crate::blame::culprits::{self, Blame};
use crate::blame::outside::detour;
use crate::facts::collectives::Gathering;
use crate::proof::waits::{self, Facts};
use crate::views::groups::{self, Group};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VerdictKind {
    /// The job moved while it was watched.
    Progressing,
    /// Proved: some ranks can never go on.
    Deadlock,
    /// Nothing moved, but the job may only be slow.
    Stalled,
}

/// A rank's part in the trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Culprit,
    Victim,
    Bystander,
}

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub kind: VerdictKind,
    /// The ranks to open first. Empty if the job is progressing.
    pub culprits: RankSet,
    /// The other ranks that wait: for ever, in a deadlock.
    pub victims: RankSet,
    /// The ranks that were seen to move.
    pub moving: RankSet,
    /// The likeliest first.
    pub causes: Vec<Cause>,
    /// Culprits first. Every rank is in at least one.
    pub groups: Vec<Group>,
    pub gatherings: Vec<Gathering>,
    /// The groups of the whole job, once `groups` has been narrowed.
    unnarrowed: Option<Vec<Group>>,
}

impl VerdictKind {
    /// As in the JSON report.
    pub fn word(self) -> &'static str {
        match self {
            Self::Progressing => "progressing",
            Self::Deadlock => "deadlock",
            Self::Stalled => "stalled",
        }
    }
}

impl Diagnosis {
    /// Leaves only these ranks in `groups`. `snapshot` is the one that was diagnosed.
    pub fn narrow(&mut self, snapshot: &Snapshot, ranks: &RankSet) {
        let snapshot = &*crate::proof::recorded::restate::restate(snapshot);
        let groups = groups::group(&Facts::new(snapshot), self, Some(ranks));
        let before = std::mem::replace(&mut self.groups, groups);
        self.unnarrowed.get_or_insert(before);
    }

    /// The groups of the whole job, however it was narrowed.
    pub fn all_groups(&self) -> &[Group] {
        self.unnarrowed.as_ref().unwrap_or(&self.groups)
    }

    pub(crate) fn standing(&self, rank: Rank) -> Standing {
        if self.culprits.contains(rank) {
            Standing::Culprit
        } else if self.victims.contains(rank) {
            Standing::Victim
        } else {
            Standing::Bystander
        }
    }
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let snapshot = &*crate::proof::recorded::restate::restate(snapshot);
    let facts = Facts::new(snapshot);
    let moved = |state: &&RankState| {
        state.progressed || state.threads.iter().any(|t| t.motion == Motion::Moved)
    };
    let moving: RankSet = snapshot
        .ranks
        .iter()
        .filter(moved)
        .map(|s| s.rank)
        .collect();
    let (kind, mut blame) = judge(&facts, &moving);
    if kind != VerdictKind::Progressing {
        crate::facts::divergence::cite(&facts, &mut blame);
    }
    blame.causes.splice(..0, detour(snapshot, &blame.culprits));
    let mut diagnosis = Diagnosis {
        kind,
        victims: blame.waiting.difference(&blame.culprits),
        culprits: blame.culprits,
        moving,
        causes: blame.causes,
        groups: Vec::new(),
        gatherings: Vec::new(),
        unnarrowed: None,
    };
    diagnosis.groups = groups::group(&facts, &diagnosis, None);
    diagnosis.gatherings = facts.gatherings.into_vec();
    diagnosis
}

fn judge(facts: &Facts, moving: &RankSet) -> (VerdictKind, Blame) {
    let graph = waits::build(facts);
    if let Some(blocked) = waits::prove(facts, &graph) {
        let blame = culprits::of_deadlock(facts, &graph, &blocked);
        (VerdictKind::Deadlock, blame)
    } else if moving.is_empty() {
        let launch = crate::blame::launch::blame(facts.snapshot);
        (
            VerdictKind::Stalled,
            launch.unwrap_or_else(|| culprits::of_stall(facts, &graph)),
        )
    } else {
        (VerdictKind::Progressing, Blame::default())
    }
}
