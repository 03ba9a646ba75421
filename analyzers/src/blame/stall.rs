//! Blames a stall on the ranks where the chains of waits end.

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, EdgeFiltered, Visitable};
use snapshot::calls::Partnership;
use snapshot::{
    Activity, CommId, Condition, Evidence, Peer, Rank, RankSet, RankState, Role, Snapshot, Thread,
    calls,
};

use super::causes::Cause;
use super::context::{Context, Cycles};
use super::culprits::Blame;
use super::cycles::{End, ends};
use super::near_misses::Pending;
use super::neighbours::one_sided;
use super::torch::of_torch;
use super::unproved::why_unproved;
use crate::facts::{
    Awaited, CallWait, CollectiveId, CollectiveOp, Direction, Facts, callback, has_crashed,
    has_finished, is_at_fault_alone, is_in_a_call, polls, polls_a_window, ranks_where, ranks_with,
    states_of,
};
use crate::proof::{Link, Party};

/// `None` unless the job has a launcher without ranks, or ranks that wait in `MPI_Init`. A job that
/// never gets through its start is never a proved deadlock.
pub fn of_launch(facts: Facts) -> Option<Blame> {
    let snapshot = facts.snapshot;
    let lacks_a_parent = |op: &CollectiveOp| {
        let is_started = |rank| snapshot.rank(rank).is_some_and(|it| it.is_past_init());
        op.properties().spawns() && op.absent.iter().any(is_started)
    };
    if facts.collectives.all.iter().any(lacks_a_parent) {
        return None;
    }
    let in_init = ranks_where(snapshot, |it| it.is_in_init());
    let has_no_rank = snapshot.ranks.is_empty() && snapshot.launch.is_some();
    if in_init.is_empty() && !has_no_rank {
        return None;
    }
    // Some libraries let a rank leave MPI_Init before all have entered it.
    let arrived = in_init.union(&ranks_where(snapshot, |it| it.is_past_init()));
    let awaited = RankSet::world(snapshot.job.size).difference(&arrived);
    let culprits = if awaited.is_empty() {
        &in_init
    } else {
        &awaited
    };
    Some(Blame {
        culprits: culprits.clone(),
        waiting: in_init.clone(),
        causes: vec![Cause::Launch { in_init, awaited }],
    })
}

pub fn of_stall(cx: &Context) -> Blame {
    if let Some(blame) = of_torch(cx.facts) {
        return blame;
    }
    let graph = &cx.proof.graph;
    let threads = |has_edges: bool, holds: &dyn Fn(&Thread) -> bool| {
        let fits = |&node: &NodeIndex| {
            graph.edges(node).next().is_some() == has_edges
                && cx.thread(node).is_some_and(|(_, it)| holds(it))
        };
        graph.node_indices().filter(fits).collect_vec()
    };
    // A worker that waits for a lock or a pipe is most likely just idle.
    let waiters = threads(true, &|it| {
        it.role == Role::Main || is_in_a_call(it) || polls(it)
    });
    let mut blame = Blame {
        waiting: cx.ranks_of(waiters.iter().copied()),
        ..Blame::default()
    };
    let (mut last, on_vague_cycles) = follow_waits(cx, waiters, &mut blame);
    // That a rank left no core says little of it, where the others show a fault.
    if is_of_cores(cx.facts) {
        let shown = last.difference(&not_shown(cx.facts));
        if !(blame.culprits.is_empty() && shown.is_empty()) {
            last = shown;
        }
    }
    let unread = threads(false, &|it| {
        let is_explained =
            callback(cx.facts.snapshot, it).is_some() || polls(it) || has_crashed(it);
        is_in_a_call(it) && !is_explained
    });
    let unread = cx
        .ranks_of(unread.into_iter())
        .union(&in_unread_meetings(cx.facts));
    let snapshot = cx.facts.snapshot;
    let has_any = snapshot.communicators.iter().any(|it| it.has_outsiders);
    let cut_off = ranks_where(snapshot, |it| has_any && awaits_outsiders(cx.facts, it));
    blame_last_ranks(
        cx.facts,
        last.difference(&cut_off),
        &unread.difference(&cut_off),
        &mut blame,
    );
    if blame.culprits.is_empty() {
        blame.add_ranks(cut_off, Cause::Outsiders);
    }
    blame_ports(cx.facts, &mut blame);
    if blame.culprits.is_empty() {
        blame_for_window_polls(cx.facts, &mut blame);
    }
    if let Some(id) = stray_collective(cx.facts, &blame) {
        blame.culprits = cx.facts.collectives[id].present.clone();
        blame.causes = vec![Cause::MissingFromCollective(id)];
    }
    if blame.culprits.is_empty() {
        let suspects = last.union(&on_vague_cycles);
        let unread = unread.union(&on_vague_cycles);
        blame_odd_ones_out(cx.facts.snapshot, suspects, unread, &mut blame);
    }
    blame_absent_from_polled(cx.facts, &mut blame);
    if is_of_cores(cx.facts) && matches!(blame.causes[..], [Cause::Unseen(_)]) {
        (blame.causes).splice(..0, near_miss_of_unseen(cx, &blame.culprits));
    }
    blame
}

