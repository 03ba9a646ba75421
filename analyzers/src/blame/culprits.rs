//! Picks the few ranks to open first.

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;
use snapshot::{Condition, Lock, Rank, RankSet, Role};

use crate::blame::causes::{self, Cause};
use crate::blame::cycles::{End, ends};
use crate::blame::outside::{awaited_ranks, has_crashed, polling_call, ranks_with};
use crate::facts::collectives::states_of;
use crate::facts::stacks::callback;
use crate::facts::threads::lock_held_in_mpi;
use crate::proof::graph::{Graph, Link, Party};
use crate::proof::waits::{Facts, is_in_a_call};

#[derive(Default)]
pub struct Blame {
    pub culprits: RankSet,
    /// The ranks that wait, culprits among them.
    pub waiting: RankSet,
    pub causes: Vec<Cause>,
}

pub fn of_deadlock(facts: &Facts, graph: &Graph, blocked: &[bool]) -> Blame {
    let mut blame = Blame {
        waiting: thread_ranks(graph, graph.node_indices().filter(|n| blocked[n.index()])),
        ..Blame::default()
    };
    for end in ends(graph, |n| blocked[n.index()], |link| link == Link::Firm) {
        if let End::Cycles(edges) = end {
            blame.add_cycles(facts, graph, &edges);
        }
    }
    blame
}

fn awaits_an_unknown_peer(facts: &Facts, graph: &Graph, node: NodeIndex) -> bool {
    let found = facts.thread(&graph[node].party);
    let call = found.and_then(|(state, thread)| state.mpi.as_ref().zip(thread.activity.call()));
    call.is_some_and(|(mpi, call)| {
        let (ids, _) = crate::proof::waits::awaited(mpi, call);
        let mut envelopes = ids
            .iter()
            .filter_map(|&id| mpi.request(id)?.operation.envelope());
        envelopes.any(|envelope| envelope.peer == snapshot::Peer::Unknown)
    })
}

