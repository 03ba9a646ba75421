//! Turns what each thread waits for into the graph. Every doubt is resolved for the job here.

use petgraph::graph::NodeIndex;
use snapshot::shared::Request;
use snapshot::{CommId, Condition, EpochKind, Peer, Rank, RankSet, RankState};

use super::collectives::CollectiveWait;
use super::congestion;
use super::doubts::Doubts;
use super::graph::{GatedGraph, Link, Party};
use super::threads::{Awaits, Threads};
use crate::facts::{
    Awaited, CallWait, CollectiveId, CollectiveOp, Facts, Gate, HashMap, MatchState,
    PerRecordAndWorld, WindowWait, awaited_outside_mpi, ranks_by, requests_of, states_of,
};

pub fn build(facts: Facts, doubts: &Doubts, collectives: &[CollectiveWait]) -> GatedGraph {
    let mut builder = Builder {
        facts,
        doubts,
        graph: GatedGraph::for_ranks(facts.snapshot.ranks.len()),
        collectives: Vec::new(),
        any_member: HashMap::default(),
        idle_members: HashMap::default(),
    };
    // A rank's node has the index of its state.
    for state in &facts.snapshot.ranks {
        builder.add(Party::Rank(state.rank), Gate::Any);
    }
    for (id, wait) in collectives.iter().enumerate() {
        builder.add_collective(id, &facts.collectives[id], wait);
    }
    let mut known = PerRecordAndWorld::new(facts.snapshot);
    for (index, state) in facts.snapshot.ranks.iter().enumerate() {
        if state.condition == Condition::Alive {
            let threads = known.get(state, |_| Threads::of(facts, state));
            builder.add_threads(NodeIndex::new(index), state, threads);
        }
    }
    congestion::allow_for(facts, &mut builder.graph);
    builder.graph
}

struct Builder<'a, 'b> {
    facts: Facts<'a>,
    doubts: &'a Doubts<'b>,
    graph: GatedGraph,
    collectives: Vec<NodeIndex>,
    /// By communicator, and by whether the waiters are in its first group.
    any_member: HashMap<(Option<CommId>, Option<bool>), NodeIndex>,
    /// By window, the members whose library is not running.
    idle_members: HashMap<CommId, RankSet>,
}

impl Builder<'_, '_> {
    fn add(&mut self, party: Party, gate: Gate) -> NodeIndex {
        self.graph.add(party, gate)
    }

    fn rank(&mut self, rank: Rank) -> NodeIndex {
        match self.facts.snapshot.place_of(rank) {
            Some(index) => NodeIndex::new(index),
            None => self.add(Party::Unseen(Box::new(rank.into())), Gate::Open),
        }
    }

    fn link_ranks(&mut self, from: NodeIndex, ranks: &RankSet, link: Link) {
        let mut seen = RankSet::new();
        for state in states_of(self.facts.snapshot, ranks) {
            seen.insert(state.rank);
            let to = self.rank(state.rank);
            self.graph.link(from, to, link);
        }
        if seen != *ranks {
            let to = self.add(Party::Unseen(Box::new(ranks.difference(&seen))), Gate::Open);
            self.graph.link(from, to, link);
        }
    }

    fn add_collective(&mut self, id: CollectiveId, op: &CollectiveOp, wait: &CollectiveWait) {
        let (facts, node) = (self.facts, self.add(Party::Collective(id), Gate::Open));
        self.collectives.push(node);
        if !op.at_the_disk.is_empty() {
            return;
        }
        let (gate, awaited) = match &wait.essential {
            none if none.is_empty() => (Gate::Any, &op.absent),
            essential => (Gate::All, essential),
        };
        self.link_ranks(node, awaited, Link::Firm);
        if wait.binds() && !awaited.is_empty() {
            self.graph.set_gate(node, gate);
        }
        if gate == Gate::Any && !awaited.is_empty() && op.nonblocking {
            // A member that has started it may still have data to pass on.
            self.link_ranks(node, &op.present, Link::Incidental);
        }
        for &(rank, peer) in &wait.transfers {
            if facts.is_inside_mpi(rank) && facts.is_inside_mpi(peer) {
                let transfer = self.add(Party::Transfer(rank, peer), Gate::Open);
                self.graph.link(node, transfer, Link::Doubtful);
            }
        }
        // A call that goes through the launcher leaves the library idle, and needs no more of it.
        let sleeps = op.properties().goes_through_launcher() && !op.calls_back;
        let idle = ranks_by(
            states_of(facts.snapshot, &op.present),
            |record| match sleeps {
                true => (record.condition != Condition::Alive).then_some(()),
                false => (!facts.drives_mpi(record)).then_some(()),
            },
        );
        let idle = idle.into_values().next().unwrap_or_default();
        self.link_ranks(node, &idle, Link::Doubtful);
    }

