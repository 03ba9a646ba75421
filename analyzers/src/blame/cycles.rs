//! Finds where waits end: the parts of a graph that wait on nothing outside themselves, and the
//! shortest cycles in each.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::iter::successors;

use itertools::Itertools;
use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{EdgeIndex, NodeIndex};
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
    keep_link: impl Fn(Link) -> bool + Copy,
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
    let mut closed: IndexMap<NodeIndex, Vec<NodeIndex>> = IndexMap::default();
    let is_at_an_end = |&node: &NodeIndex| keep_node(node) && !has_exit[leader(node).index()];
    for (leader, nodes) in &graph
        .node_indices()
        .filter(is_at_an_end)
        .chunk_by(|&it| leader(it))
    {
        closed.entry(leader).or_default().extend(nodes);
    }
    drop((leaders, has_exit));
    let mut search = Search {
        graph,
        keep_link,
        marks: vec![Mark::default(); graph.node_count()],
        degrees: Vec::new(),
    };
    (closed.into_values().rev())
        .map(|component| match component[..] {
            [leaf] => End::Leaf(leaf),
            _ => End::Cycles(search.shortest_cycles(component)),
        })
        .collect()
}

#[derive(Clone, Copy, Default)]
struct Mark {
    /// It is in a component whose search has begun. No kept link joins two of those.
    is_member: bool,
    /// What passing through it adds to a cycle.
    length: u8,
    /// It may lie on a cycle that has not been looked at.
    candidate: bool,
    traced: bool,
    distance: u32,
}

struct Search<'a, F> {
    graph: &'a Graph,
    keep_link: F,
    marks: Vec<Mark>,
    /// Edges to and from candidates, indexed by direction. Empty until a search needs a second pivot.
    degrees: Vec<[u32; 2]>,
}

impl<'a, F: Fn(Link) -> bool + Copy> Search<'a, F> {
    /// Those outside the component are among them, and are no candidates.
    fn neighbours(
        &self,
        node: NodeIndex,
        direction: Direction,
    ) -> impl Iterator<Item = NodeIndex> + use<'a, F> {
        let (keep_link, edges) = (self.keep_link, self.graph.raw_edges());
        let first = self
            .graph
            .first_edge(node, direction)
            .map(|it| &edges[it.index()]);
        let all = successors(first, move |it| edges.get(it.next_edge(direction).index()));
        all.filter(move |it| keep_link(it.weight))
            .map(move |it| match direction {
                Outgoing => it.target(),
                Incoming => it.source(),
            })
    }

    fn degree(&self, node: NodeIndex) -> [u32; 2] {
        [Outgoing, Incoming].map(|direction| {
            let is_member = |it: &NodeIndex| self.marks[it.index()].is_member;
            self.neighbours(node, direction).filter(is_member).count() as u32
        })
    }

    /// Takes the cycles through one node at a time and then drops that node. Hubs go first, so
    /// that a collective is crossed once, and a ring falls apart after a single search.
    fn shortest_cycles(&mut self, mut component: Vec<NodeIndex>) -> Vec<(NodeIndex, NodeIndex)> {
        for &node in &component {
            self.marks[node.index()] = Mark {
                is_member: true,
                length: matches!(self.graph[node], Party::Thread(..)).into(),
                candidate: true,
                distance: FAR,
                ..Mark::default()
            };
        }
        let (mut all_edges, mut hub) = (0, (0, component[0]));
        for &node in &component {
            let [out, into] = self.degree(node);
            all_edges += out as usize;
            if out + into > hub.0 {
                hub = (out + into, node);
            }
        }
        let (mut budget, mut edges) = (PASSES * all_edges, Vec::with_capacity(all_edges));
        let mut best = self.measure(hub.1, FAR, &mut budget, |_| {}).unwrap_or(FAR);
        self.trace(hub.1, best, &mut edges);
        // If every edge leads away from the hub or back to it, no cycle avoids it.
        if edges.len() == all_edges {
            return edges;
        }
        self.degrees.resize(self.marks.len(), [0; 2]);
        for &node in &component {
            self.degrees[node.index()] = self.degree(node);
            self.unmark(node);
        }
        component.sort_by_key(|it| Reverse(self.degrees[it.index()].iter().sum::<u32>()));
        self.drop_node(hub.1);
        let mut reached = Vec::new();
        for pivot in component {
            if !self.marks[pivot.index()].candidate {
                continue;
            }
            if budget > 0 {
                if let Some(length) = self.measure(pivot, best, &mut budget, |it| reached.push(it))
                {
                    if length < best {
                        best = length;
                        edges.clear();
                    }
                    self.trace(pivot, length, &mut edges);
                }
                reached.drain(..).for_each(|it| self.unmark(it));
            }
            self.drop_node(pivot);
        }
        edges.shrink_to_fit();
        edges
    }

    fn unmark(&mut self, node: NodeIndex) {
        let mark = &mut self.marks[node.index()];
        (mark.distance, mark.traced) = (FAR, false);
    }

    /// The length of the shortest cycle through `pivot` if it is within `limit`. `reach` gets the
    /// nodes whose distances from `pivot` are now marked.
    fn measure(
        &mut self,
        pivot: NodeIndex,
        limit: u32,
        budget: &mut usize,
        mut reach: impl FnMut(NodeIndex),
    ) -> Option<u32> {
        let mut length = None;
        reach(pivot);
        let mut queue = VecDeque::from([pivot]);
        self.marks[pivot.index()].distance = 0;
        while let Some(node) = queue.pop_front() {
            for next in self.neighbours(node, Outgoing) {
                let before = self.marks[node.index()].distance;
                let mark = &mut self.marks[next.index()];
                *budget = budget.saturating_sub(mark.is_member.into());
                let distance = before + u32::from(mark.length);
                if !mark.candidate || distance > length.unwrap_or(limit) {
                    continue;
                }
                if next == pivot {
                    length = Some(distance);
                } else if distance < mark.distance {
                    mark.distance = distance;
                    reach(next);
                    match mark.length {
                        0 => queue.push_front(next),
                        _ => queue.push_back(next),
                    }
                }
            }
        }
        length
    }

    /// Walks back from `pivot` along every edge that lies on a cycle of this length.
    fn trace(&mut self, pivot: NodeIndex, length: u32, edges: &mut Vec<(NodeIndex, NodeIndex)>) {
        let mut stack = vec![pivot];
        while let Some(node) = stack.pop() {
            let distance = if node == pivot {
                length
            } else {
                self.marks[node.index()].distance
            };
            let own = u32::from(self.marks[node.index()].length);
            for before in self.neighbours(node, Incoming) {
                let mark = &mut self.marks[before.index()];
                if mark.candidate && mark.distance == distance - own {
                    edges.push((before, node));
                    if before != pivot && !mark.traced {
                        mark.traced = true;
                        stack.push(before);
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
                for other in self.neighbours(node, direction) {
                    let mark = &mut self.marks[other.index()];
                    if mark.candidate {
                        let degree = &mut self.degrees[other.index()][direction.opposite().index()];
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
