//! Strongly connected components by Tarjan's method. Of petgraph's two functions for this, one
//! recurses as deep as a ring is long, and the other allocates for each component.

use petgraph::Direction::Outgoing;
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};

const UNSEEN: u32 = u32::MAX;

/// For each node, one node that stands for its component, going by the edges that `keep` accepts.
pub fn components<N, E>(graph: &DiGraph<N, E>, keep: impl Fn(EdgeIndex) -> bool) -> Vec<NodeIndex> {
    let mut leaders = vec![NodeIndex::end(); graph.node_count()];
    // The earliest place in `open` that each node is known to reach.
    let mut low = vec![UNSEEN; graph.node_count()];
    let (mut open, mut path) = (Vec::new(), Vec::new());
    for root in graph.node_indices() {
        let mut entering = (low[root.index()] == UNSEEN).then_some(root);
        loop {
            if let Some(node) = entering.take() {
                low[node.index()] = open.len() as u32;
                path.push((open.len() as u32, graph.first_edge(node, Outgoing)));
                open.push(node);
            }
            let Some((place, next)) = path.last_mut() else {
                break;
            };
            let node = open[*place as usize];
            let Some(edge) = *next else {
                if low[node.index()] == *place {
                    let members = open.drain(*place as usize..);
                    members.for_each(|member| leaders[member.index()] = node);
                }
                path.pop();
                continue;
            };
            let target = graph.raw_edges()[edge.index()].target();
            if keep(edge) && leaders[target.index()] == NodeIndex::end() {
                if low[target.index()] == UNSEEN {
                    // The same edge is taken up again on the way back.
                    entering = Some(target);
                    continue;
                }
                low[node.index()] = low[node.index()].min(low[target.index()]);
            }
            *next = graph.next_edge(edge, Outgoing);
        }
    }
    leaders
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use petgraph::algo::kosaraju_scc;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn agrees_with_kosaraju(
            edges in prop::collection::vec((0u32..12, 0u32..12, any::<bool>()), 0..48),
        ) {
            let graph = DiGraph::<(), bool>::from_edges(edges);
            let leaders = components(&graph, |edge| graph[edge]);
            let found = graph.node_indices().into_group_map_by(|node| leaders[node.index()]);
            let kept = graph.filter_map(|_, _| Some(()), |_, &keep| keep.then_some(()));
            let mut expected = kosaraju_scc(&kept);
            expected.iter_mut().for_each(|members| members.sort());
            expected.sort();
            prop_assert_eq!(found.into_values().sorted().collect_vec(), expected);
        }
    }
}
