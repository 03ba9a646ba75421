//! Recognizes the usual mistakes in the cycles that hold a job up. A cause is a likely reading
//! of the facts; no verdict depends on one.

use std::cmp::Reverse;

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use snapshot::{Circumstance, Doubt, EpochKind, Lock, Motion, Peer, Rank, RankSet, Thread};

use crate::blame::culprits::thread_ranks;
use crate::blame::outside::{awaited_ranks, polling_call, possibly_tested};
use crate::facts::collectives::GatheringId;
use crate::facts::divergence::Divergence;
use crate::facts::matching::{Difference, Direction, NearMiss, Outlook, Pending};
use crate::facts::stacks::Place;
use crate::facts::threads::{holder, lock_held_in_mpi};
use crate::facts::windows::WindowWait;
use crate::proof::graph::{Graph, Party};
use crate::proof::waits::{Facts, awaited, callers, is_in_a_call};

/// How many operations a cause cites.
const EXAMPLES: usize = 3;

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
    MissingFromCollective(GatheringId),
    DifferentCollectives(GatheringId, GatheringId),
    CommunicatorOrder(Vec<GatheringId>),
    AlreadyInFinalize(GatheringId),
    Diverged(Divergence),
    /// This rank waits for a window's lock, or for its partners in an epoch.
    Window(Rank, WindowWait),
    /// Without strict mode, this call of this rank might have returned.
    ExposedByStrict {
        rank: Rank,
        call: String,
        is_send: bool,
    },
    /// Every member has joined, yet it does not end.
    UnfinishedCollective(GatheringId),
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
    /// They got where they are by an exception, a signal or an exit.
    Detour(RankSet, Circumstance),
    Ended(RankSet),
    Stopped(RankSet),
    Unseen(RankSet),
    /// The ranks are in calls of which too little could be read.
    Unreadable(RankSet),
    /// The job has not finished starting. `awaited` have not reached `MPI_Init`.
    Launch {
        in_init: RankSet,
        awaited: RankSet,
    },
    /// The ranks seem to wait for each other, but that is not proved.
    UnprovedCycle(Hindrance),
}

/// What keeps a cycle from being a proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    Unsettled(Rank, Doubt),
    /// This rank polls, and may give up or do something else in between.
    Polling(Rank),
    /// Another thread of this rank could still call MPI.
    OtherThread(Rank),
    /// This rank's call may be ended by a request of an unknown kind.
    UnreadRequest(Rank),
    /// This rank's TCP connection holds bytes whose delivery may end a wait.
    Undelivered(Rank),
    /// These ranks are on different hosts, and nothing shows what is on its way between them.
    BetweenHosts(Rank, Rank),
    /// Nothing shows that this rank's send waits for a receive, rather than for its transport.
    Unannounced(Rank),
    /// This rank may be exchanging data with the members that have joined its collective.
    HiddenSteps(Rank),
    /// A rank that is not waiting, or is on another host, may revoke a communicator.
    Revocation,
    /// Something that was not read, or a rank outside the cycle, could end one of the waits.
    Unknowns,
}

impl Cause {
    /// The cause's `kind` in a report.
    pub fn name(&self) -> &'static str {
        match self {
            Self::HeadToHeadSends(_) => "head_to_head_sends",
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
            Self::MissingFromCollective(_) => "missing_from_collective",
            Self::DifferentCollectives(..) => "different_collectives",
            Self::CommunicatorOrder(_) => "communicator_order",
            Self::AlreadyInFinalize(_) => "already_in_finalize",
            Self::Diverged(_) => "diverged",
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
            Self::Detour(_, Circumstance::Crash { .. }) => "crashed",
            Self::Detour(..) => "detour",
            Self::Ended(_) => "ended",
            Self::Stopped(_) => "stopped",
            Self::Unseen(_) => "unseen",
            Self::Unreadable(_) => "unreadable",
            Self::Launch { .. } => "launch",
            Self::UnprovedCycle(_) => "unproved_cycle",
        }
    }
}

/// Each once: a thread has an edge for every request that it awaits.
pub fn nodes_of(edges: &[(NodeIndex, NodeIndex)]) -> Vec<NodeIndex> {
    let sources = edges.iter().map(|&(from, _)| from);
    sources.sorted_unstable().dedup().collect()
}

