//! Turns what each thread waits for into the graph. Every doubt is resolved for the job here.

use std::borrow::Cow;

use petgraph::graph::NodeIndex;
use snapshot::{
    Activity, Call, Certainty, CommId, Condition, EpochKind, Motion, MpiState, Operation, Peer,
    Rank, RankSet, RankState, Request, RequestId, Role, Snapshot, Thread, ThreadLevel, Wait,
};

use crate::blame::causes::Hindrance;
use crate::blame::outside::{awaited_ranks, has_crashed, polling_call, possibly_tested};
use crate::facts::collectives::{Gathering, Gatherings, states_of};
use crate::facts::matching::{Matcher, Outlook};
use crate::facts::stacks::callback;
use crate::facts::threads::{holder, may_be_a_gate};
use crate::facts::windows::{WindowWait, Windows};
use crate::proof::graph::{Gate, Graph, Link, Node, Party};
use crate::tables::HashMap;

/// The snapshot, with its messages matched and its collectives sorted out.
pub struct Facts<'a> {
    pub snapshot: &'a Snapshot,
    pub matcher: Matcher<'a>,
    pub gatherings: Gatherings<'a>,
    pub windows: Windows<'a>,
    /// The ranks that were read.
    pub seen: RankSet,
}

impl<'a> Facts<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let matcher = Matcher::new(snapshot);
        Self {
            snapshot,
            gatherings: Gatherings::new(snapshot, &matcher),
            matcher,
            windows: Windows::new(snapshot),
            seen: snapshot.ranks.iter().map(|state| state.rank).collect(),
        }
    }

    pub fn unseen(&self) -> RankSet {
        RankSet::world(self.snapshot.job.size).difference(&self.seen)
    }

    pub fn thread(&self, party: &Party) -> Option<(&'a RankState, &'a Thread)> {
        let Party::Thread(rank, index) = *party else {
            return None;
        };
        let state = self.snapshot.rank(rank)?;
        Some((state, state.threads.get(index as usize)?))
    }

    pub fn window_wait(&self, party: &Party) -> Option<(Rank, WindowWait)> {
        let Party::Window(rank, index) = *party else {
            return None;
        };
        let (state, thread) = self.thread(&Party::Thread(rank, index))?;
        Some((rank, self.windows.wait(state, thread.activity.call()?)?))
    }

    /// Why a request that nothing fits may complete all the same.
    pub fn doubt(&self, rank: Rank, request: &Request) -> Option<Hindrance> {
        let (envelope, evidence) = (request.operation.envelope()?, &self.matcher.evidence);
        let comm = envelope.comm.and_then(|id| self.snapshot.communicator(id));
        match envelope.peer {
            _ if self.matcher.outlook(rank, request) != Outlook::Unmatched => None,
            Peer::Any => evidence.doubt_among(&comm?.members, envelope.comm),
            _ => evidence.doubt(rank, request),
        }
    }

    pub fn may_revoke(&self) -> bool {
        let mut states = self.snapshot.ranks.iter().flat_map(|it| &it.mpi);
        states.any(|mpi| mpi.may_revoke)
    }

    /// Whether the rank's library is running, as it must be for a transfer to advance.
    pub fn is_inside_mpi(&self, rank: Rank) -> bool {
        self.snapshot.rank(rank).is_some_and(|state| {
            let drives = |it: &Thread| is_in_a_call(it) && callback(self.snapshot, it).is_none();
            state.condition == Condition::Alive && state.threads.iter().any(drives)
        })
    }
}

pub fn is_in_a_call(thread: &Thread) -> bool {
    thread.role != Role::Helper && thread.activity.call().is_some()
}

/// The threads that could make the rank's next MPI call, with their places in its list.
pub fn callers(state: &RankState) -> impl Iterator<Item = (u32, &Thread)> {
    let level = state.mpi.as_ref().and_then(|mpi| mpi.thread_level);
    // A worker inside MPI shows that it initialized MPI, or that the program ignores its level.
    let worker_calls = |t: &Thread| t.role == Role::Worker && is_in_a_call(t);
    let main_only = level.is_some_and(|level| level <= ThreadLevel::Funneled)
        && !state.threads.iter().any(worker_calls);
    (0..)
        .zip(&state.threads)
        .filter(move |(_, t)| match t.role {
            Role::Main => true,
            Role::Worker => !main_only,
            Role::Helper => false,
        })
}

