//! Finds where waits end: the parts of a graph that wait on nothing outside themselves, and the
//! shortest cycles in each.

use std::cmp::Reverse;
use std::collections::VecDeque;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

use super::components::components;
use crate::facts::IndexMap;
use crate::proof::{Graph, Link, Party};

/// No linear method finds every shortest cycle. The search stops, with the shortest that it has
/// found, once it has looked at each edge this many times over.
const PASSES: usize = 64;

const FAR: u32 = u32::MAX;

pub enum End {
    /// A party that waits for nothing.
    Leaf(NodeIndex),
    /// The edges of the cycles that pass through the fewest threads.
    Cycles(Vec<(NodeIndex, NodeIndex)>),
}

/// The ends of the part of `graph` that the two filters keep.
pub fn ends(
    graph: &Graph,
    keep_node: impl Fn(NodeIndex) -> bool,
    keep_link: impl Fn(Link) -> bool,
) -> Vec<End> {
    let keep_edge = |edge: EdgeIndex| {
        let edge = &graph.raw_edges()[edge.index()];
        keep_link(edge.weight) && keep_node(edge.source()) && keep_node(edge.target())
    };
    let leaders = components(graph, keep_edge);
    let leader = |node: NodeIndex| leaders[node.index()];
    let mut has_exit = vec![false; graph.node_count()];
    for edge in graph.edge_references().filter(|edge| keep_edge(edge.id())) {
        let from = leader(edge.source());
        has_exit[from.index()] |= from != leader(edge.target());
    }
    let part = graph.filter_map(
        |index, node| {
            let length = u32::from(matches!(node.party, Party::Thread(..)));
            let is_at_an_end = keep_node(index) && !has_exit[leader(index).index()];
            is_at_an_end.then_some(Stop { index, length })
        },
        |_, &link| keep_link(link).then_some(()),
    );
    let mut closed: IndexMap<NodeIndex, Vec<NodeIndex>> = IndexMap::default();
    for node in part.node_indices() {
        closed
            .entry(leader(part[node].index))
            .or_default()
            .push(node);
    }
    let mut search = Search {
        part: &part,
        marks: vec![Mark::default(); part.node_count()],
    };
    (closed.into_values().rev())
        .map(|component| match component[..] {
            [leaf] => End::Leaf(part[leaf].index),
            _ => End::Cycles(search.shortest_cycles(component)),
        })
        .collect()
}

struct Stop {
    /// In the whole graph.
    index: NodeIndex,
    /// What passing through it adds to a cycle.
    length: u32,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    /// It may lie on a cycle that has not been looked at.
    candidate: bool,
    traced: bool,
    distance: u32,
    /// Edges to and from candidates, indexed by direction.
    degree: [u32; 2],
}

struct Search<'a> {
    part: &'a DiGraph<Stop, ()>,
    marks: Vec<Mark>,
}

impl Search<'_> {
    /// Takes the cycles through one node at a time and then drops that node. Hubs go first, so
    /// that a collective is crossed once, and a ring falls apart after a single search.
    fn shortest_cycles(&mut self, mut component: Vec<NodeIndex>) -> Vec<(NodeIndex, NodeIndex)> {
        let part = self.part;
        let mut budget = 0;
        for &node in &component {
            self.marks[node.index()].candidate = true;
            self.marks[node.index()].distance = FAR;
            for target in part.neighbors(node) {
                self.marks[node.index()].degree[Outgoing.index()] += 1;
                self.marks[target.index()].degree[Incoming.index()] += 1;
                budget += PASSES;
            }
        }
        component.sort_by_key(|n| {
            (
                Reverse(self.marks[n.index()].degree.iter().sum::<u32>()),
                *n,
            )
        });
        let (mut best, mut edges) = (FAR, Vec::new());
        for pivot in component {
            if !self.marks[pivot.index()].candidate {
                continue;
            }
            if budget > 0 {
                let (length, reached) = self.measure(pivot, best, &mut budget);
                if let Some(length) = length {
                    if length < best {
                        best = length;
                        edges.clear();
                    }
                    self.trace(pivot, length, &mut edges);
                }
                for node in reached {
                    self.marks[node.index()].distance = FAR;
                    self.marks[node.index()].traced = false;
                }
            }
            self.drop_node(pivot);
        }
        edges
    }

    /// The length of the shortest cycle through `pivot` if it is within `limit`, and the nodes
    /// whose distances from `pivot` are now marked.
    fn measure(
        &mut self,
        pivot: NodeIndex,
        limit: u32,
        budget: &mut usize,
    ) -> (Option<u32>, Vec<NodeIndex>) {
        let (mut length, mut reached) = (None, vec![pivot]);
        let mut queue = VecDeque::from([pivot]);
        self.marks[pivot.index()].distance = 0;
        while let Some(node) = queue.pop_front() {
            for next in self.part.neighbors(node) {
                *budget = budget.saturating_sub(1);
                let distance = self.marks[node.index()].distance + self.part[next].length;
                let mark = &mut self.marks[next.index()];
                if !mark.candidate || distance > length.unwrap_or(limit) {
                    continue;
                }
                if next == pivot {
                    length = Some(distance);
                } else if distance < mark.distance {
                    mark.distance = distance;
                    reached.push(next);
                    match self.part[next].length {
                        0 => queue.push_front(next),
                        _ => queue.push_back(next),
                    }
                }
            }
        }
        (length, reached)
    }

    /// Walks back from `pivot` along every edge that lies on a cycle of this length.
    fn trace(&mut self, pivot: NodeIndex, length: u32, edges: &mut Vec<(NodeIndex, NodeIndex)>) {
        let part = self.part;
        let mut stack = vec![(pivot, length)];
        while let Some((node, distance)) = stack.pop() {
            for before in part.neighbors_directed(node, Incoming) {
                let mark = &mut self.marks[before.index()];
                if mark.candidate && mark.distance == distance - part[node].length {
                    edges.push((part[before].index, part[node].index));
                    if before != pivot && !mark.traced {
                        mark.traced = true;
                        stack.push((before, mark.distance));
                    }
                }
            }
        }
    }

    /// Drops a node, and every node that can then lie on no cycle.
    fn drop_node(&mut self, first: NodeIndex) {
        self.marks[first.index()].candidate = false;
        let mut dropped = vec![first];
        while let Some(node) = dropped.pop() {
            for direction in [Outgoing, Incoming] {
                for other in self.part.neighbors_directed(node, direction) {
                    let mark = &mut self.marks[other.index()];
                    if mark.candidate {
                        let degree = &mut mark.degree[direction.opposite().index()];
                        *degree -= 1;
                        if *degree == 0 {
                            mark.candidate = false;
                            dropped.push(other);
                        }
                    }
                }
            }
        }
    }
}
