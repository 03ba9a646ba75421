//! Whether a collective operation holds its members until the absent ones come.

use snapshot::calls::{DataFlow, Kind};
use snapshot::shared::Request;
use snapshot::{
    Certainty, CommId, Condition, Operation, Peer, Rank, RankSet, RankState, Snapshot, parallel,
};

use super::doubts::{Doubts, WhyUnproved};
use super::hidden_members::Visibility;
use super::partners;
use crate::facts::{CollectiveOp, Facts, MatchState, Matching, Member, states_of};

/// How firmly one operation holds its members.
#[derive(Clone, Default)]
pub struct CollectiveWait {
    /// It might advance although no absent member acts.
    pub may_advance: bool,
    /// The standard keeps its members from leaving, whatever the library does.
    pub must_wait: bool,
    /// Otherwise, why the library's state does not show that they wait for the absent ones.
    pub doubt: Option<WhyUnproved>,
    /// Absent members without each of which it cannot end. If there is none, any might do.
    pub essential: RankSet,
    /// It synchronizes, but a member that seems absent may be inside it unseen.
    pub may_hide_a_member: bool,
    /// A member whose undelivered bytes may let another leave without the absent ones.
    pub backlogged: Option<Rank>,
    /// Pairs of ranks between which one of its messages is matched or travelling.
    pub transfers: Vec<(Rank, Rank)>,
    /// A member whose requests were not all read.
    partly_read: Option<Rank>,
    /// Some member shows none of its messages, as when hardware or shared memory carries it out.
    lacks_steps: bool,
}

/// One for each operation.
pub fn waits(facts: Facts, doubts: &Doubts) -> Vec<CollectiveWait> {
    let (snapshot, operations) = (facts.snapshot, &facts.collectives.all);
    let of_members = parallel::by_ranges(snapshot.ranks.len(), |places| {
        let mut waits = vec![CollectiveWait::default(); operations.len()];
        let states = &snapshot.ranks[places];
        (facts.collectives).visit_members(snapshot, states, |id, member, is_first| {
            waits[id].add_member(member, is_first, facts.matching(), doubts);
        });
        waits
    });
    let mut of_members = of_members.into_iter();
    let mut waits = of_members.next().unwrap_or_default();
    for later in of_members {
        (waits.iter_mut().zip(later)).for_each(|(wait, later)| wait.add_members(later));
    }
    let visibility = Visibility::new(snapshot, operations);
    for (wait, op) in waits.iter_mut().zip(operations) {
        wait.may_advance |= may_advance_unseen(op, snapshot);
        wait.apply_the_standard(op, snapshot, &visibility);
        if wait.essential.is_empty() {
            let entered = op.present.union(&op.ahead);
            wait.backlogged = entered.intersection(&facts.matcher.backlogged).first();
            wait.may_advance |= wait.backlogged.is_some();
        }
        wait.doubt = (doubts.of_members(op.comm))
            .or_else(|| partners::doubt(facts, op, wait.lacks_steps))
            .or_else(|| wait.find_doubt(op, snapshot, doubts));
    }
    waits
}

impl CollectiveWait {
    /// Whether nothing but an absent member can end it.
    pub fn binds(&self) -> bool {
        !self.may_advance && self.doubt.is_none()
    }

    fn add_member(&mut self, member: &Member, is_first: bool, matcher: Matching, doubts: &Doubts) {
        let (state, rank) = (member.state, member.state.rank);
        self.may_advance |=
            member.is_active || state.progressed || state.condition != Condition::Alive;
        if !matcher.fully_read.contains(rank) {
            self.partly_read.get_or_insert(rank);
        }
        if state.mpi.is_none() {
            return;
        }
        let mut steps = member.steps(is_first).peekable();
        self.lacks_steps |= is_first && steps.peek().is_none();
        for step in steps {
            let found = matcher.visible_state(rank, step);
            if found == MatchState::Unmatched && self.doubt.is_none() {
                self.doubt = doubts.of_request(rank, step);
            }
            self.may_advance |= found != MatchState::Unmatched;
            if found >= MatchState::InTransit
                && let Some(Peer::Rank(peer)) = step.envelope_of(rank).map(|it| it.peer)
            {
                self.transfers.push((rank, peer));
            }
        }
        if let Some(sender) = (member.key.comm).and_then(|it| matcher.sender_in_transit(rank, it)) {
            self.may_advance = true;
            self.transfers.push((rank, sender));
        }
    }

    /// `later` has been given only [`Self::add_member`], with higher ranks.
    fn add_members(&mut self, later: Self) {
        self.may_advance |= later.may_advance;
        self.lacks_steps |= later.lacks_steps;
        self.partly_read = self.partly_read.or(later.partly_read);
        self.doubt = self.doubt.or(later.doubt);
        self.transfers.extend(later.transfers);
    }

