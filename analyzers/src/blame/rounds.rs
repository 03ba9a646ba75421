//! Finds claims to be a round ahead that contradict each other.

use petgraph::graph::{DiGraph, NodeIndex};
use snapshot::{Rank, Snapshot};

use crate::blame::components::components;

/// The rings of ranks in which each seems to be a round ahead of the next, which cannot be.
pub struct Rings {
    /// By a rank's place in the snapshot. One that was not read makes no claim, so is on no ring.
    leaders: Vec<NodeIndex>,
}

impl Rings {
    /// In each of `leads`, the first rank seems to be ahead of the second.
    pub fn new(snapshot: &Snapshot, leads: impl Iterator<Item = (Rank, Rank)>) -> Self {
        let node = |rank| snapshot.place_of(rank).map(|place| place as u32);
        let edges = leads.filter_map(|(ahead, behind)| node(ahead).zip(node(behind)));
        let leaders = components(&DiGraph::<(), ()>::from_edges(edges), |_| true);
        Self { leaders }
    }

    pub fn join(&self, snapshot: &Snapshot, (one, other): (Rank, Rank)) -> bool {
        let ring = |rank| self.leaders.get(snapshot.place_of(rank)?);
        ring(one).is_some_and(|it| Some(it) == ring(other))
    }
}