/// A poll of a window does not show whom it waits for: most likely a rank that is outside MPI.
fn blame_for_window_polls(facts: Facts, blame: &mut Blame) {
    let pollers = ranks_with(facts.snapshot, &facts.seen, polls_a_window);
    if pollers.is_empty() {
        return;
    }
    let others = RankSet::world(facts.snapshot.job.size).difference(&pollers);
    let outside = others.iter().filter(|&rank| !facts.is_inside_mpi(rank));
    blame_last_ranks(facts, outside.collect(), &RankSet::new(), blame);
    if blame.culprits.is_empty() {
        blame.culprits.insert_all(&pollers);
    }
    blame.waiting.insert_all(&pollers);
    blame.add_cause(Cause::Polling(pollers));
}

/// Ranks that poll a collective often probe for messages too, so the waits seem to lead back to
/// them.
fn blame_absent_from_polled(facts: Facts, blame: &mut Blame) {
    use Cause::*;
    let Some((polled, culprits)) = super::polled::find(facts, &blame.culprits) else {
        return;
    };
    blame.waiting.insert_all(&polled.pollers);
    blame.culprits = culprits;
    blame.causes.retain(|it| {
        matches!(
            it,
            OutsideMpi(_) | InCallback(..) | Ended(_) | Stopped(_) | Unseen(_) | NearMiss(..)
        )
    });
    blame.causes.insert(0, PolledCollective(polled));
}