    /// Finds the absent members that the operation cannot do without.
    fn apply_the_standard(&mut self, op: &CollectiveOp, snapshot: &Snapshot, seen: &Visibility) {
        let (call, present) = (op.properties(), || states_of(snapshot, &op.present));
        let comm = op.comm.and_then(|id| snapshot.communicator(id));
        // One group of an intercommunicator need not wait for its own members.
        let is_inter = comm.is_some_and(|comm| comm.first_group.is_some());
        let root = match op.roots[..] {
            [(root, _)] if !call.has_varying_counts() => RankSet::from(root),
            _ => RankSet::new(),
        };
        self.essential = match call.data_flow() {
            _ if is_inter || present().any(|it| is_empty(it, op.comm, op.sequence)) => {
                RankSet::new()
            }
            _ if call.synchronizes() => {
                // A rank that has left Finalize waits for no other.
                self.may_hide_a_member = !op.is_finalize() && seen.may_hide_a_member(op, comm);
                match self.may_hide_a_member {
                    true => op.behind.clone(),
                    false => op.behind.union(&op.uncounted),
                }
            }
            Some(DataFlow::FromRoot) => op.behind.intersection(&root),
            Some(DataFlow::ToRoot) if op.present == root => op.behind.clone(),
            _ => RankSet::new(),
        };
        // Without counts, an absent member may have been through, with its data still on the way.
        let needs_a_latecomer = !self.essential.is_empty() && self.essential.is_subset(&op.behind);
        self.must_wait = op.is_finalize()
            || (needs_a_latecomer && !call.synchronizes_by_custom())
            || (call.gets_strict_barrier() && present().all(|it| it.is_strict()) && !is_inter);
    }

    /// The members that have joined may still be passing data, to each other or from one that has
    /// left. Where that is not seen, [`super::recorded`] has asked the library already.
    fn find_doubt(
        &self,
        op: &CollectiveOp,
        snapshot: &Snapshot,
        doubts: &Doubts,
    ) -> Option<WhyUnproved> {
        if op.properties().goes_through_launcher() {
            return Some(WhyUnproved::ThroughLauncher);
        }
        if self.must_wait || hides_internal_traffic(snapshot.rank(op.present.first()?)?) {
            return None;
        }
        let (members, call) = (&snapshot.communicator(op.comm?)?.members, op.properties());
        let has_no_transfer = call.is_barrier() || (op.present.len() == 1 && call.synchronizes());
        let hidden = self.partly_read.filter(|_| !has_no_transfer);
        let unseen = match self.lacks_steps {
            true => doubts.between_hosts(members),
            false => doubts.on_communicator(op.comm),
        };
        (unseen.or(hidden.map(WhyUnproved::HiddenSteps))).or(self.doubt)
    }
}

/// Whether something that the members' messages do not show may end the operation.
fn may_advance_unseen(op: &CollectiveOp, snapshot: &Snapshot) -> bool {
    let comm = op.comm.and_then(|id| snapshot.communicator(id));
    let uncounted = || states_of(snapshot, &op.uncounted);
    op.inferred
        || op.calls_back
        || op.may_be_split
        || !op.at_the_disk.is_empty()
        || op.properties().kind == Kind::Init
        || comm.is_some_and(|comm| comm.has_outsiders)
        // With no count and no traffic seen, a member that is late looks like one passing data on.
        || (op.comm.is_some() && uncounted().any(hides_internal_traffic))
        // A member whose requests were not all read may have started it unseen.
        || (op.nonblocking && uncounted().any(may_hide_a_collective))
}

fn hides_internal_traffic(state: &RankState) -> bool {
    (state.mpi.as_ref()).is_some_and(|mpi| !mpi.sees_internal_traffic())
}

fn may_hide_a_collective(state: &RankState) -> bool {
    let vague = |request: &Request| match &request.operation {
        Operation::Collective(_, part) => {
            part.comm.is_none() || request.certainty == Certainty::Inferred
        }
        operation => *operation == Operation::Other,
    };
    let mpi = state.mpi.as_ref();
    mpi.is_none_or(|mpi| !mpi.requests_complete || mpi.requests.iter().any(vague))
}

/// Whether the rank's past shows a collective to move no data, and so to need no other member.
pub fn is_empty(state: &RankState, comm: Option<CommId>, sequence: Option<u64>) -> bool {
    let mut past = state.past_collectives().iter();
    past.any(|it| (Some(it.comm), Some(it.sequence), it.bytes) == (comm, sequence, Some(0)))
}