pub fn of_cycles(facts: &Facts, graph: &Graph, edges: &[(NodeIndex, NodeIndex)]) -> Vec<Cause> {
    let nodes = nodes_of(edges);
    let ranks = thread_ranks(graph, nodes.iter().copied());
    let mut threads = nodes
        .iter()
        .filter_map(|&node| facts.thread(&graph[node].party));
    if threads.all(|(state, thread)| holder(state, thread).is_some()) {
        return vec![Cause::LockCycle(ranks)];
    }
    let is_outside = |node: &NodeIndex| {
        let found = facts.thread(&graph[*node].party);
        found.is_some_and(|(state, thread)| !awaited_ranks(state, thread).is_empty())
    };
    let outside = thread_ranks(graph, nodes.iter().copied().filter(is_outside));
    if !outside.is_empty() {
        return vec![Cause::OutsideMpi(outside)];
    }
    let on_window = |&node: &NodeIndex| facts.window_wait(&graph[node].party);
    if let Some((rank, wait)) = nodes.iter().find_map(on_window) {
        return vec![Cause::Window(rank, wait)];
    }
    let (mut gatherings, mut needs) = (Vec::new(), Vec::new());
    let mut all_blocking = true;
    for &node in &nodes {
        let party = &graph[node].party;
        if let Party::Gathering(id) = party {
            gatherings.push(*id);
        } else if let Some((state, thread)) = facts.thread(party)
            && let Some(mpi) = &state.mpi
        {
            let mut requests = possibly_tested(state, thread).collect_vec();
            all_blocking &= requests.is_empty();
            if let Some(call) = thread.activity.call() {
                all_blocking &= matches!(&*call.name, "MPI_Recv" | "MPI_Probe" | "MPI_Mprobe");
                let (ids, _) = awaited(mpi, call);
                requests.extend(ids.iter().filter_map(|&id| mpi.request(id)));
            }
            let pending =
                (requests.iter()).filter_map(|r| facts.matcher.pending(state.rank, r, true));
            needs.extend(pending.filter(|need| {
                let elsewhere = matches!(need.envelope.peer, Peer::Rank(p) if !ranks.contains(p));
                need.outlook <= Outlook::Unsure && !elsewhere
            }));
        }
    }
    let of_messages = of_messages(facts, &needs, gatherings.is_empty(), all_blocking);
    let of_collectives = of_collectives(facts, gatherings);
    let of_calls = match (of_messages, of_collectives) {
        // A rank that is stuck on a message misses the next collective as a matter of course.
        (Some(cause), Some(Cause::MissingFromCollective(_))) => vec![cause],
        (Some(cause @ Cause::NearMiss(..)), _) => vec![cause],
        (Some(cause), Some(finalize @ Cause::AlreadyInFinalize(_))) => vec![cause, finalize],
        (of_messages, of_collectives) => of_collectives.or(of_messages).into_iter().collect(),
    };
    let polls = |node: &NodeIndex| {
        let found = facts.thread(&graph[*node].party);
        found.is_some_and(|(_, thread)| polling_call(thread).is_some())
    };
    let pollers = thread_ranks(graph, nodes.iter().copied().filter(polls));
    if needs.is_empty() && !pollers.is_empty() {
        return vec![Cause::Polling(pollers)];
    }
    let of_locks = lock_held_in_mpi(facts.snapshot, &ranks);
    let of_locks = of_locks.map(|(ranks, lock)| Cause::LockHeldInMpi(ranks, lock));
    of_locks.into_iter().chain(of_calls).collect()
}

fn of_messages(
    facts: &Facts,
    needs: &[Pending],
    messages_only: bool,
    all_blocking: bool,
) -> Option<Cause> {
    let (sends, receives): (Vec<&Pending>, Vec<&Pending>) =
        (needs.iter()).partition(|need| need.direction == Direction::Send);
    let misses = || {
        let needs = receives.iter().chain(&sends);
        needs.filter_map(|&&need| Some((need, need.near_miss?)))
    };
    let mistakes = misses().filter(|(_, miss)| !miss.later_round);
    if let Some((need, miss)) = mistakes.min_by_key(|(_, miss)| miss.difference as u8) {
        return Some(Cause::NearMiss(need, miss));
    }
    // Whoever holds a message of the next round is the one who was left behind.
    if let Some((need, _)) = misses().next() {
        return Some(Cause::NeverSent(vec![need]));
    }
    let smallest = sends.iter().min_by_key(|send| send.envelope.bytes);
    Some(match (smallest, &receives[..]) {
        (None, []) => return None,
        (Some(send), []) if send.envelope.peer == Peer::Rank(send.rank) => {
            Cause::SendToSelf(**send)
        }
        (Some(send), []) if messages_only => Cause::HeadToHeadSends(**send),
        (Some(send), []) => Cause::NeverReceived(**send),
        (Some(_), _) if messages_only => Cause::CrossedOrder,
        (_, [_, _, ..]) if all_blocking => Cause::ReceivesFirst,
        _ => {
            // The ranks that are held up in turn all lack the same sort of message.
            let rarity = |need: &&Pending| facts.matcher.receives_lacking(&need.envelope);
            let rarest = receives.into_iter().min_set_by_key(rarity);
            Cause::NeverSent(rarest.into_iter().take(EXAMPLES).copied().collect())
        }
    })
}

