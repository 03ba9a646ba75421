//! Assembles a snapshot, storing equal things once.

use indexmap::{IndexMap, IndexSet};

use crate::{
    CommId, Communicator, Frame, FrameId, Gap, Job, RankSet, RankState, Snapshot, Stack, StackId,
    Tally, Variable,
};

#[derive(Debug, Default)]
pub struct SnapshotBuilder {
    frames: IndexSet<Frame>,
    stacks: IndexSet<Stack>,
    communicators: IndexMap<(u64, RankSet), Communicator>,
    ranks: Vec<RankState>,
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

    pub fn rank(&mut self, rank: RankState) {
        push_lean(&mut self.ranks, rank);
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
        self.finish_with(job, ranks)
    }

    /// Takes the ranks, in order, from the caller.
    pub(crate) fn finish_with(self, job: Job, mut ranks: Vec<RankState>) -> Snapshot {
        drop_agreeing_tallies(&mut ranks);
        let gaps = self.gaps.into_iter();
        let gaps = gaps.map(|(gap, ranks)| Gap { ranks, ..gap });
        let variables = self.variables.into_iter();
        let variables = variables.map(|(variable, ranks)| Variable { ranks, ..variable });
        Snapshot {
            job,
            ranks,
            communicators: self.communicators.into_values().collect(),
            stacks: self.stacks.into_iter().collect(),
            frames: self.frames.into_iter().collect(),
            gaps: gaps.collect(),
            variables: variables.collect(),
            ..Snapshot::default()
        }
    }
}

/// How many of the ranks before it a rank is compared with. Roles often alternate.
const NEIGHBOURS: usize = 4;

/// Appends a rank without spare capacity, and sharing what its threads do with earlier ranks.
pub(crate) fn push_lean(ranks: &mut Vec<RankState>, mut state: RankState) {
    for (index, thread) in state.threads.iter_mut().enumerate() {
        let neighbours = ranks.iter().rev().take(NEIGHBOURS);
        let mut peers = neighbours.filter_map(|other| other.threads.get(index));
        if let Some(alike) = peers.find(|other| other.activity == thread.activity) {
            thread.activity = alike.activity.clone();
        }
    }
    state.threads.shrink_to_fit();
    if let Some(mpi) = &mut state.mpi {
        mpi.requests.shrink_to_fit();
        mpi.unexpected.iter_mut().for_each(Vec::shrink_to_fit);
    }
    ranks.push(state);
}

/// Counts on which both sides agree say nothing, and there can be one for every pair of ranks.
fn drop_agreeing_tallies(ranks: &mut [RankState]) {
    fn of(state: &RankState) -> &[Tally] {
        let tallies = state.mpi.as_ref().and_then(|mpi| mpi.tallies.as_deref());
        tallies.unwrap_or_default()
    }
    fn lists(ranks: &mut [RankState]) -> impl Iterator<Item = &mut Vec<Tally>> {
        (ranks.iter_mut()).filter_map(|state| state.mpi.as_mut()?.tallies.as_mut())
    }
    let key = |tally: &Tally| (tally.comm, tally.peer);
    lists(ranks).for_each(|list| list.sort_by_key(key));
    let agrees = |rank, tally: &Tally| {
        let peer = ranks.binary_search_by_key(&tally.peer, |state| state.rank);
        let theirs = peer.map(|index| of(&ranks[index])).unwrap_or_default();
        let found = theirs.binary_search_by_key(&(tally.comm, rank), key);
        found.is_ok_and(|at| (theirs[at].sent, theirs[at].arrived) == (tally.arrived, tally.sent))
    };
    let agreeing: Vec<bool> = (ranks.iter())
        .flat_map(|state| of(state).iter().map(|tally| agrees(state.rank, tally)))
        .collect();
    let mut agreeing = agreeing.into_iter();
    for list in lists(ranks) {
        list.retain(|_| agreeing.next() == Some(false));
        list.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Condition, MpiState, Pid, Rank};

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
            builder.rank(RankState {
                rank: Rank(rank),
                host: "node".into(),
                pid: Pid(1),
                condition: Condition::Alive,
                progressed: false,
                threads: Vec::new(),
                mpi: Some(MpiState {
                    tallies: Some(tallies.collect()),
                    ..MpiState::default()
                }),
            });
        }
        let ranks = builder.finish(Job::default()).ranks.into_iter();
        let kept = ranks.map(|state| state.mpi.unwrap().tallies.unwrap());
        let peers: Vec<Vec<u32>> = kept
            .map(|all| all.iter().map(|t| t.peer.0).collect())
            .collect();
        assert_eq!(peers, [vec![2], vec![], vec![0]]);
    }
}