/// The requests that a call waits for, and how they bind it.
pub fn awaited<'a>(mpi: &MpiState, call: &'a Call) -> (Cow<'a, [RequestId]>, Gate) {
    let (listed, gate): (&[RequestId], _) = match &call.wait {
        // It may return as soon as one of them fails.
        Wait::All(ids) if mpi.handles_errors && call.name == "MPI_Waitall" => (ids, Gate::Any),
        Wait::All(ids) => (ids, Gate::All),
        Wait::Any(ids) => (ids, Gate::Any),
        Wait::Collective(_) | Wait::Epoch(_) | Wait::Unknown => (&[], Gate::Open),
    };
    if gate != Gate::Open && call.certainty == Certainty::Exact {
        return (listed.into(), gate);
    }
    // A blocking send or receive is one of the rank's requests, even if we cannot tell which.
    let (sends, receives) = match call.name.as_str() {
        "MPI_Send" | "MPI_Ssend" | "MPI_Rsend" => (true, false),
        "MPI_Recv" => (false, true),
        "MPI_Sendrecv" | "MPI_Sendrecv_replace" => (true, true),
        _ => (false, false),
    };
    if !mpi.requests_complete || mpi.history.is_some() || !(sends || receives) {
        return (listed.into(), Gate::Open);
    }
    let fits = |request: &Request| match request.operation {
        _ if request.internal => false,
        Operation::Send(..) => sends,
        Operation::Receive(_) => receives,
        Operation::Other => true,
        Operation::Probe(_) | Operation::Collective(..) => false,
    };
    let candidates = (0..).zip(&mpi.requests).filter(|(_, r)| fits(r));
    (candidates.map(|(id, _)| RequestId(id)).collect(), Gate::Any)
}

/// Whether a request of an unknown kind could end the thread's call.
pub fn may_end_unseen(state: &RankState, thread: &Thread) -> bool {
    let call = state.mpi.as_ref().zip(thread.activity.call());
    call.is_some_and(|(mpi, call)| {
        let (ids, gate) = awaited(mpi, call);
        let mut requests = ids.iter().filter_map(|&id| mpi.request(id));
        gate == Gate::Any && requests.any(|it| it.operation == Operation::Other)
    })
}

pub fn build(facts: &Facts) -> Graph {
    let mut builder = Builder {
        facts,
        graph: Graph::new(),
        gatherings: Vec::new(),
        any_member: HashMap::default(),
        idle_members: HashMap::default(),
    };
    // A rank's node has the index of its state.
    for state in &facts.snapshot.ranks {
        builder.add(Party::Rank(state.rank), Gate::Any);
    }
    for (id, gathering) in facts.gatherings.iter().enumerate() {
        let node = builder.add(Party::Gathering(id), Gate::Open);
        builder.gatherings.push(node);
        builder.link_gathering(node, gathering);
    }
    for (index, state) in facts.snapshot.ranks.iter().enumerate() {
        if state.condition == Condition::Alive {
            builder.add_threads(NodeIndex::new(index), state);
        }
    }
    crate::proof::congestion::allow_for(facts, &mut builder.graph);
    builder.graph
}

/// If some rank can never go on, tells for each node whether it is blocked.
pub fn prove(facts: &Facts, graph: &Graph) -> Option<Vec<bool>> {
    let blocked = crate::proof::graph::blocked(graph);
    // Threads may block each other for ever in a rank that goes on to finish without them.
    let is_rank = |node: &NodeIndex| matches!(graph[*node].party, Party::Rank(_));
    let ranks = graph.node_indices().filter(is_rank);
    let stuck = ranks.filter(|rank| blocked[rank.index()]).count();
    // Any rank that runs can revoke a communicator, and nothing shows a revocation on its way.
    let is_safe_from_revocation = || {
        stuck == facts.snapshot.job.size as usize
            && facts.matcher.evidence.spread(&facts.seen).is_none()
    };
    (stuck > 0 && (!facts.may_revoke() || is_safe_from_revocation())).then_some(blocked)
}

pub fn is_deadlocked(snapshot: &Snapshot) -> bool {
    let facts = Facts::new(snapshot);
    prove(&facts, &build(&facts)).is_some()
}

struct Builder<'a> {
    facts: &'a Facts<'a>,
    graph: Graph,
    gatherings: Vec<NodeIndex>,
    any_member: HashMap<Option<CommId>, NodeIndex>,
    /// By window, the members whose library is not running.
    idle_members: HashMap<CommId, RankSet>,
}

impl<'a> Builder<'a> {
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

    fn link_gathering(&mut self, node: NodeIndex, gathering: &Gathering) {
        if !gathering.at_the_disk.is_empty() {
            return;
        }
        let facts = self.facts;
        let (gate, awaited) = match &gathering.essential {
            none if none.is_empty() => (Gate::Any, &gathering.absent),
            essential => (Gate::All, essential),
        };
        self.link_ranks(node, awaited, Link::Firm);
        if !gathering.live && gathering.doubt.is_none() && !awaited.is_empty() {
            self.graph[node].gate = gate;
        }
        if gate == Gate::Any && !awaited.is_empty() && gathering.nonblocking {
            // A member that has started it may still have data to pass on.
            self.link_ranks(node, &gathering.present, Link::Incidental);
        }
        for &(rank, peer) in &gathering.transfers {
            if facts.is_inside_mpi(rank) && facts.is_inside_mpi(peer) {
                let transfer = self.add(Party::Transfer(rank, peer), Gate::Open);
                self.graph.add_edge(node, transfer, Link::Doubtful);
            }
        }
        let idle = gathering.present.iter();
        let idle: RankSet = idle.filter(|&rank| !facts.is_inside_mpi(rank)).collect();
        self.link_ranks(node, &idle, Link::Doubtful);
    }