fn of_collectives(facts: &Facts, mut ids: Vec<GatheringId>) -> Option<Cause> {
    let get = |id: GatheringId| facts.gatherings.get(id);
    ids.sort_by_key(|&id| Reverse(get(id).present.len()));
    let &largest = ids.first()?;
    if let Some(&id) = ids.iter().find(|&&id| get(id).only_debtors_skipped) {
        return Some(Cause::MissingFromCollective(id));
    }
    if let Some(&id) = ids.iter().find(|&&id| get(id).is_finalize()) {
        return Some(Cause::AlreadyInFinalize(id));
    }
    let rival = ids[1..]
        .iter()
        .find(|&&id| get(id).comm == get(largest).comm);
    let one_call = ids.iter().map(|&id| &get(id).name).all_equal();
    Some(match rival {
        // The members of the other may have been through this one, with other counts.
        Some(&rival) => match [largest, rival].map(|id| get(id).debtors.is_empty()) {
            [false, true] => Cause::MissingFromCollective(largest),
            [true, false] => Cause::MissingFromCollective(rival),
            _ => Cause::DifferentCollectives(largest, rival),
        },
        None if ids.len() > 2 || (ids.len() == 2 && one_call) => Cause::CommunicatorOrder(ids),
        None => Cause::MissingFromCollective(largest),
    })
}

pub fn of_doubt(facts: &Facts, graph: &Graph, edges: &[(NodeIndex, NodeIndex)]) -> Cause {
    let hindrance = |node: NodeIndex| {
        let (state, thread) = facts.thread(&graph[node].party)?;
        if polling_call(thread).is_some() {
            return Some(Hindrance::Polling(state.rank));
        }
        if crate::proof::waits::may_end_unseen(state, thread) {
            return Some(Hindrance::UnreadRequest(state.rank));
        }
        if let Motion::Unproved(doubt) = thread.motion {
            return Some(Hindrance::Unsettled(state.rank, doubt));
        }
        let is_free = |it: &Thread| !is_in_a_call(it) && it.motion != Motion::Settled;
        let other = callers(state).any(|(_, thread)| is_free(thread));
        other.then_some(Hindrance::OtherThread(state.rank))
    };
    let backlogged = |node: NodeIndex| match graph[node].party {
        Party::Gathering(id) => facts.gatherings.get(id).backlogged,
        Party::Thread(rank, _) => facts.matcher.backlogged.contains(rank).then_some(rank),
        _ => None,
    };
    let nodes = nodes_of(edges);
    if let Some(rank) = nodes.iter().copied().find_map(backlogged) {
        return Cause::UnprovedCycle(Hindrance::Undelivered(rank));
    }
    let unshown = |node: NodeIndex| {
        if let Party::Gathering(id) = graph[node].party {
            return facts.gatherings.get(id).doubt;
        }
        let (state, thread) = facts.thread(&graph[node].party)?;
        let mpi = state.mpi.as_ref()?;
        let (ids, _) = awaited(mpi, thread.activity.call()?);
        let mut requests = ids.iter().filter_map(|&id| mpi.request(id));
        requests.find_map(|request| facts.doubt(state.rank, request))
    };
    let found = (nodes.iter().copied().find_map(hindrance))
        .or_else(|| nodes.iter().copied().find_map(unshown))
        .or_else(|| facts.may_revoke().then_some(Hindrance::Revocation));
    Cause::UnprovedCycle(found.unwrap_or(Hindrance::Unknowns))
}
