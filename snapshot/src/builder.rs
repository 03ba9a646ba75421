//! Assembles a snapshot, storing equal things once.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::sharing::Records;
use crate::tallies;
use crate::{
    CommId, Communicator, Frame, FrameId, Gap, Job, RankSet, RankState, Snapshot, Stack, StackId,
    Variable,
};

#[derive(Debug, Default)]
pub struct SnapshotBuilder {
    frames: IndexSet<Frame, RandomState>,
    stacks: IndexSet<Stack, RandomState>,
    communicators: IndexMap<(u64, RankSet), Communicator>,
    ranks: Vec<RankState>,
    records: Records,
    gaps: IndexMap<Gap, RankSet>,
    /// The keys have no ranks.
    variables: IndexMap<Variable, RankSet>,
}

impl SnapshotBuilder {
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.insert_full(frame).0 as u32)
    }

    pub fn stack(&mut self, stack: Stack) -> StackId {
        StackId(self.stacks.insert_full(stack).0 as u32)
    }

    /// Adds one rank's view of a communicator. Names are local in MPI, so the first one given wins.
    pub fn communicator(&mut self, view: Communicator) -> CommId {
        let entry = self
            .communicators
            .entry((view.context, view.members.clone()));
        let id = CommId(entry.index() as u32);
        let known = entry.or_insert_with(|| view.clone());
        known.name = known.name.take().or(view.name);
        known.created_at = known.created_at.or(view.created_at);
        id
    }

    pub fn rank(&mut self, mut state: RankState) {
        state.record = self.records.share(state.record);
        self.ranks.push(state);
    }

    /// Adds a gap, joining it with those that differ only in their ranks.
    pub fn gap(&mut self, mut gap: Gap) {
        let ranks = std::mem::take(&mut gap.ranks);
        self.gaps.entry(gap).or_default().insert_all(&ranks);
    }

    /// Adds a value, joining it with those that differ only in their ranks.
    pub fn variable(&mut self, mut variable: Variable) {
        let ranks = std::mem::take(&mut variable.ranks);
        let known = self.variables.entry(variable).or_default();
        known.insert_all(&ranks);
    }

    pub fn finish(mut self, job: Job) -> Snapshot {
        let mut ranks = std::mem::take(&mut self.ranks);
        ranks.sort_by_key(|state| state.rank);
        self.records = Records::default();
        self.finish_with(job, ranks)
    }

    /// Takes the ranks, in order, from the caller.
    pub(crate) fn finish_with(self, job: Job, ranks: Vec<RankState>) -> Snapshot {
        let gaps = self.gaps.into_iter();
        let gaps = gaps.map(|(gap, ranks)| Gap { ranks, ..gap });
        let variables = self.variables.into_iter();
        let variables = variables.map(|(variable, ranks)| Variable { ranks, ..variable });
        let mut snapshot = Snapshot {
            job,
            ranks,
            communicators: self.communicators.into_values().collect(),
            stacks: self.stacks.into_iter().collect(),
            frames: self.frames.into_iter().collect(),
            gaps: gaps.collect(),
            variables: variables.collect(),
            ..Snapshot::default()
        };
        tallies::drop_agreeing(&mut snapshot);
        snapshot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Condition, MpiState, Pid, Rank, Record, Tally};

    fn communicator(context: u64, members: &str, name: Option<&str>) -> Communicator {
        Communicator {
            context,
            members: members.parse().unwrap(),
            name: name.map(String::from),
            ..Communicator::default()
        }
    }

    #[test]
    fn a_communicator_is_its_context_and_members() {
        let mut builder = SnapshotBuilder::default();
        let even = builder.communicator(communicator(3, "0,2", None));
        let odd = builder.communicator(communicator(3, "1,3", None));
        assert_ne!(even, odd);
        assert_eq!(
            builder.communicator(communicator(3, "0,2", Some("even"))),
            even
        );
        let snapshot = builder.finish(Job::default());
        assert_eq!(
            snapshot.communicator(even).unwrap().name.as_deref(),
            Some("even")
        );
    }

    #[test]
    fn only_tallies_that_disagree_are_kept() {
        let mut builder = SnapshotBuilder::default();
        let counts = [vec![(1, 5, 2), (2, 7, 0)], vec![(0, 2, 5)], vec![(0, 0, 6)]];
        for (rank, counts) in (0..).zip(counts) {
            let tallies = counts.into_iter().map(|(peer, sent, arrived)| Tally {
                comm: CommId(0),
                peer: Rank(peer),
                sent,
                arrived,
            });
            let mpi = MpiState {
                tallies: Some(tallies.collect()),
                ..MpiState::default()
            };
            let record = Record {
                mpi: Some(mpi.into()),
                ..Record::bare(Condition::Alive)
            };
            builder.rank(RankState::new(Rank(rank), "node".into(), Pid(1), record));
        }
        let ranks = builder.finish(Job::default()).ranks.into_iter();
        let kept = ranks.map(|it| it.mpi.as_ref().unwrap().of(it.rank).tallies.unwrap());
        let peers: Vec<Vec<u32>> = kept
            .map(|all| all.iter().map(|t| t.peer.0).collect())
            .collect();
        assert_eq!(peers, [vec![2], vec![], vec![0]]);
    }
}
