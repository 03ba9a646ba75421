//! Decides whether a job is deadlocked.

use petgraph::graph::NodeIndex;
use snapshot::Snapshot;

use super::collectives::{self, CollectiveWait};
use super::doubts::Doubts;
use super::graph::{self, Graph, Party};
use super::waits;
use crate::facts::{Facts, Index};

pub struct Proof {
    pub graph: Graph,
    /// By operation.
    pub collectives: Vec<CollectiveWait>,
    /// Some rank can never go on.
    pub is_deadlock: bool,
    blocked: Vec<bool>,
}

impl Proof {
    pub fn new(facts: Facts) -> Self {
        let doubts = Doubts::new(facts.snapshot);
        let collectives = collectives::waits(facts, &doubts);
        let graph = waits::build(facts, &doubts, &collectives);
        let blocked = graph::blocked(&graph);
        // Threads may block each other for ever in a rank that goes on to finish without them.
        let is_rank = |node: &NodeIndex| matches!(graph[*node].party, Party::Rank(_));
        let ranks = graph.node_indices().filter(is_rank);
        let stuck = ranks.filter(|rank| blocked[rank.index()]).count();
        // Any rank that runs can revoke a communicator, and nothing shows a revocation on its way.
        let is_safe_from_revocation = || {
            stuck == facts.snapshot.job.size as usize && doubts.between_hosts(&facts.seen).is_none()
        };
        Self {
            is_deadlock: stuck > 0 && (!facts.may_revoke() || is_safe_from_revocation()),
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

/// For a snapshot in which nothing is left to restate.
pub fn is_deadlocked(snapshot: &Snapshot) -> bool {
    let index = &Index::new(snapshot);
    Proof::new(Facts { snapshot, index }).is_deadlock
}