/// Blames the cycles, transfers and collectives that the waits end in. Returns the ranks that the
/// other waits end at, and those on cycles that need not exist.
fn follow_waits(cx: &Context, waiters: Vec<NodeIndex>, blame: &mut Blame) -> (RankSet, RankSet) {
    let graph = &cx.proof.graph;
    let leads = &EdgeFiltered::from_fn(graph, |edge| *edge.weight() != Link::Incidental);
    let mut search = Dfs::from_parts(waiters, leads.visit_map());
    while search.next(leads).is_some() {}
    let awaited = search.discovered;
    let (mut last, mut ranks) = (RankSet::new(), RankSet::new());
    let (mut on_vague_cycles, mut example) = (RankSet::new(), None);
    for end in ends(graph, |n| awaited[n.index()], |l| l != Link::Incidental) {
        match end {
            End::Cycles(edges) => {
                let cycles = cx.cycles(edges);
                if has_unknown_peer(cx, &cycles) {
                    on_vague_cycles.insert_all(&cycles.ranks);
                } else {
                    blame.add_cycles(cx, &cycles);
                    blame.add_cause(Cause::UnprovedCycle(why_unproved(cx, &cycles)));
                }
            }
            End::Leaf(node) => match cx.party(node) {
                Party::Rank(rank) | Party::Thread(rank, _) => _ = last.insert(*rank),
                Party::Unseen(ranks) => last.insert_all(ranks),
                &Party::Transfer(a, b) => {
                    ranks.extend([a, b]);
                    example.get_or_insert((a.min(b), a.max(b)));
                }
                &Party::Collective(id) if awaits_other_worlds(cx.facts, id) => {}
                &Party::Collective(id) if let Some((id, pair)) = one_sided(cx.facts, &[id]) => {
                    blame.culprits.extend([pair.rank, pair.peer]);
                    blame.add_cause(Cause::OneSidedNeighbours(id, pair));
                }
                &Party::Collective(id) if cx.facts.collectives[id].meeting.is_some() => {
                    let op = &cx.facts.collectives[id];
                    match is_unread_meeting(op) {
                        true => last.insert_all(&op.present),
                        false => {
                            blame.add_ranks(op.present.clone(), |_| Cause::UnansweredMeeting(id))
                        }
                    }
                }
                &Party::Collective(id)
                    if cx.facts.collectives[id]
                        .properties()
                        .goes_through_launcher() =>
                {
                    let present = cx.facts.collectives[id].present.clone();
                    blame.add_ranks(present, |_| Cause::UnansweredMeeting(id));
                }
                &Party::Collective(id) => {
                    blame.culprits.insert_all(&cx.facts.collectives[id].present);
                    blame.add_cause(Cause::UnfinishedCollective(id));
                }
                Party::AnyMember | Party::Window(..) => {}
            },
        }
    }
    if let Some(example) = example {
        blame.add_ranks(ranks, |ranks| Cause::UnfinishedTransfer { ranks, example });
    }
    (last, on_vague_cycles)
}

/// Whether it may wait for anyone, for all that is known.
fn is_unread_meeting(op: &CollectiveOp) -> bool {
    op.absent.is_empty()
        && op.roots.len() < 2
        && op.meeting.as_ref().is_some_and(|it| !it.is_known())
}

fn in_unread_meetings(facts: Facts) -> RankSet {
    let ops = facts
        .collectives
        .all
        .iter()
        .filter(|it| is_unread_meeting(it));
    let blocking = ops.filter(|it| !it.nonblocking);
    blocking.flat_map(|it| it.present.iter()).collect()
}

/// Ranks that wait at a port are to blame only if no other rank is. Either way the port is cited.
fn blame_ports(facts: Facts, blame: &mut Blame) {
    for (id, op) in facts.collectives.all.iter().enumerate() {
        if is_unread_meeting(op) && op.properties().partnership() == Some(Partnership::Port) {
            if matches!(blame.causes[..], [] | [Cause::UnansweredMeeting(_)]) {
                blame.culprits.insert_all(&op.present);
            }
            blame.add_cause(Cause::UnansweredMeeting(id));
        }
    }
}

/// A collective that only a few have entered, while the rest poll: they are idle workers of a pool,
/// and a task has made the call.
fn stray_collective(facts: Facts, blame: &Blame) -> Option<CollectiveId> {
    let pollers = blame.causes.iter().find_map(|cause| match cause {
        Cause::Polling(pollers) => Some(pollers),
        _ => None,
    })?;
    let on_windows = ranks_with(facts.snapshot, pollers, polls_a_window);
    on_windows.is_empty().then_some(())?;
    let is_work = |cause: &Cause| matches!(cause, Cause::Polling(_) | Cause::OutsideMpi(_));
    blame.causes.iter().all(is_work).then_some(())?;
    facts.collectives.all.iter().position(|op| {
        let (present, absent) = (op.present.len(), op.absent.len());
        let idle = op.absent.intersection(pollers);
        let is_stray = match idle.first().map(|it| facts.snapshot.job.world_of(it)) {
            None => false,
            Some(0) => present < absent && idle == op.absent,
            // A spawned world is likely to be a pool, some of whose workers have other tasks.
            Some(_) => present <= absent,
        };
        is_stray && op.comm.is_some() && !op.nonblocking
    })
}

