//! Recognizes the usual mistakes in the cycles that hold a job up. A cause is a likely reading
//! of the facts; no verdict depends on one.
//!
//! To add a cause, give it a variant and a name here, and recognize it in [`of_cycles`] if it shows
//! in a cycle of waits, or else in [`of_culprits`].

use std::cmp::Reverse;

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use snapshot::calls::DataFlow;
use snapshot::{Circumstance, EpochKind, Lock, Peer, Rank, RankSet, RankState, Thread};

use super::context::{Context, Cycles};
use super::near_misses::{Difference, NearMiss, Pending};
use super::needs::Needs;
use super::neighbours::one_sided;
use super::skipped::has_skipped;
use crate::facts::{
    Awaited, CallWait, CollectiveId, CollectiveOp, Divergence, HashSet, OneSided, Place,
    UnevenCounts, WindowWait, awaited_outside_mpi, holder, polls, ranks_with, states_of,
    telling_threads,
};
use crate::proof::{Party, WhyUnproved};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Each rank on the cycle sends before it receives. This is the smallest of the sends.
    HeadToHeadSends(Pending),
    /// A rank waits for itself to receive this.
    SendToSelf(Pending),
    /// Each rank on the cycle is in a blocking receive.
    ReceivesFirst,
    /// The cycle is of sends and receives that are not meant for each other.
    CrossedOrder,
    NearMiss(Pending, NearMiss),
    /// At least one of these receives is owed a message.
    NeverSent(Vec<Pending>),
    NeverReceived(Pending),
    /// A rank waits for this send to leave its buffer.
    StillBuffered(Pending),
    Misfit(Misfit),
    MissingFromCollective(CollectiveId),
    DifferentCollectives(CollectiveId, CollectiveId),
    CommunicatorOrder(Vec<CollectiveId>),
    AlreadyInFinalize(CollectiveId),
    /// Each of these lacks a neighbour, a member of its group or the other leader.
    MissingPartners(Vec<CollectiveId>),
    /// It waits for a neighbour that does not list it in return.
    OneSidedNeighbours(CollectiveId, OneSided),
    /// It may need others than its members, none of whom is known to be missing.
    UnansweredMeeting(CollectiveId),
    Diverged(Divergence),
    OutOfStep(OutOfStep),
    /// These ranks wait for a message that a library exchanges for itself.
    InLibrary(RankSet),
    /// This rank waits for a window's lock, or for its partners in an epoch.
    Window(Rank, WindowWait),
    /// Without strict mode, this call of this rank might have returned.
    ExposedByStrict {
        rank: Rank,
        call: String,
        is_send: bool,
    },
    /// Every member has joined, yet it does not end.
    UnfinishedCollective(CollectiveId),
    /// Sends and receives match, yet they do not end.
    UnfinishedTransfer {
        ranks: RankSet,
        example: (Rank, Rank),
    },
    /// Threads of these ranks wait for each other's locks.
    LockCycle(RankSet),
    /// A thread of these ranks waits in MPI with a lock that another thread needs.
    LockHeldInMpi(RankSet, Lock),
    /// The ranks run the program's own code inside an MPI call, the first of them here.
    InCallback(RankSet, Place),
    OutsideMpi(RankSet),
    /// They loop around a call that tests for something.
    Polling(RankSet),
    PolledCollective(super::polled::PolledCollective),
    LeftTest(Box<super::test_suites::LeftTest>),
    /// Where ranks go round, in a job that moves.
    Loops(Vec<super::loops::Loop>),
    /// They got where they are by an exception, a signal or an exit.
    Detour(RankSet, Circumstance),
    Ended(RankSet),
    /// One of these died before all other ranks.
    WentFirst(RankSet),
    /// The launcher killed all ranks, among them the one whose call had failed.
    ErrorInMpi,
    Stopped(RankSet),
    Unseen(RankSet),
    /// The ranks are in calls of which too little could be read. They need not be the culprits,
    /// and there may be none.
    Unreadable(RankSet),
    /// Nothing is known but one stack of each rank.
    OnlyStacks(super::contrast::Contrast),
    /// These ranks wait for processes that are no part of the job, as far as it was found.
    Outsiders(RankSet),
    /// The job has not finished starting. `awaited` have not reached `MPI_Init`.
    Launch {
        in_init: RankSet,
        awaited: RankSet,
    },
    /// The ranks seem to wait for each other, but that is not proved.
    UnprovedCycle(WhyUnproved),
    Torch(TorchCause),
}