    fn add_threads(&mut self, rank: NodeIndex, state: &RankState, threads: &Threads) {
        let first = self.graph.graph.node_count();
        for (&index, &link) in &threads.parties {
            let node = self.add(Party::Thread(state.rank, index), Gate::Open);
            if let Some(link) = link {
                self.graph.link(rank, node, link);
            }
        }
        for it in &threads.waits {
            let node = NodeIndex::new(first + it.party);
            let gate = match &it.awaits {
                Awaits::Nothing => Gate::Open,
                &Awaits::Call(CallWait::Collective(id)) => {
                    self.graph.link(node, self.collectives[id], Link::Firm);
                    Gate::All
                }
                // Whom that waits for differs from rank to rank.
                Awaits::Call(CallWait::Window(_)) => match self.facts.wait_of(state, it.thread) {
                    CallWait::Window(wait) => self.link_window(node, &wait),
                    _ => Gate::Open,
                },
                Awaits::Call(CallWait::Requests(awaited)) => {
                    self.link_requests(node, state, awaited)
                }
                &Awaits::Sibling(party, gate) => {
                    let to = party.map_or(rank, |it| NodeIndex::new(first + it));
                    self.graph.link(node, to, Link::Firm);
                    gate
                }
                Awaits::Outside => {
                    self.link_ranks(node, &awaited_outside_mpi(state, it.thread), Link::Doubtful);
                    Gate::Open
                }
            };
            for request in &it.possibly_tested {
                if let Some((to, _)) = self.target(state.rank, request) {
                    self.graph.link(node, to, Link::Doubtful);
                }
            }
            if it.is_settled {
                self.graph.set_gate(node, gate);
            }
        }
    }

    fn link_requests(&mut self, node: NodeIndex, state: &RankState, awaited: &Awaited) -> Gate {
        let mut gate = awaited.gate;
        for id in awaited.ids.iter() {
            let request = requests_of(state).get(id.0 as usize);
            match request.and_then(|it| self.target(state.rank, it)) {
                Some((to, link)) => self.graph.link(node, to, link),
                None if gate == Gate::Any => gate = Gate::Open,
                None => {}
            }
        }
        gate
    }

    fn link_window(&mut self, thread: NodeIndex, wait: &WindowWait) -> Gate {
        let Party::Thread(rank, index) = self.graph.graph[thread] else {
            return Gate::Open;
        };
        // Without hardware support, a target grants its lock only while its library runs.
        let idle = match wait.kind {
            EpochKind::Lock { target, .. } if !self.facts.is_inside_mpi(target) => target.into(),
            EpochKind::LockAll => {
                let window = self.facts.snapshot.communicator(wait.window);
                let members = window.into_iter().flat_map(|it| it.members.iter());
                let idle = members.filter(|&it| !self.facts.is_inside_mpi(it));
                let known = self.idle_members.entry(wait.window);
                known.or_insert_with(|| idle.collect()).clone()
            }
            _ => RankSet::new(),
        };
        let awaited = match wait.awaited.is_empty() {
            true if idle.is_empty() => return Gate::Open,
            true => &idle,
            false => &wait.awaited,
        };
        let is_firm = wait.is_certain && !wait.awaited.is_empty();
        let gate = if is_firm { Gate::Any } else { Gate::Open };
        let node = self.add(Party::Window(rank, index), gate);
        self.graph.link(thread, node, Link::Firm);
        self.link_ranks(node, awaited, Link::Firm);
        self.link_ranks(node, &wait.contenders.union(&idle), Link::Incidental);
        Gate::All
    }

    /// What a request waits for, or `None` if it may complete by means that we cannot see.
    fn target(&mut self, rank: Rank, request: &Request) -> Option<(NodeIndex, Link)> {
        let facts = self.facts;
        if let Some(id) = facts.collectives.of_request(request) {
            return Some((self.collectives[id], Link::Firm));
        }
        let envelope = request.envelope_of(rank)?;
        let found = facts.matching().state(rank, request);
        let under_way = found >= MatchState::InTransit;
        let to = match envelope.peer {
            Peer::Outsider | Peer::Foreign(_) => return None,
            Peer::Rank(peer) if under_way && facts.is_inside_mpi(peer) => {
                self.add(Party::Transfer(rank, peer), Gate::Open)
            }
            Peer::Rank(peer) => self.rank(peer),
            _ if under_way => self.add(Party::Transfer(rank, rank), Gate::Open),
            // The library's own messages may stay within one group of an intercommunicator.
            Peer::Any | Peer::Unknown => {
                self.any_member(envelope.comm, (!request.internal).then_some(rank))
            }
        };
        let is_firm =
            found == MatchState::Unmatched && self.doubts.of_request(rank, request).is_none();
        Some((to, if is_firm { Link::Firm } else { Link::Doubtful }))
    }

    /// On an intercommunicator, only the other group can answer a `waiter`.
    fn any_member(&mut self, id: Option<CommId>, waiter: Option<Rank>) -> NodeIndex {
        let snapshot = self.facts.snapshot;
        let first_group = id.and_then(|id| snapshot.communicator(id)?.first_group.as_ref());
        let is_in_first = first_group
            .zip(waiter)
            .map(|(group, it)| group.contains(it));
        if let Some(&node) = self.any_member.get(&(id, is_in_first)) {
            return node;
        }
        let (members, outsiders) = match id.and_then(|id| snapshot.communicator(id)) {
            Some(comm) => (&comm.members, comm.has_outsiders),
            None => (
                &RankSet::world(snapshot.job.size),
                snapshot.communicators.iter().any(|comm| comm.has_outsiders),
            ),
        };
        let members = match first_group.zip(is_in_first).filter(|_| !outsiders) {
            Some((first, true)) => &members.difference(first),
            Some((first, false)) => first,
            None => members,
        };
        let is_read = |rank| self.facts.matcher.fully_read.contains(rank);
        let known =
            !outsiders && members.iter().all(is_read) && self.doubts.on_communicator(id).is_none();
        let node = self.add(Party::AnyMember, if known { Gate::Any } else { Gate::Open });
        self.link_ranks(node, members, Link::Firm);
        self.any_member.insert((id, is_in_first), node);
        node
    }
}
