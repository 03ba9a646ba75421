//! The verdict, and all that explains it.

use snapshot::{RankSet, Snapshot, parallel};

use super::analysis::Analysis;
use super::groups::{Group, group};
use super::parting::{Parting, parting};
use crate::blame::{Absence, Cause, Context, VerdictKind, absences, explain};
use crate::facts::CollectiveOp;
use crate::proof::Doubts;

#[derive(Debug)]
pub struct Diagnosis {
    pub kind: VerdictKind,
    /// The ranks to open first. Empty if the job is progressing.
    pub culprits: RankSet,
    /// The other ranks that wait: for ever, in a deadlock.
    pub victims: RankSet,
    /// The ranks that were seen to move.
    pub moving: RankSet,
    /// The ranks that stayed in one blocking call.
    pub blocked: RankSet,
    /// The likeliest first.
    pub causes: Vec<Cause>,
    pub parting: Option<Parting>,
    /// Culprits first. Every rank is in at least one.
    pub groups: Vec<Group>,
    /// One for each of [`Self::collectives`].
    pub absences: Vec<Absence>,
    /// What it was made from, for further views of the same snapshot.
    pub analysis: Analysis,
    /// The groups of the whole job, once `groups` has been narrowed.
    unnarrowed: Option<Vec<Group>>,
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let mut analysis = Analysis::of(snapshot);
    let (kind, proof) = (analysis.verdict(snapshot), analysis.proof(snapshot));
    let (facts, describer) = (analysis.facts(snapshot), analysis.describer(snapshot));
    let absences = absences(facts, &proof.collectives);
    let context = Context {
        facts,
        describer,
        proof,
        doubts: Doubts::new(facts.snapshot),
        absences: &absences,
    };
    let blame = explain(&context, snapshot, kind);
    let victims = blame.waiting.difference(&blame.culprits);
    let (groups, (parting, blocked)) = parallel::both(
        snapshot.ranks.len(),
        || group(describer, &blame.culprits, &victims, None),
        || {
            let parting = parting(snapshot, blame.causes.first(), &blame.culprits, &victims);
            (parting, analysis.blocked(snapshot))
        },
    );
    analysis.drop_strays();
    Diagnosis {
        kind,
        groups,
        parting,
        culprits: blame.culprits,
        victims,
        moving: analysis.index.moving.clone(),
        blocked,
        causes: blame.causes,
        absences,
        analysis,
        unnarrowed: None,
    }
}

impl Diagnosis {
    /// The ranks that died before the others, if that is the likely cause.
    pub fn went_first(&self) -> Option<&RankSet> {
        match self.causes.first()? {
            Cause::WentFirst(ranks) => Some(ranks),
            _ => None,
        }
    }

    /// The collective operations that some rank is in.
    pub fn collectives(&self) -> &[CollectiveOp] {
        &self.analysis.index.collectives.all
    }

    /// Leaves only these ranks in `groups`. `snapshot` is the one that was diagnosed.
    pub fn narrow(&mut self, snapshot: &Snapshot, ranks: &RankSet) {
        let describer = self.analysis.describer(snapshot);
        let groups = group(describer, &self.culprits, &self.victims, Some(ranks));
        let before = std::mem::replace(&mut self.groups, groups);
        self.unnarrowed.get_or_insert(before);
    }

    /// The groups of the whole job, however it was narrowed.
    pub fn all_groups(&self) -> &[Group] {
        self.unnarrowed.as_ref().unwrap_or(&self.groups)
    }
}
