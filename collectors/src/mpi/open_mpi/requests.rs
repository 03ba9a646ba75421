//! A rank's pending requests in the snapshot's terms.

use std::collections::{BTreeMap, HashMap};

use snapshot::calls::Scope;
use snapshot::{
    Collective, CommId, Envelope, Message, MpiState, Operation, Peer, Request, RequestId, Tally,
};

use super::communicators::{Communicators, Members};
use super::objects::Objects;
use super::pml::{ANY, Count, Direction, Header, Traffic, tag_of};
use crate::memory::Address;
use crate::mpi::common::add_request;

/// The table of [`MpiState::requests`]. It starts with the pml's requests, in their order, and the
/// sends from the attached buffer.
pub struct Requests<'a> {
    objects: &'a Objects<'a>,
    comms: &'a Communicators,
    traffic: &'a Traffic,
    table: Vec<Request>,
    served: HashMap<CommId, CommId>,
    /// The nonblocking collectives under way. Each has a tag of its own on its communicator.
    nonblocking: BTreeMap<(CommId, i32), RequestId>,
}

impl<'a> Requests<'a> {
    pub fn new(
        objects: &'a Objects<'a>,
        comms: &'a Communicators,
        members: &Members<'_>,
        traffic: &'a Traffic,
    ) -> Self {
        let mut requests = Self {
            objects,
            comms,
            traffic,
            table: Vec::new(),
            served: comms.served(objects),
            nonblocking: BTreeMap::new(),
        };
        let mut steps: BTreeMap<_, Vec<RequestId>> = BTreeMap::new();
        let all = traffic.pending.iter().chain(&traffic.buffered);
        for (id, pending) in (0..).map(RequestId).zip(all) {
            let header = &pending.header;
            let envelope = envelope(members, header);
            let operation = match pending.direction {
                Direction::Send(mode) => Operation::Send(envelope, mode),
                Direction::Receive => Operation::Receive(envelope),
                Direction::Probe => Operation::Probe(envelope),
            };
            requests.table.push(Request {
                internal: requests.is_internal(header),
                matched: pending.matched,
                ..Request::new(operation)
            });
            if objects.layout.is_nonblocking_tag(header.tag) {
                steps.entry((header.comm, header.tag)).or_default().push(id);
            }
        }
        // Tags count down, so this is the order in which they were started.
        for ((inner, tag), steps) in steps.into_iter().rev() {
            let comm = requests.served_by(inner);
            let collective = Collective {
                comm: Some(comm),
                steps,
                ..Collective::default()
            };
            let id = requests.add(Operation::Collective(None, collective.into()));
            requests.nonblocking.insert((inner, tag), id);
        }
        requests
    }

    /// Adds an operation for which the pml has no request. [`Operation::Other`] is for a kind that
    /// is not read: a generalized request, file I/O, another pml's.
    pub fn add(&mut self, operation: Operation) -> RequestId {
        add_request(&mut self.table, operation)
    }

    pub fn buffered(&self) -> Vec<RequestId> {
        let ids = (self.traffic.pending.len() as u32..).map(RequestId);
        ids.take(self.traffic.buffered.len()).collect()
    }

    /// The program's communicator, given the one on which a collective's steps are.
    pub fn served_by(&self, inner: CommId) -> CommId {
        *self.served.get(&inner).unwrap_or(&inner)
    }

    pub fn get(&self, id: RequestId) -> &Request {
        &self.table[id.0 as usize]
    }

    /// Records that the library started this request for a blocking call.
    pub fn make_internal(&mut self, id: RequestId) {
        self.table[id.0 as usize].internal = true;
    }

    fn is_internal(&self, header: &Header) -> bool {
        header.has_reserved_tag() || self.comms.get(header.comm).scope != Scope::Communicator
    }

    /// The nonblocking collective that a request of libnbc, or one for a new communicator, stands
    /// for. `position` finds a request among the pml's.
    pub fn collective_behind(
        &self,
        request: Address,
        position: impl Fn(Address) -> Option<usize>,
    ) -> Option<RequestId> {
        let (objects, memory) = (self.objects, self.objects.memory);
        if let Some(parent) = self.parent_of_new_communicator(request) {
            // The members agree on a context by a reduction, the newest on the parent.
            let local = self.comms.at(self.comms.get(parent).local_comm);
            let newest = |comm| self.nonblocking.range((comm, i32::MIN)..(comm, 0)).next();
            return newest(parent).or_else(|| newest(local?)).map(|(_, &id)| id);
        }
        let at = &objects.layout.nonblocking_collective;
        if objects.size_as(request, "ompi_coll_libnbc_request_t")? <= at.steps {
            return None;
        }
        let count = memory.u32(request + at.step_count).ok()?;
        let steps = objects
            .pointers(memory.pointer(request + at.steps).ok()?, count.into())
            .ok()?;
        let header = self.traffic.pending[steps.into_iter().find_map(position)?].header;
        self.nonblocking.get(&(header.comm, header.tag)).copied()
    }

    pub fn parent_of_new_communicator(&self, request: Address) -> Option<CommId> {
        let (objects, at) = (self.objects, &self.objects.layout.new_communicator);
        objects.size_as(request, "ompi_comm_request_t")?;
        let context = objects.memory.pointer(request + at.context).ok()?;
        objects.size_as(context, "ompi_comm_cid_context_t")?;
        self.comms
            .at(objects.memory.pointer(context + at.parent).ok()?)
    }

    /// Fills in the queues. `traffic_is_whole` says that the pml was read, and not in mid-update.
    pub fn describe(self, members: &Members<'_>, traffic_is_whole: bool, state: &mut MpiState) {
        if traffic_is_whole {
            let messages = self.traffic.unexpected.iter().map(|it| Message {
                envelope: envelope(members, &it.header),
                internal: self.is_internal(&it.header),
                eager: it.is_eager,
            });
            state.unexpected = Some(messages.collect());
            let tally = |count: &Count| match members.peer(count.comm, count.peer) {
                Peer::Rank(peer) => Some(Tally {
                    comm: count.comm,
                    peer,
                    sent: count.sent as u16,
                    arrived: count.arrived,
                }),
                _ => None,
            };
            let counts = self.traffic.counts.as_ref();
            state.tallies = counts.map(|counts| counts.iter().filter_map(tally).collect());
            if state.tallies.is_some() {
                state.tallied = self.comms.shared().map(|(id, _)| id).collect();
            }
        }
        state.requests_complete = traffic_is_whole;
        state.requests = self.table;
    }
}

fn envelope(members: &Members<'_>, header: &Header) -> Envelope {
    Envelope {
        comm: Some(header.comm),
        peer: match header.peer {
            ANY => Peer::Any,
            rank => members.peer(header.comm, rank),
        },
        tag: tag_of(header.tag),
        bytes: header.bytes,
    }
}