/// Whether a collective that all its known members have joined may lack others.
fn awaits_other_worlds(facts: Facts, id: CollectiveId) -> bool {
    let (op, snapshot) = (&facts.collectives[id], facts.snapshot);
    let is_early = || snapshot.job.has_several_worlds() && !snapshot.ranks.iter().all(has_finished);
    has_outsiders(facts, op.comm) || (op.is_finalize() && is_early())
}

fn has_outsiders(facts: Facts, comm: Option<CommId>) -> bool {
    let comm = comm.and_then(|id| facts.snapshot.communicator(id));
    comm.is_some_and(|it| it.has_outsiders)
}

fn awaits_outsiders(facts: Facts, state: &RankState) -> bool {
    let has_them = |comm| has_outsiders(facts, comm);
    let waits = |thread: &Thread| match facts.wait_of(state, thread) {
        CallWait::Collective(id) => {
            let op = &facts.collectives[id];
            has_them(op.comm) && op.absent.is_empty()
        }
        CallWait::Requests(awaited) => {
            let mut envelopes = awaited.requests().filter_map(|it| it.operation.envelope());
            envelopes.any(|it| matches!(it.peer, Peer::Outsider | Peer::Any) && has_them(it.comm))
        }
        CallWait::Window(_) => false,
    };
    state.threads.iter().any(waits)
}

/// An unknown peer stands for every member, so a cycle through one need not exist.
fn has_unknown_peer(cx: &Context, cycles: &Cycles) -> bool {
    cx.threads_on(cycles).any(|(state, thread)| {
        let awaited = Awaited::by(state, thread);
        let mut envelopes = awaited.requests().filter_map(|it| it.operation.envelope());
        envelopes.any(|envelope| envelope.peer == Peer::Unknown)
    })
}

fn is_of_cores(facts: Facts) -> bool {
    facts.snapshot.job.observation.evidence == Evidence::Cores
}

/// A rank without a core may still have left a message that nearly fits a wait for it.
fn near_miss_of_unseen(cx: &Context, culprits: &RankSet) -> Option<Cause> {
    let states = cx.facts.snapshot.ranks.iter();
    let needs = states.flat_map(|state| {
        let awaited = state
            .threads
            .iter()
            .flat_map(|it| Awaited::by(state, it).requests().collect_vec());
        awaited.filter_map(|it| cx.describer.pending(state.rank, it, true))
    });
    let is_of_culprit =
        |it: &Pending| matches!(it.envelope.peer, Peer::Rank(it) if culprits.contains(it));
    let mut misses = needs
        .filter(is_of_culprit)
        .filter_map(|it| Some((it, it.near_miss?)));
    let (need, miss) =
        misses.find(|(_, it)| it.direction == Direction::Unreceived && !it.later_round)?;
    Some(Cause::NearMiss(need, miss))
}

/// The ranks that were not read, and those whose cores do not show whether they were in MPI.
fn not_shown(facts: Facts) -> RankSet {
    let is_lost = |state: &RankState| {
        let main = state.threads.first();
        is_of_cores(facts)
            && main.is_some_and(|it| it.activity == Activity::Unknown)
            && !(state.threads.iter()).any(|it| is_in_a_call(it) || has_crashed(it))
    };
    facts.unseen().union(&ranks_where(facts.snapshot, is_lost))
}