pub fn of_stall(facts: &Facts, graph: &Graph) -> Blame {
    let is_thread = |node: &NodeIndex| matches!(graph[*node].party, Party::Thread(..));
    let threads = || graph.node_indices().filter(is_thread);
    // A worker that waits for a lock or a pipe is most likely just idle.
    let matters = |node: NodeIndex| {
        let found = facts.thread(&graph[node].party);
        found.is_some_and(|(_, it)| {
            it.role == Role::Main || is_in_a_call(it) || polling_call(it).is_some()
        })
    };
    let waiters = || threads().filter(|&node| matters(node) && graph.edges(node).next().is_some());
    let mut blame = Blame {
        waiting: thread_ranks(graph, waiters()),
        ..Blame::default()
    };
    let awaited = reachable(graph, waiters().collect());
    let (mut last, mut transfers) = (RankSet::new(), RankSet::new());
    let mut example = None;
    for end in ends(graph, |n| awaited[n.index()], |l| l != Link::Incidental) {
        match end {
            // An unknown peer stands for every member, so such a cycle need not exist.
            End::Cycles(edges)
                if causes::nodes_of(&edges)
                    .into_iter()
                    .any(|node| awaits_an_unknown_peer(facts, graph, node)) =>
            {
                blame.add_ranks(
                    thread_ranks(graph, edges.iter().map(|&(from, _)| from)),
                    Cause::Unreadable,
                );
            }
            End::Cycles(edges) => {
                blame.add_cycles(facts, graph, &edges);
                blame.add_cause(causes::of_doubt(facts, graph, &edges));
            }
            End::Leaf(node) => match &graph[node].party {
                Party::Rank(rank) | Party::Thread(rank, _) => _ = last.insert(*rank),
                Party::Unseen(ranks) => last.insert_all(ranks),
                Party::Transfer(a, b) => {
                    transfers.extend([*a, *b]);
                    example.get_or_insert((*a.min(b), *a.max(b)));
                }
                Party::Gathering(id) => {
                    blame
                        .culprits
                        .insert_all(&facts.gatherings.get(*id).present);
                    blame.add_cause(Cause::UnfinishedCollective(*id));
                }
                Party::AnyMember | Party::Window(..) => {}
            },
        }
    }
    if let Some(example) = example {
        blame.culprits.insert_all(&transfers);
        blame.add_cause(Cause::UnfinishedTransfer {
            ranks: transfers,
            example,
        });
    }

    // A call that could not be read may wait for anyone, most likely for a rank outside MPI.
    let in_a_call = |node: &NodeIndex| {
        let found = facts.thread(&graph[*node].party);
        found.is_some_and(|(_, it)| {
            let is_explained = callback(facts.snapshot, it).is_some()
                || polling_call(it).is_some()
                || has_crashed(it);
            is_in_a_call(it) && !is_explained
        })
    };
    let unread = threads().filter(|&node| graph.edges(node).next().is_none());
    let opaque = thread_ranks(graph, unread.filter(in_a_call));
    let stopped = ranks_in(facts, |it| it == Condition::Stopped);
    let ended = ranks_in(facts, |it| {
        matches!(it, Condition::Exited { .. } | Condition::Killed { .. })
    });
    let crashed = ranks_with(facts.snapshot, &facts.seen, has_crashed);
    last.insert_all(&crashed);
    if !opaque.is_empty() || blame.waiting.is_empty() {
        last.insert_all(&stopped.union(&ended).union(&facts.unseen()));
    }
    if !opaque.is_empty() {
        last.extend(facts.seen.iter().filter(|&rank| !facts.is_inside_mpi(rank)));
        blame.waiting.insert_all(&opaque);
    }
    let outside = last.difference(&opaque);
    let unseen = outside.difference(&facts.seen);
    let running = outside
        .difference(&unseen)
        .difference(&stopped)
        .difference(&ended)
        .difference(&crashed);
    let running = running.difference(&blame.add_callbacks(facts, &running));
    let polling = ranks_with(facts.snapshot, &running, |it| polling_call(it).is_some());
    blame.culprits.insert_all(&crashed);
    blame.add_ranks(outside.intersection(&ended), Cause::Ended);
    blame.add_ranks(outside.intersection(&stopped), Cause::Stopped);
    blame.add_ranks(unseen, Cause::Unseen);
    blame.add_ranks(running.difference(&polling), Cause::OutsideMpi);
    blame.add_ranks(polling, Cause::Polling);
    if blame.culprits.is_empty() {
        let suspects = if last.is_empty() { &opaque } else { &last };
        blame.add_ranks(odd_ones_out(facts, suspects), Cause::Unreadable);
    }
    blame
}

impl Blame {
    fn add_cycles(&mut self, facts: &Facts, graph: &Graph, edges: &[(NodeIndex, NodeIndex)]) {
        let culprits = on_cycles(facts, graph, edges);
        for cause in causes::of_cycles(facts, graph, edges) {
            self.add_cause(cause);
        }
        if let Some(cause) = crate::blame::strictness::exposure(facts, graph, edges) {
            self.add_cause(cause);
        }
        self.culprits.insert_all(&culprits);
    }

    /// Blames those of `ranks` that run the program's code inside a call, and returns them.
    fn add_callbacks(&mut self, facts: &Facts, ranks: &RankSet) -> RankSet {
        let (mut busy, mut example) = (RankSet::new(), None);
        for state in states_of(facts.snapshot, ranks) {
            let mut threads = state.threads.iter();
            if let Some(place) = threads.find_map(|it| callback(facts.snapshot, it)) {
                busy.insert(state.rank);
                example.get_or_insert(place);
            }
        }
        if let Some(place) = example {
            self.culprits.insert_all(&busy);
            self.add_cause(Cause::InCallback(busy.clone(), place));
        }
        busy
    }

    fn add_ranks(&mut self, ranks: RankSet, cause: fn(RankSet) -> Cause) {
        if !ranks.is_empty() {
            self.culprits.insert_all(&ranks);
            self.add_cause(cause(ranks));
        }
    }

    /// Keeps one cause of each sort, since one bug often strikes in many places at once.
    fn add_cause(&mut self, cause: Cause) {
        if self.causes.iter().all(|known| known.name() != cause.name()) {
            self.causes.push(cause);
        }
    }
}

