//! What the rules for culprits and causes read.

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use petgraph::visit::Visitable;
use snapshot::{Lock, RankSet, RankState, SystemWait, Thread};

use super::absence::Absence;
use super::near_misses::Describer;
use crate::facts::{Facts, holder, is_in_a_call, is_in_mpi_in_critical, states_of};
use crate::proof::{Doubts, Party, Proof};

pub struct Context<'a> {
    pub facts: Facts<'a>,
    pub describer: Describer<'a>,
    pub proof: &'a Proof,
    pub doubts: Doubts<'a>,
    /// By collective operation.
    pub absences: &'a [Absence],
}

/// The shortest cycles in one part of the graph.
pub struct Cycles {
    pub edges: Vec<(NodeIndex, NodeIndex)>,
    /// Each once: a thread has an edge for every request that it awaits.
    pub nodes: Vec<NodeIndex>,
    /// Those that have a thread on them.
    pub ranks: RankSet,
}

impl<'a> Context<'a> {
    pub fn party(&self, node: NodeIndex) -> &'a Party {
        &self.proof.graph[node]
    }

    pub fn thread(&self, node: NodeIndex) -> Option<(&'a RankState, &'a Thread)> {
        self.party(node).thread(self.facts.snapshot)
    }

    /// The ranks of those `nodes` that are threads.
    pub fn ranks_of(&self, nodes: impl Iterator<Item = NodeIndex>) -> RankSet {
        let rank = |node| match *self.party(node) {
            Party::Thread(rank, _) => Some(rank),
            _ => None,
        };
        nodes.filter_map(rank).collect()
    }

    pub fn cycles(&self, edges: Vec<(NodeIndex, NodeIndex)>) -> Cycles {
        let sources = edges.iter().map(|&(from, _)| from);
        // A bit for each node of the graph is quicker than sorting, unless the cycles are small.
        let nodes = if edges.len() > self.proof.graph.node_count() / 64 {
            let mut marked = self.proof.graph.visit_map();
            sources.for_each(|it| marked.insert(it.index()));
            marked.ones().map(NodeIndex::new).collect_vec()
        } else {
            sources.sorted_unstable().dedup().collect_vec()
        };
        let ranks = self.ranks_of(nodes.iter().copied());
        Cycles {
            edges,
            nodes,
            ranks,
        }
    }

    pub fn threads_on(&self, cycles: &Cycles) -> impl Iterator<Item = (&'a RankState, &'a Thread)> {
        cycles.nodes.iter().filter_map(|&node| self.thread(node))
    }

    /// Those of `ranks` in which a thread waits for a lock whose holder is in MPI, and such a lock.
    pub fn lock_held_in_mpi(&self, ranks: &RankSet) -> Option<(RankSet, Lock)> {
        let lock_in = |state: &RankState| {
            if is_in_mpi_in_critical(state) {
                return Some((state.rank, Lock::OpenMp));
            }
            (state.threads.iter()).find_map(|thread| match *thread.activity.system_wait()? {
                SystemWait::Lock { lock, .. } => {
                    is_in_a_call(holder(state, thread)?.1).then_some((state.rank, lock))
                }
                _ => None,
            })
        };
        let found = states_of(self.facts.snapshot, ranks)
            .filter_map(lock_in)
            .collect_vec();
        let &(_, lock) = found.first()?;
        Some((found.iter().map(|&(rank, _)| rank).collect(), lock))
    }
}