/// A call that could not be read may wait for anyone, most likely for a rank outside MPI. `unread`
/// are the ranks in such calls.
fn blame_last_ranks(facts: Facts, mut last: RankSet, unread: &RankSet, blame: &mut Blame) {
    let snapshot = facts.snapshot;
    let stopped = ranks_where(snapshot, |it| it.condition == Condition::Stopped);
    let not_alive = ranks_where(snapshot, |it| it.condition != Condition::Alive);
    let crashed = ranks_with(snapshot, &facts.seen, has_crashed);
    let unseen = not_shown(facts);
    last.insert_all(&crashed);
    if blame.waiting.is_empty() {
        last.insert_all(&ranks_with(snapshot, &facts.seen, is_at_fault_alone));
    }
    if !unread.is_empty() || blame.waiting.is_empty() {
        last.insert_all(&not_alive);
        // After a crash the launcher kills the others, and people often dump only some ranks.
        let may_lack_cores = is_of_cores(facts) && unread.is_empty();
        if crashed.is_empty() && !may_lack_cores {
            last.insert_all(&unseen);
        }
    }
    if !unread.is_empty() {
        last.extend(facts.seen.iter().filter(|&rank| !facts.is_inside_mpi(rank)));
        blame.waiting.insert_all(unread);
    }
    let outside = last.difference(unread);
    let running = (outside.difference(&unseen)).difference(&not_alive.union(&crashed));
    let in_callback = ranks_with(snapshot, &running, |it| callback(snapshot, it).is_some());
    let threads = states_of(snapshot, &in_callback).flat_map(|it| &it.threads);
    if let Some(place) = threads.filter_map(|it| callback(snapshot, it)).next() {
        blame.add_ranks(in_callback.clone(), |ranks| Cause::InCallback(ranks, place));
    }
    let running = running.difference(&in_callback);
    let polling = ranks_with(snapshot, &running, polls);
    blame.culprits.insert_all(&crashed);
    let ended = not_alive.difference(&stopped);
    blame.add_ranks(outside.intersection(&ended), Cause::Ended);
    blame.add_ranks(outside.intersection(&stopped), Cause::Stopped);
    blame.add_ranks(outside.intersection(&unseen), Cause::Unseen);
    blame.add_ranks(running.difference(&polling), Cause::OutsideMpi);
    blame.add_ranks(polling, Cause::Polling);
}

/// With nothing else to go on, blames the ranks that stand out from the largest groups, if any do.
/// Too little was read of the calls of `unread`, and the waits that were read end at `suspects`.
fn blame_odd_ones_out(snapshot: &Snapshot, suspects: RankSet, unread: RankSet, blame: &mut Blame) {
    let suspects = if suspects.is_empty() {
        &unread
    } else {
        &suspects
    };
    if suspects.is_empty() {
        return;
    }
    let name_of = |rank: Rank| {
        let mut threads = snapshot.rank(rank)?.threads.iter();
        threads.find_map(|thread| Some(thread.activity.call()?.name.as_str()))
    };
    let group_of = |rank| (name_of(rank), unread.contains(rank));
    let sizes = blame.waiting.iter().map(group_of).counts().into_iter();
    let largest = sizes.max_set_by_key(|&((name, is_unread), size)| {
        // Of equal groups, those that most likely just wait for the others count as the larger.
        let is_collective = name.is_some_and(|it| calls::of(it).collective_scope().is_some());
        (size, !is_unread || (is_collective && size > 1))
    });
    let usual = || largest.iter().map(|&(group, _)| group);

    let odd_suspects = suspects
        .iter()
        .filter(|&rank| !usual().contains(&group_of(rank)));
    let mut odd: RankSet = odd_suspects.collect();
    if odd.is_empty() {
        let in_other_call = |&rank: &Rank| usual().all(|(name, _)| name != name_of(rank));
        odd = blame.waiting.iter().filter(in_other_call).collect();
    }
    if 2 * odd.len() <= blame.waiting.len() {
        blame.culprits = odd;
    }
    let cited = blame.culprits.intersection(&unread);
    blame.add_cause(Cause::Unreadable(if cited.is_empty() {
        unread
    } else {
        cited
    }));
}