/// The ranks on the cycles or, if a crowd waits in a collective on them, those who keep half
/// or more of a communicator waiting.
fn on_cycles(facts: &Facts, graph: &Graph, edges: &[(NodeIndex, NodeIndex)]) -> RankSet {
    let (mut absentees, mut crowd) = (RankSet::new(), false);
    for &(from, to) in edges {
        if let (Party::Window(..), Party::Rank(holder)) = (&graph[from].party, &graph[to].party) {
            absentees.insert(*holder);
        }
        if let (Party::Gathering(id), Party::Rank(rank)) = (&graph[from].party, &graph[to].party) {
            let gathering = facts.gatherings.get(*id);
            if gathering.only_debtors_skipped {
                return gathering.debtors.clone();
            }
            if 2 * gathering.present.len() >= gathering.size() {
                absentees.insert(*rank);
                crowd |= gathering.present.len() > 1;
            }
        }
    }
    if crowd {
        // Whoever holds what an absentee waits for outside MPI is as much to blame.
        let threads = edges
            .iter()
            .filter_map(|&(from, _)| facts.thread(&graph[from].party));
        absentees
            .extend(threads.flat_map(|(state, it)| awaited_ranks(state, it).iter().collect_vec()));
        return absentees;
    }
    if let Some(rank) = deserter(graph, edges) {
        return [rank].into_iter().collect();
    }
    // The other ranks would get their answer if the GIL's holder let its siblings run.
    let ranks = thread_ranks(graph, edges.iter().map(|&(from, _)| from));
    match lock_held_in_mpi(facts.snapshot, &ranks) {
        Some((starved, Lock::Gil)) => starved,
        _ => ranks,
    }
}

/// The only rank on the cycles that has gone on to a collective while several partners wait for
/// it. That it skipped an exchange is likelier than that each of them made one too many.
fn deserter(graph: &Graph, edges: &[(NodeIndex, NodeIndex)]) -> Option<Rank> {
    let (mut in_collectives, mut waits) = (RankSet::new(), Vec::new());
    for &(from, to) in edges {
        match (&graph[from].party, &graph[to].party) {
            (&Party::Thread(rank, _), Party::Gathering(_)) => _ = in_collectives.insert(rank),
            (&Party::Thread(rank, _), &Party::Rank(peer)) if rank != peer => {
                waits.push((rank, peer));
            }
            _ => {}
        }
    }
    waits.retain(|&(_, peer)| in_collectives.contains(peer));
    let waits = waits.into_iter().unique();
    let deserters = waits.map(|(_, peer)| peer).duplicates();
    deserters.exactly_one().ok()
}

/// Leaves out the ranks in the call that most of `ranks` are in, unless all are in it.
fn odd_ones_out(facts: &Facts, ranks: &RankSet) -> RankSet {
    let call_of = |rank: Rank| {
        let mut threads = facts.snapshot.rank(rank)?.threads.iter();
        threads.find_map(|thread| Some(thread.activity.call()?.name.as_str()))
    };
    let mut counts = ranks.iter().map(call_of).counts().into_iter();
    match counts.find(|&(_, count)| 2 * count > ranks.len() && count < ranks.len()) {
        Some((usual, _)) => ranks.iter().filter(|&r| call_of(r) != usual).collect(),
        None => ranks.clone(),
    }
}

fn ranks_in(facts: &Facts, fits: impl Fn(Condition) -> bool) -> RankSet {
    let states = facts.snapshot.ranks.iter();
    let alike = states.filter(|state| fits(state.condition));
    alike.map(|state| state.rank).collect()
}

pub fn thread_ranks(graph: &Graph, nodes: impl Iterator<Item = NodeIndex>) -> RankSet {
    let rank = |node: NodeIndex| match graph[node].party {
        Party::Thread(rank, _) => Some(rank),
        _ => None,
    };
    nodes.filter_map(rank).collect()
}

fn reachable(graph: &Graph, mut stack: Vec<NodeIndex>) -> Vec<bool> {
    let mut reached = vec![false; graph.node_count()];
    while let Some(node) = stack.pop() {
        if !std::mem::replace(&mut reached[node.index()], true) {
            let edges = graph
                .edges(node)
                .filter(|e| *e.weight() != Link::Incidental);
            stack.extend(edges.map(|edge| edge.target()));
        }
    }
    reached
}