/// A collective that MPI paired although the ranks came to it from different lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfStep {
    pub comm: snapshot::CommId,
    pub sequence: u64,
    /// The ranks that came by one path, each set with the call of its lowest. The smaller is first.
    pub sides: Vec<(RankSet, snapshot::PastCollective)>,
    /// The side that went on to make the other's call after this one.
    pub made_extra: Option<usize>,
}

/// How the arguments of a collective do not fit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    Roots(CollectiveId),
    Counts(UnevenCounts),
    /// They were not read, but every member is in it and none sends what another waits for.
    Unread(CollectiveId),
}

/// Why ranks wait in PyTorch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TorchCause {
    /// These ranks do something else.
    Absent(RankSet),
    /// These wait at other places than the largest group. They are all, if no group is the largest.
    Apart(RankSet),
    /// All wait at one place.
    Together,
}

impl Cause {
    /// The cause's `kind` in a report.
    pub fn name(&self) -> &'static str {
        match self {
            Self::HeadToHeadSends(_) => "head_to_head_sends",
            Self::OnlyStacks(contrast) => contrast.name(),
            Self::SendToSelf(_) => "send_to_self",
            Self::ReceivesFirst => "receives_first",
            Self::CrossedOrder => "crossed_order",
            Self::NearMiss(_, miss) => match miss.difference {
                Difference::Tag => "tag_mismatch",
                Difference::Communicator => "communicator_mismatch",
                Difference::Source | Difference::Destination => "peer_mismatch",
            },
            Self::NeverSent(_) => "never_sent",
            Self::NeverReceived(_) => "never_received",
            Self::StillBuffered(_) => "still_buffered",
            Self::Misfit(Misfit::Roots(_)) => "different_roots",
            Self::Misfit(Misfit::Counts(_)) => "different_counts",
            Self::Misfit(Misfit::Unread(_)) => "different_arguments",
            Self::MissingFromCollective(_) => "missing_from_collective",
            Self::DifferentCollectives(..) => "different_collectives",
            Self::CommunicatorOrder(_) => "communicator_order",
            Self::AlreadyInFinalize(_) => "already_in_finalize",
            Self::Diverged(_) | Self::OutOfStep(_) => "diverged",
            Self::InLibrary(_) => "library_call",
            Self::MissingPartners(_) => "missing_partners",
            Self::OneSidedNeighbours(..) => "one_sided_neighbours",
            Self::UnansweredMeeting(_) => "unanswered_meeting",
            Self::Window(_, wait) => match wait.kind {
                EpochKind::Lock { .. } | EpochKind::LockAll => "window_lock",
                EpochKind::Access(_) | EpochKind::Exposure(_) => "window_epoch",
            },
            Self::ExposedByStrict { .. } => "exposed_by_strict",
            Self::UnfinishedCollective(_) => "unfinished_collective",
            Self::UnfinishedTransfer { .. } => "unfinished_transfer",
            Self::LockCycle(_) => "lock_cycle",
            Self::LockHeldInMpi(..) => "lock_held_in_mpi",
            Self::InCallback(..) => "in_callback",
            Self::OutsideMpi(_) => "outside_mpi",
            Self::Polling(_) => "polling",
            Self::PolledCollective(_) => "polled_collective",
            Self::LeftTest(_) => "left_test",
            Self::Loops(_) => "loop",
            Self::Detour(_, Circumstance::Crash { .. }) => "crashed",
            Self::Detour(..) => "detour",
            Self::Ended(_) => "ended",
            Self::WentFirst(_) => "went_first",
            Self::ErrorInMpi => "error_in_mpi",
            Self::Stopped(_) => "stopped",
            Self::Unseen(_) => "unseen",
            Self::Unreadable(_) => "unreadable",
            Self::Outsiders(_) => "outsiders",
            Self::Launch { .. } => "launch",
            Self::UnprovedCycle(_) => "unproved_cycle",
            Self::Torch(TorchCause::Absent(_)) => "torch_absent",
            Self::Torch(TorchCause::Apart(_)) => "torch_different_calls",
            Self::Torch(TorchCause::Together) => "torch_same_call",
        }
    }
}

/// The likeliest first.
pub fn of_cycles(cx: &Context, cycles: &Cycles) -> Vec<Cause> {
    let mut causes = match of_other_waits(cx, cycles) {
        Some(cause) => vec![cause],
        None => of_calls(cx, cycles),
    };
    causes.extend(of_strict_mode(cx, cycles));
    causes
}

