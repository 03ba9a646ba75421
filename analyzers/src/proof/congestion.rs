//! Ranks whose library holds back what it should send, until a receiver frees its buffers.

use petgraph::graph::NodeIndex;
use snapshot::RankSet;

use super::graph::{GatedGraph, Link, Party};
use crate::facts::{Facts, Gate, HashMap, is_in_a_call, states_of};

/// Takes every wait of, or for, a congested rank out of the proof, and leads it on to the ranks of
/// that host that are outside MPI. Only those leave buffers unemptied.
pub fn allow_for(facts: Facts, gated: &mut GatedGraph) {
    let (snapshot, congested) = (facts.snapshot, &facts.matcher.congested);
    if congested.is_empty() {
        return;
    }
    let parties = gated.graph.node_indices();
    let mut idle: HashMap<&str, NodeIndex> = HashMap::default();
    for (index, state) in snapshot.ranks.iter().enumerate() {
        if !facts.is_inside_mpi(state.rank) {
            let any = idle.entry(&state.host);
            let any = *any.or_insert_with(|| gated.add(Party::AnyMember, Gate::Open));
            gated.link(any, NodeIndex::new(index), Link::Doubtful);
        }
    }
    for node in parties {
        let party = &gated.graph[node];
        let (involved, is_in_mpi): (RankSet, _) = match *party {
            Party::Rank(rank) => (rank.into(), false),
            Party::Thread(rank, _) => {
                let thread = party.thread(snapshot);
                (rank.into(), thread.is_some_and(|(_, it)| is_in_a_call(it)))
            }
            Party::Transfer(one, other) => ([one, other].into_iter().collect(), true),
            Party::Collective(id) => (facts.collectives[id].present.clone(), true),
            Party::AnyMember | Party::Window(..) | Party::Unseen(_) => continue,
        };
        for state in states_of(snapshot, &involved).filter(|it| congested.contains(it.rank)) {
            gated.set_gate(node, Gate::Open);
            if let Some(&any) = idle.get(&*state.host).filter(|_| is_in_mpi) {
                gated.link(node, any, Link::Doubtful);
            }
        }
    }
}
