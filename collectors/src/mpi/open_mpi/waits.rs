//! What each thread's call waits for.

use itertools::Itertools;
use snapshot::calls::{self, DataFlow, Kind, Scope};
use snapshot::{
    Certainty, Collective, CommId, Operation, Peer, Rank, Request, RequestId, Tag, Wait,
};

use super::arguments::Passed;
use super::awaited::Finder;
use super::communicators::{Communicators, Members};
use super::objects::Objects;
use super::partners;
use super::pml::{Completion, Direction, Shown, Traffic};
use super::requests::Requests;
use crate::memory::Address;
use crate::mpi::common::fingerprint;
use crate::mpi::{CallReading, ThreadView};

/// Functions that only a waiting loop calls, or that are one.
const POLLS: &str = "opal_progress ucp_worker_progress mca_pml_ucx_probe mca_pml_ucx_mprobe";
/// These spin on shared memory between polls. They move data only in the functions that they call.
const SPINS: &str = "mca_coll_sm_barrier_intra mca_coll_sm_bcast_intra mca_coll_sm_reduce_intra";

const DETACHES: &str = "mca_pml_base_bsend_detach";

/// Functions that a waiting loop reaches only when it has found something to do.
const WORK: &str = "mca_pml_ob1_recv_frag_callback* mca_pml_ob1_recv_req* \
    mca_pml_ob1_send_request_* mca_fbtl_* opal_convertor_* ompi_op_* process_vm_* ucc_ec_* \
    ucp_eager_* ucp_proto_* ucp_rndv_* ucp_tag_recv* ucp_tag_send*";

/// `MPI_Finalize`, once it has run the program's callbacks. It then waits for the world in a PMIx
/// fence, and naps between polls.
pub fn finalize(thread: &ThreadView<'_>, world: Option<CommId>) -> CallReading {
    let between_polls = (thread.frames.first()).is_some_and(|it| it.is_of("ompi_mpi_finalize"));
    let in_fence = between_polls || is_polling(thread) || thread.is_in("usleep");
    CallReading::finalize(thread.tid, world, in_fence && !is_working(thread))
}

fn is_polling(thread: &ThreadView<'_>) -> bool {
    // `opal_progress` may leave its frame by a tail call when it yields.
    let mut symbols = thread.frames.iter().filter_map(|frame| frame.symbol);
    thread.is_in(POLLS)
        || symbols.any(|symbol| symbol.ends_with("sched_yield"))
        || thread.frames.first().is_some_and(|it| it.is_of(SPINS))
}

fn is_working(thread: &ThreadView<'_>) -> bool {
    // libnbc calls out only to start a round, which may run the program's reduction.
    let mut callers = thread.frames.iter().skip(1);
    thread.is_in(WORK) || callers.any(|frame| frame.is_of("NBC_Progress"))
}

/// Whether it is a send or a receive such as the program could have posted.
fn is_ordinary(request: &Request) -> bool {
    let envelope = request.operation.envelope();
    !request.internal && envelope.is_some_and(|it| it.tag != Tag::Unknown)
}

/// Reads the calls of one rank's threads.
pub struct Waits<'a> {
    pub objects: &'a Objects<'a>,
    pub comms: &'a Communicators,
    pub members: &'a Members<'a>,
    pub traffic: &'a Traffic,
    pub finder: Finder<'a>,
    pub requests: Requests<'a>,
    /// No other thread is inside MPI.
    pub is_alone: bool,
}