/// What the culprits themselves show, which goes before every other cause: the most telling way in
/// which some of them left the program's plain flow.
pub fn of_culprits(cx: &Context, culprits: &RankSet) -> Option<Cause> {
    use Circumstance::{Destructor, ExitHandler, InterpreterShutdown, Polling};
    let snapshot = cx.facts.snapshot;
    let threads = states_of(snapshot, culprits).flat_map(telling_threads);
    let all = threads.flat_map(|thread| &thread.circumstances);
    let all = all.filter(|it| **it != Circumstance::Critical && !it.is_of_children());
    let telling = all.filter(|it| !matches!(it, Destructor | Polling { .. }));
    let first = telling.min()?;
    let has_it = |thread: &Thread| thread.circumstances.contains(first);
    // Some programs always finalize at exit. It is a story only where ranks differ in it.
    let is_routine = matches!(first, ExitHandler | InterpreterShutdown)
        && (snapshot.ranks.iter()).all(|state| state.threads.iter().any(has_it));
    (!is_routine).then(|| Cause::Detour(ranks_with(snapshot, culprits, has_it), first.clone()))
}

fn ranks_on(cx: &Context, cycles: &Cycles, holds: impl Fn(&RankState, &Thread) -> bool) -> RankSet {
    let threads = cx.threads_on(cycles).filter(|(state, it)| holds(state, it));
    threads.map(|(state, _)| state.rank).collect()
}

/// Cycles through waits for something other than messages and collectives.
fn of_other_waits(cx: &Context, cycles: &Cycles) -> Option<Cause> {
    let mut threads = cx.threads_on(cycles);
    if threads.all(|(state, it)| holder(state, it).is_some()) {
        return Some(Cause::LockCycle(cycles.ranks.clone()));
    }
    let outside = ranks_on(cx, cycles, |state, it| {
        it.activity.system_wait().is_some() && !awaited_outside_mpi(state, it).is_empty()
    });
    if !outside.is_empty() {
        return Some(Cause::OutsideMpi(outside));
    }
    cycles.nodes.iter().find_map(|&node| {
        let &Party::Window(rank, index) = cx.party(node) else {
            return None;
        };
        let (state, thread) = Party::Thread(rank, index).thread(cx.facts.snapshot)?;
        match cx.facts.wait_of(state, thread) {
            CallWait::Window(wait) => Some(Cause::Window(rank, wait)),
            _ => None,
        }
    })
}

fn of_calls(cx: &Context, cycles: &Cycles) -> Vec<Cause> {
    let collective = |&node: &NodeIndex| match *cx.party(node) {
        Party::Collective(id) => Some(id),
        _ => None,
    };
    let collectives = cycles.nodes.iter().filter_map(collective).collect_vec();
    let needs = Needs::on(cx, cycles);
    if needs.is_empty() {
        let pollers = ranks_on(cx, cycles, |_, thread| polls(thread));
        if !pollers.is_empty() {
            return vec![Cause::Polling(pollers)];
        }
    }
    // A mistake in an envelope explains more.
    if let (Some(send), None) = (needs.buffered, needs.mistake) {
        return vec![Cause::StillBuffered(send)];
    }
    let of_messages = of_messages(needs, collectives.is_empty());
    let causes = match (of_messages, of_collectives(cx, collectives)) {
        (Some(cause @ Cause::NeverSent(_)), Some(skip @ Cause::MissingFromCollective(id)))
            if was_skipped(cx, cycles, id) =>
        {
            vec![skip, cause]
        }
        // A rank that is stuck on a message misses the next collective as a matter of course.
        (Some(cause), Some(Cause::MissingFromCollective(_))) => vec![cause],
        (Some(cause), Some(partners @ Cause::MissingPartners(_))) => vec![cause, partners],
        (Some(cause @ Cause::NearMiss(..)), _) => vec![cause],
        (Some(cause), Some(finalize @ Cause::AlreadyInFinalize(_))) => vec![cause, finalize],
        (of_messages, of_collectives) => of_collectives.or(of_messages).into_iter().collect(),
    };
    let of_locks = cx.lock_held_in_mpi(&cycles.ranks);
    let of_locks = of_locks.map(|(ranks, lock)| Cause::LockHeldInMpi(ranks, lock));
    of_locks.into_iter().chain(causes).collect()
}

fn was_skipped(cx: &Context, cycles: &Cycles, id: CollectiveId) -> bool {
    let op = &cx.facts.collectives[id];
    has_skipped(
        cx.facts.snapshot,
        op,
        &op.behind.intersection(&cycles.ranks),
    ) == Some(true)
}

