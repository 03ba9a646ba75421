//! Turns what each thread waits for into the graph. Every doubt is resolved for the job here.

use petgraph::graph::NodeIndex;
use snapshot::{
    Activity, CommId, Condition, EpochKind, Motion, Peer, Rank, RankSet, RankState, Request, Role,
    Thread,
};

use super::collectives::CollectiveWait;
use super::congestion;
use super::doubts::Doubts;
use super::graph::{Graph, Link, Node, Party};
use crate::facts::{
    CallWait, CollectiveId, CollectiveOp, Facts, Gate, HashMap, MatchState, WindowWait,
    awaited_outside_mpi, awaits_some_sibling, callback, callers, has_crashed, holder, is_in_a_call,
    may_be_unlocked_by_another, polls, possibly_tested, requests_of, states_of,
};

pub fn build(facts: Facts, doubts: &Doubts, collectives: &[CollectiveWait]) -> Graph {
    let mut builder = Builder {
        facts,
        doubts,
        graph: Graph::new(),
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
    for (index, state) in facts.snapshot.ranks.iter().enumerate() {
        if state.condition == Condition::Alive {
            builder.add_threads(NodeIndex::new(index), state);
        }
    }
    congestion::allow_for(facts, &mut builder.graph);
    builder.graph
}

struct Builder<'a, 'b> {
    facts: Facts<'a>,
    doubts: &'a Doubts<'b>,
    graph: Graph,
    collectives: Vec<NodeIndex>,
    /// By communicator, and by whether the waiters are in its first group.
    any_member: HashMap<(Option<CommId>, Option<bool>), NodeIndex>,
    /// By window, the members whose library is not running.
    idle_members: HashMap<CommId, RankSet>,
}

impl Builder<'_, '_> {
    fn add(&mut self, party: Party, gate: Gate) -> NodeIndex {
        self.graph.add_node(Node { party, gate })
    }

    fn rank(&mut self, rank: Rank) -> NodeIndex {
        match self.facts.snapshot.place_of(rank) {
            Some(index) => NodeIndex::new(index),
            None => self.add(Party::Unseen(Box::new(rank.into())), Gate::Open),
        }
    }

    fn link_ranks(&mut self, from: NodeIndex, ranks: &RankSet, link: Link) {
        let mut unseen = ranks.clone();
        for state in states_of(self.facts.snapshot, ranks) {
            unseen.remove(state.rank);
            let to = self.rank(state.rank);
            self.graph.add_edge(from, to, link);
        }
        if !unseen.is_empty() {
            let to = self.add(Party::Unseen(Box::new(unseen)), Gate::Open);
            self.graph.add_edge(from, to, link);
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
            self.graph[node].gate = gate;
        }
        if gate == Gate::Any && !awaited.is_empty() && op.nonblocking {
            // A member that has started it may still have data to pass on.
            self.link_ranks(node, &op.present, Link::Incidental);
        }
        for &(rank, peer) in &wait.transfers {
            if facts.is_inside_mpi(rank) && facts.is_inside_mpi(peer) {
                let transfer = self.add(Party::Transfer(rank, peer), Gate::Open);
                self.graph.add_edge(node, transfer, Link::Doubtful);
            }
        }
        // A call that goes through the launcher leaves the library idle, and needs no more of it.
        let sleeps = op.properties().goes_through_launcher() && !op.calls_back;
        let is_idle = |&rank: &Rank| match facts.snapshot.rank(rank).filter(|_| sleeps) {
            Some(state) => state.condition != Condition::Alive,
            None => !facts.is_inside_mpi(rank),
        };
        let idle: RankSet = op.present.iter().filter(is_idle).collect();
        self.link_ranks(node, &idle, Link::Doubtful);
    }

    fn add_threads(&mut self, rank: NodeIndex, state: &RankState) {
        let mut nodes = HashMap::default();
        let mut unlinked = Vec::new();
        for (index, thread) in callers(state) {
            let node = self.add(Party::Thread(state.rank, index), Gate::Open);
            let dormant = match thread.role {
                Role::Worker => matches!(thread.activity, Activity::System(_) | Activity::Unknown),
                // It most likely waits for the thread that is in MPI.
                _ => awaits_some_sibling(state, thread) && state.threads.iter().any(is_in_a_call),
            };
            let link = match dormant {
                true => Link::Incidental,
                false => Link::Firm,
            };
            self.graph.add_edge(rank, node, link);
            nodes.insert(index, node);
            unlinked.push((node, thread));
        }
        while let Some((node, thread)) = unlinked.pop() {
            let gate = if has_crashed(thread) || callback(self.facts.snapshot, thread).is_some() {
                Gate::Open
            } else if thread.activity.call().is_some() {
                self.link_call(node, state, thread)
            } else if let Some((index, holder)) = holder(state, thread) {
                // A thread that may not call MPI is in the graph only for what it holds.
                let to = *nodes.entry(index).or_insert_with(|| {
                    let to = self.add(Party::Thread(state.rank, index), Gate::Open);
                    unlinked.extend((holder.role != Role::Helper).then_some((to, holder)));
                    to
                });
                // Some programs lock a mutex twice, for another thread to unlock it.
                let relocks = to == node;
                let is_other = |it: &Thread| it.role != Role::Helper && it.tid != thread.tid;
                let to = if relocks { rank } else { to };
                self.graph.add_edge(node, to, Link::Firm);
                let may_open = relocks && state.threads.iter().any(is_other);
                match may_open || may_be_unlocked_by_another(state, thread) {
                    true => Gate::Open,
                    false => Gate::All,
                }
            } else {
                self.link_ranks(node, &awaited_outside_mpi(state, thread), Link::Doubtful);
                Gate::Open
            };
            for request in possibly_tested(state, thread) {
                if let Some((to, _)) = self.target(state.rank, request) {
                    self.graph.add_edge(node, to, Link::Doubtful);
                }
            }
            if thread.motion == Motion::Settled && !polls(thread) {
                self.graph[node].gate = gate;
            }
        }
    }

    fn link_call(&mut self, node: NodeIndex, state: &RankState, thread: &Thread) -> Gate {
        let awaited = match self.facts.wait_of(state, thread) {
            CallWait::Collective(id) => {
                self.graph.add_edge(node, self.collectives[id], Link::Firm);
                return Gate::All;
            }
            CallWait::Window(wait) => return self.link_window(node, &wait),
            CallWait::Requests(awaited) => awaited,
        };
        let mut gate = awaited.gate;
        for id in awaited.ids.iter() {
            let request = requests_of(state).get(id.0 as usize);
            match request.and_then(|it| self.target(state.rank, it)) {
                Some((to, link)) => _ = self.graph.add_edge(node, to, link),
                None if gate == Gate::Any => gate = Gate::Open,
                None => {}
            }
        }
        gate
    }

    fn link_window(&mut self, thread: NodeIndex, wait: &WindowWait) -> Gate {
        let Party::Thread(rank, index) = self.graph[thread].party else {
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
        self.graph.add_edge(thread, node, Link::Firm);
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
        let envelope = request.operation.envelope()?;
        let found = facts.matcher.state(rank, request);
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
