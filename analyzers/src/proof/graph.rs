//! The AND/OR wait-for graph, and the fixed point that proves a deadlock.

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use snapshot::{Rank, RankSet, RankState, Snapshot, Thread};

use crate::facts::{CollectiveId, Gate};

/// Something that waits or is waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Party {
    /// A rank's ability to make another MPI call.
    Rank(Rank),
    /// A thread, by its place in the rank's list.
    Thread(Rank, u32),
    Collective(CollectiveId),
    /// Whichever member of a communicator acts first.
    AnyMember,
    /// A thread's claim to a window's lock or epoch, by the thread's rank and place.
    Window(Rank, u32),
    /// Ranks of which nothing was read.
    Unseen(Box<RankSet>),
    /// A message that has found its partner, between two ranks that are both inside MPI.
    Transfer(Rank, Rank),
}

impl Party {
    pub fn thread<'a>(&self, snapshot: &'a Snapshot) -> Option<(&'a RankState, &'a Thread)> {
        let Self::Thread(rank, index) = *self else {
            return None;
        };
        let state = snapshot.rank(rank)?;
        Some((state, state.threads.get(index as usize)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The wait lasts until the target is released.
    Firm,
    /// The wait leads to the target, but might end without it.
    Doubtful,
    /// The target could end the wait, but is not to blame for it.
    Incidental,
}

pub type Graph = DiGraph<Party, Link>;

/// The graph with what only the fixed point needs.
pub struct GatedGraph {
    pub graph: Graph,
    /// By node.
    gates: Vec<Gate>,
}

impl GatedGraph {
    /// With room for a thread and a few waits of each rank, so that it is seldom moved as it grows.
    pub fn for_ranks(ranks: usize) -> Self {
        Self {
            graph: Graph::with_capacity(ranks * 9 / 4, ranks * 13 / 4),
            gates: Vec::with_capacity(ranks * 9 / 4),
        }
    }

    pub fn add(&mut self, party: Party, gate: Gate) -> NodeIndex {
        self.gates.push(gate);
        self.graph.add_node(party)
    }

    pub fn link(&mut self, from: NodeIndex, to: NodeIndex, link: Link) {
        self.graph.add_edge(from, to, link);
    }

    pub fn set_gate(&mut self, node: NodeIndex, gate: Gate) {
        self.gates[node.index()] = gate;
    }
}

/// For each node, whether it is still waiting after everything that could be released has been.
pub fn blocked(GatedGraph { graph, gates }: &GatedGraph) -> Vec<bool> {
    let needs = |node: NodeIndex| {
        let links = || graph.edges(node).map(|edge| *edge.weight());
        let binding = links().filter(|&link| link != Link::Doubtful).count() as u32;
        match gates[node.index()] {
            Gate::Open => 0,
            Gate::All => binding,
            Gate::Any if links().any(|link| link == Link::Doubtful) => 0,
            Gate::Any => binding.min(1),
        }
    };
    let mut missing: Vec<u32> = graph.node_indices().map(needs).collect();
    let free = graph.node_indices().filter(|n| missing[n.index()] == 0);
    let mut released: Vec<NodeIndex> = free.collect();
    while let Some(node) = released.pop() {
        for edge in graph.edges_directed(node, Incoming) {
            let count = &mut missing[edge.source().index()];
            if *edge.weight() != Link::Doubtful && *count > 0 {
                *count -= 1;
                if *count == 0 {
                    released.push(edge.source());
                }
            }
        }
    }
    missing.into_iter().map(|count| count > 0).collect()
}