fn of_messages(needs: Needs, messages_only: bool) -> Option<Cause> {
    if let Some((need, miss)) = needs.mistake {
        return Some(Cause::NearMiss(need, miss));
    }
    // Whoever holds a message of the next round is the one who was left behind.
    if let Some(need) = needs.left_behind {
        return Some(Cause::NeverSent(vec![need]));
    }
    Some(match (needs.smallest_send, needs.receives) {
        (None, 0) => return None,
        (Some(send), 0) if send.envelope.peer == Peer::Rank(send.rank) => Cause::SendToSelf(send),
        (Some(send), 0) if messages_only => Cause::HeadToHeadSends(send),
        (Some(send), 0) => Cause::NeverReceived(send),
        (Some(_), _) if messages_only => Cause::CrossedOrder,
        (_, 2..) if !needs.is_beyond_receives => Cause::ReceivesFirst,
        // The ranks that are held up in turn all lack the same sort of message.
        _ => Cause::NeverSent(needs.rarest_receives),
    })
}

fn of_collectives(cx: &Context, mut ids: Vec<CollectiveId>) -> Option<Cause> {
    let get = |id: CollectiveId| &cx.facts.collectives[id];
    ids.sort_by_key(|&id| Reverse(get(id).present.len()));
    let &largest = ids.first()?;
    if let Some((id, pair)) = one_sided(cx.facts, &ids) {
        return Some(Cause::OneSidedNeighbours(id, pair));
    }
    let unmet = ids.iter().copied().filter(|&id| get(id).unmet().is_some());
    if let unmet @ [_, ..] = &unmet
        .sorted_by_key(|&id| get(id).present.first())
        .collect_vec()[..]
    {
        return Some(Cause::MissingPartners(unmet.to_vec()));
    }
    if let Some(&id) = ids.iter().find(|&&id| cx.absences[id].only_those_skipped) {
        return Some(Cause::MissingFromCollective(id));
    }
    if let Some(&id) = ids.iter().find(|&&id| get(id).is_finalize()) {
        return Some(Cause::AlreadyInFinalize(id));
    }
    let shares_comm = |&&id: &&CollectiveId| get(id).comm == get(largest).comm;
    let one_call = ids.iter().map(|&id| &get(id).name).all_equal();
    Some(match ids[1..].iter().find(shares_comm) {
        // The members of the other may have been through this one, with other counts.
        Some(&other) => match [largest, other].map(|id| cx.absences[id].unanswered.is_none()) {
            [false, true] => Cause::MissingFromCollective(largest),
            [true, false] => Cause::MissingFromCollective(other),
            _ => Cause::DifferentCollectives(largest, other),
        },
        None if ids.len() > 2 || (ids.len() == 2 && one_call) => Cause::CommunicatorOrder(ids),
        None => Cause::MissingFromCollective(largest),
    })
}

/// A call on the cycles that only strict mode made wait.
fn of_strict_mode(cx: &Context, cycles: &Cycles) -> Option<Cause> {
    // A thread has an edge for every request that it awaits.
    let mut asked = HashSet::default();
    cycles.edges.iter().find_map(|&(from, to)| {
        let (state, thread) = cx.thread(from).filter(|(state, _)| state.is_strict())?;
        let (rank, call) = (state.rank, thread.activity.call()?);
        let is_send = match *cx.party(to) {
            Party::Collective(id) if may_return_early(&cx.facts.collectives[id], rank) => false,
            Party::Rank(_) if asked.insert(from) && awaits_only_strict_sends(state, thread) => true,
            _ => return None,
        };
        let call = call.name.clone();
        Some(Cause::ExposedByStrict {
            rank,
            call,
            is_send,
        })
    })
}

/// Whether a library may let `rank` leave although the absent members have not come.
fn may_return_early(op: &CollectiveOp, rank: Rank) -> bool {
    match (op.properties().data_flow(), &op.roots[..]) {
        (Some(DataFlow::FromRoot), &[(root, _)]) => !op.absent.contains(root),
        (Some(DataFlow::ToRoot), &[(root, _)]) => rank != root,
        (Some(DataFlow::Prefix), _) => op.absent.first() > Some(rank),
        _ => false,
    }
}

fn awaits_only_strict_sends(state: &RankState, thread: &Thread) -> bool {
    let ids = Awaited::by(state, thread).ids;
    let made_strict = state.history().into_iter().flat_map(|it| &it.made_strict);
    let made_strict: HashSet<_> = made_strict.collect();
    !ids.is_empty() && ids.iter().all(|id| made_strict.contains(id))
}
