//! Decides whether a job is deadlocked.

use petgraph::graph::NodeIndex;
use snapshot::Evidence;

use super::collectives::{self, CollectiveWait};
use super::doubts::Doubts;
use super::graph::{self, Graph, Party};
use super::waits;
use crate::facts::Facts;

pub struct Proof {
    pub graph: Graph,
    /// By operation.
    pub collectives: Vec<CollectiveWait>,
    /// Some rank can never go on.
    pub is_deadlock: bool,
    pub blocks_every_rank: bool,
    blocked: Vec<bool>,
}

impl Proof {
    pub fn new(facts: Facts) -> Self {
        let doubts = Doubts::new(facts.snapshot);
        let collectives = collectives::waits(facts, &doubts);
        let gated = waits::build(facts, &doubts, &collectives);
        let (blocked, graph) = (graph::blocked(&gated), gated.graph);
        // Threads may block each other for ever in a rank that goes on to finish without them.
        let is_rank = |node: &NodeIndex| matches!(graph[*node], Party::Rank(_));
        let ranks = graph.node_indices().filter(is_rank);
        let stuck = ranks.filter(|rank| blocked[rank.index()]).count();
        // Any rank that runs can revoke a communicator, and nothing shows a revocation on its way.
        let blocks_every_rank = stuck == facts.snapshot.job.size as usize;
        let is_safe_from_revocation =
            || blocks_every_rank && doubts.between_hosts(&facts.seen).is_none();
        let is_live = facts.snapshot.job.observation.evidence == Evidence::Live;
        Self {
            is_deadlock: is_live && stuck > 0 && (!facts.may_revoke() || is_safe_from_revocation()),
            blocks_every_rank,
            graph,
            collectives,
            blocked,
        }
    }

    /// Whether a node still waits after everything that could be released has been.
    pub fn is_blocked(&self, node: NodeIndex) -> bool {
        self.blocked[node.index()]
    }
}