    fn add_threads(&mut self, rank: NodeIndex, state: &'a RankState) {
        let mut nodes = HashMap::default();
        let mut unlinked = Vec::new();
        for (index, thread) in callers(state) {
            let node = self.add(Party::Thread(state.rank, index), Gate::Open);
            let dormant = thread.role == Role::Worker
                && matches!(thread.activity, Activity::System(_) | Activity::Unknown);
            let link = if dormant {
                Link::Incidental
            } else {
                Link::Firm
            };
            self.graph.add_edge(rank, node, link);
            nodes.insert(index, node);
            unlinked.push((node, thread));
        }
        while let Some((node, thread)) = unlinked.pop() {
            let gate = if has_crashed(thread) || callback(self.facts.snapshot, thread).is_some() {
                Gate::Open
            } else if let Some(call) = thread.activity.call() {
                self.link_call(node, state, call)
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
                self.graph
                    .add_edge(node, if relocks { rank } else { to }, Link::Firm);
                let may_open = relocks && state.threads.iter().any(is_other);
                match may_open || may_be_a_gate(state, thread) {
                    true => Gate::Open,
                    false => Gate::All,
                }
            } else {
                self.link_ranks(node, &awaited_ranks(state, thread), Link::Doubtful);
                Gate::Open
            };
            for request in possibly_tested(state, thread) {
                if let Some((to, _)) = self.target(state.rank, request) {
                    self.graph.add_edge(node, to, Link::Doubtful);
                }
            }
            if thread.motion == Motion::Settled && polling_call(thread).is_none() {
                self.graph[node].gate = gate;
            }
        }
    }

    fn link_call(&mut self, node: NodeIndex, state: &'a RankState, call: &'a Call) -> Gate {
        if let Some(id) = self.facts.gatherings.of_call(call) {
            self.graph.add_edge(node, self.gatherings[id], Link::Firm);
            return Gate::All;
        }
        if let Some(wait) = self.facts.windows.wait(state, call) {
            return self.link_window(node, &wait);
        }
        let Some(mpi) = &state.mpi else {
            return Gate::Open;
        };
        let (ids, mut gate) = awaited(mpi, call);
        for &id in ids.iter() {
            match mpi.request(id).and_then(|r| self.target(state.rank, r)) {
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
        self.link_ranks(node, &wait.rivals.union(&idle), Link::Incidental);
        Gate::All
    }

    /// What a request waits for, or `None` if it may complete by means that we cannot see.
    fn target(&mut self, rank: Rank, request: &'a Request) -> Option<(NodeIndex, Link)> {
        let facts = self.facts;
        if let Some(id) = facts.gatherings.of_request(request) {
            return Some((self.gatherings[id], Link::Firm));
        }
        let envelope = request.operation.envelope()?;
        let outlook = facts.matcher.outlook(rank, request);
        let under_way = outlook >= Outlook::InTransit;
        let to = match envelope.peer {
            Peer::Outsider => return None,
            Peer::Rank(peer) if under_way && facts.is_inside_mpi(peer) => {
                self.add(Party::Transfer(rank, peer), Gate::Open)
            }
            Peer::Rank(peer) => self.rank(peer),
            _ if under_way => self.add(Party::Transfer(rank, rank), Gate::Open),
            Peer::Any | Peer::Unknown => self.any_member(envelope.comm),
        };
        let is_firm =
            outlook == Outlook::Unmatched && facts.matcher.evidence.doubt(rank, request).is_none();
        Some((to, if is_firm { Link::Firm } else { Link::Doubtful }))
    }

    fn any_member(&mut self, id: Option<CommId>) -> NodeIndex {
        if let Some(&node) = self.any_member.get(&id) {
            return node;
        }
        let Facts {
            snapshot, matcher, ..
        } = self.facts;
        let (members, outsiders) = match id.and_then(|id| snapshot.communicator(id)) {
            Some(comm) => (&comm.members, comm.has_outsiders),
            None => (
                &RankSet::world(snapshot.job.size),
                snapshot.communicators.iter().any(|comm| comm.has_outsiders),
            ),
        };
        let known = !outsiders
            && members.iter().all(|r| matcher.shows_all_requests(r))
            && matcher.evidence.doubt_among(members, id).is_none();
        let node = self.add(Party::AnyMember, if known { Gate::Any } else { Gate::Open });
        self.link_ranks(node, members, Link::Firm);
        self.any_member.insert(id, node);
        node
    }
}