impl Waits<'_> {
    pub fn read(&mut self, thread: &ThreadView<'_>, name: &str) -> CallReading {
        let mut reading = CallReading::unread(thread.tid, name);
        let call = calls::of(name);
        let passed = Passed {
            objects: self.objects,
            comms: self.comms,
            members: self.members,
            arguments: &thread.arguments,
        };
        let has_request = match self.traffic.shown {
            Shown::Nothing => false,
            Shown::SendsAndReceives => call.kind != Kind::Probe,
            Shown::Everything => true,
        };
        let (scope, has_partners) = (call.collective_scope(), call.partnership().is_some());
        let needs_only_requests = match call.kind {
            Kind::Send(_) | Kind::Receive | Kind::MatchedReceive | Kind::SendReceive => true,
            _ => call.kind == Kind::Probe || call.completes_requests(),
        };
        match passed.operation(call) {
            _ if self.traffic.torn => return reading,
            Some(operation) if call.polls() || !has_request => {
                reading.call.wait = Wait::All(vec![self.requests.add(operation)]);
                let is_waiting = call.blocks() && is_polling(thread);
                return reading.polling_if(is_waiting && !is_working(thread));
            }
            _ if call.polls() && call.completes_requests() => {
                let any = call.kind == Kind::CompleteAny;
                reading.call.wait = self.tested(&passed, any).unwrap_or(Wait::Unknown);
                return reading;
            }
            _ if call.polls() || (scope.is_none() && !needs_only_requests) => return reading,
            _ => {}
        }
        let is_ruled_out = |&request: &Address| {
            let position = self.finder.position(request);
            position.is_some_and(|at| passed.rule_out(call, &self.traffic.pending[at].header))
        };
        let awaited = self.finder.awaited(&thread.frames);
        let awaited = awaited.filter(|it| !it.requests.iter().any(is_ruled_out));
        let outermost = awaited.as_ref().map_or(&[][..], |it| &it.requests);
        let addresses = match has_partners {
            true => &partners::innermost(self.objects, outermost),
            false => outermost,
        };
        let ids = addresses.iter().map(|&it| self.id_of(it)).collect_vec();
        let is_programs = |&id: &RequestId| is_ordinary(self.requests.get(id));

        let mut is_waiting = awaited.is_some();
        let mut is_pinned = is_waiting && ids.iter().all(Option::is_some);
        match (scope, &awaited) {
            // A callback may exchange ordinary messages. Only those tell what the thread needs.
            (Some(scope), _) if has_partners || !ids.iter().flatten().any(is_programs) => {
                let (mut collective, certainty) =
                    self.collective(thread, &passed, scope, outermost, &ids);
                if has_partners {
                    let parent = self.parent_in(outermost);
                    partners::add(&mut collective, call, &passed, &self.requests, parent);
                }
                is_waiting |= is_polling(thread) || call.goes_through_launcher();
                let mut unread = addresses.iter().zip(&ids).filter(|(_, id)| id.is_none());
                is_waiting &= !unread.any(|(&request, _)| self.may_complete_alone(request));
                is_pinned = is_waiting && !collective.steps.is_empty();
                reading.call.wait = Wait::Collective(collective);
                reading.call.certainty = certainty;
            }
            (_, Some(awaited)) => reading.call.wait = self.wait_for(&ids, awaited.any),
            (_, None) => {}
        }
        // To leave the call and wait for a request at the same address, the thread would have had
        // to post one, which changes `activity`.
        if is_pinned && self.traffic.counts.is_some() {
            let addresses = addresses.iter().sorted().collect_vec();
            reading.identity = Some(fingerprint((name, self.traffic.activity, addresses)));
        }
        reading.polling_if(is_waiting && !is_working(thread))
    }

    /// `MPI_Buffer_detach`, and `MPI_Finalize` before it joins the others, wait for every send
    /// from the buffer. `None` if the thread is not seen to.
    pub fn for_buffer(&self, thread: &ThreadView<'_>) -> Option<CallReading> {
        let (name, sends) = (thread.call?, self.requests.buffered());
        if sends.is_empty() || self.traffic.torn || !thread.is_in(DETACHES) {
            return None;
        }
        let mut reading = CallReading::unread(thread.tid, name);
        reading.call.wait = Wait::All(sends);
        // Another call would have to wait for another send, which changes `activity`.
        let counts = self.traffic.counts.as_ref();
        reading.identity = counts.map(|_| fingerprint((name, self.traffic.activity)));
        Some(reading.polling_if(!is_working(thread)))
    }

    /// For a request that is not among the pml's: file I/O, or anything if those were all read.
    fn may_complete_alone(&self, request: Address) -> bool {
        self.traffic.shown != Shown::Nothing || self.objects.is_a(request, "mca_ompio_request_t")
    }

    /// The incomplete requests among those that a Test call was given.
    fn tested(&mut self, passed: &Passed<'_>, any: bool) -> Option<Wait> {
        let mut ids = Vec::new();
        for request in passed.requests()? {
            if let Completion::Pending(_) = self.finder.completion(request)? {
                ids.push(self.id_of(request));
            }
        }
        (!ids.is_empty()).then(|| self.wait_for(&ids, any))
    }

    /// `None` stands for a request that is not read.
    fn wait_for(&mut self, ids: &[Option<RequestId>], any: bool) -> Wait {
        let known = |id: &Option<_>| id.unwrap_or_else(|| self.requests.add(Operation::Other));
        let ids = ids.iter().map(known).sorted().dedup().collect();
        if any { Wait::Any(ids) } else { Wait::All(ids) }
    }

    fn id_of(&self, request: Address) -> Option<RequestId> {
        let position = |request| self.finder.position(request);
        let own = position(request).map(|position| RequestId(position as u32));
        own.or_else(|| self.requests.collective_behind(request, position))
    }

    fn collective(
        &mut self,
        thread: &ThreadView<'_>,
        passed: &Passed<'_>,
        scope: Scope,
        awaited: &[Address],
        ids: &[Option<RequestId>],
    ) -> (Collective, Certainty) {
        let mut steps = Vec::new();
        for &id in ids.iter().flatten() {
            match &self.requests.get(id).operation {
                Operation::Collective(_, inner) => steps.extend(&inner.steps),
                _ => steps.push(id),
            }
            // Its partner cannot be told from the program's, so the two would no longer match.
            if !is_ordinary(self.requests.get(id)) {
                self.requests.make_internal(id);
            }
        }
        let comm_of = |step: &RequestId| self.traffic.pending[step.0 as usize].header.comm;
        // A communicator has one blocking collective at a time, so its steps are all this call's.
        let awaited_comm = steps.first().map(comm_of);
        for (id, pending) in (0..).map(RequestId).zip(&self.traffic.pending) {
            let header = &pending.header;
            let is_blocking =
                header.has_reserved_tag() && !self.objects.layout.is_nonblocking_tag(header.tag);
            if is_blocking && (self.is_alone || awaited_comm == Some(header.comm)) {
                steps.push(id);
            }
        }

        let parent = self.parent_in(awaited);
        let (comm, certainty) = match (steps.first().map(comm_of), parent) {
            (Some(inner), _) => (Some(self.requests.served_by(inner)), Certainty::Exact),
            (None, _) if passed.comm().is_some() => (passed.comm(), Certainty::Exact),
            // The parent is read after the release, when the request may serve a later call.
            (None, Some(parent)) => (Some(parent), Certainty::Inferred),
            (None, None) => self.comm_in_registers(thread, scope),
        };
        let root = (passed.root_on(comm)).or_else(|| self.root_of_loop(thread, comm?, &steps));
        let steps = steps.into_iter().sorted().dedup().collect();
        let collective = Collective {
            comm,
            root,
            steps,
            sequence: None,
            in_shared_memory: thread.is_in(SPINS),
            partners: None,
        };
        (collective, certainty)
    }

    fn parent_in(&self, awaited: &[Address]) -> Option<CommId> {
        let mut requests = awaited.iter();
        requests.find_map(|&request| self.requests.parent_of_new_communicator(request))
    }

    /// In a linear algorithm, every message is between the root and another member.
    fn root_of_loop(
        &self,
        thread: &ThreadView<'_>,
        comm: CommId,
        steps: &[RequestId],
    ) -> Option<Rank> {
        let name = thread.call?.strip_prefix("MPI_")?.to_ascii_lowercase();
        let linear =
            format!("ompi_coll_base_{name}_intra_basic_linear mca_coll_basic_{name}_intra");
        let step = &self.traffic.pending[steps.first()?.0 as usize];
        let is_root = match calls::of(thread.call?).data_flow()? {
            _ if !thread.is_in(&linear) || step.header.comm != comm => return None,
            DataFlow::FromRoot => step.direction != Direction::Receive,
            DataFlow::ToRoot => step.direction == Direction::Receive,
            _ => return None,
        };
        let own = self.comms.get(comm).address + self.objects.layout.communicator.my_rank;
        let root = match is_root {
            true => self.objects.memory.i32(own).ok()?,
            false => step.header.peer,
        };
        match self.members.peer(comm, root) {
            Peer::Rank(root) => Some(root),
            _ => None,
        }
    }

    /// For a collective that has no requests to show, as in shared memory or under another pml.
    fn comm_in_registers(
        &self,
        thread: &ThreadView<'_>,
        scope: Scope,
    ) -> (Option<CommId>, Certainty) {
        let mut possible = self.comms.shared().collect_vec();
        // With nobody else in its communicator, a call would not be polling.
        if let ([(only, _)], true) = (&possible[..], is_polling(thread)) {
            return (Some(*only), Certainty::Exact);
        }
        // The library may make ordinary calls on the communicator of a window or file.
        possible.retain(|(_, comm)| [Scope::Communicator, comm.scope].contains(&scope));
        let entry = thread.frames.iter().rfind(|it| it.is_of("PMPI_* MPI_*"));
        let registers = entry.map_or(&[][..], |frame| &frame.saved_registers);
        let held = possible
            .iter()
            .filter(|(_, comm)| registers.contains(&comm.handle.0));
        let mut held = held.map(|&(id, _)| id).collect_vec();
        // The world is often there for the sake of its error handler.
        if held.len() > 1 {
            held.retain(|&id| Some(id) != self.comms.world);
        }
        match held[..] {
            [comm] if possible.len() == 1 => (Some(comm), Certainty::Exact),
            [comm] => (Some(comm), Certainty::Inferred),
            _ => (None, Certainty::Exact),
        }
    }
}
