//! What each thread's call waits for, from its arguments and what the copy says of those.

use itertools::Itertools;
use snapshot::calls::{self, Kind, Properties, Scope};
use snapshot::{
    Call, Certainty, Collective, Envelope, Neighbours, Operation, Peer, Rank, Request, RequestId,
    SendMode, Wait,
};

use super::communicators::Communicators;
use super::frames::Frames;
use super::library::{Handle, Library};
use super::partners;
use super::requests::{Requests, Shapes};
use super::shape::shared;
use crate::mpi::common::{fill_in, is_whole, may_be};
use crate::mpi::{ThreadView, Transfer};

/// The rest of a longer array counts as one request that was not read.
const MOST_REQUESTS: u32 = 2048;

pub struct Calls<'a, 'b, 'c> {
    pub library: &'a mut Library<'b, 'c>,
    pub comms: &'a mut Communicators,
    pub shapes: &'a Shapes,
    pub neighbours: &'a [Neighbours],
    pub own: Rank,
    pub requests: Vec<Request>,
}

impl Calls<'_, '_, '_> {
    pub fn read(&mut self, thread: &ThreadView<'_>, name: &str) -> Call {
        let call = calls::of(name);
        let wait = match (call.kind, call.scope) {
            (Kind::Collective(_), _) if call.blocks() => {
                // The members of these wait for one rank each, in ways that nothing here shows.
                let is_ordered = name.ends_with("_ordered");
                let (mut collective, is_guessed) = self.collective(thread, call.scope);
                if call.partnership().is_some() {
                    let ranks = [Some(self.own), collective.root];
                    let mut partners =
                        partners::named(self.library, self.comms, &thread.arguments, ranks);
                    let mut lists = self.neighbours.iter();
                    let own = lists.find(|it| Some(it.comm) == collective.comm);
                    if let Some(own) = own.filter(|_| call.scope == Scope::Neighbours) {
                        partners.named = own.all();
                    }
                    collective.partners = Some(partners.into());
                }
                let wait = Wait::Collective(collective);
                let certainty = match is_ordered || is_guessed {
                    true => Certainty::Inferred,
                    false => Certainty::Exact,
                };
                return Call {
                    wait,
                    certainty,
                    ..Call::named(name)
                };
            }
            (Kind::CompleteAll, _) => self.completion(thread, false),
            (Kind::CompleteAny, _) => self.completion(thread, true),
            (Kind::Probe, _) => {
                let asked = self
                    .asked(thread, thread.arguments.receive)
                    .filter(is_whole);
                asked.map(|it| Wait::All(self.add([Request::new(Operation::Probe(it))])))
            }
            (Kind::Send(_) | Kind::Receive | Kind::SendReceive, _) if call.blocks() => {
                self.transfer(thread, call)
            }
            _ => None,
        };
        Call {
            wait: wait.unwrap_or(Wait::Unknown),
            ..Call::named(name)
        }
    }

    fn add(&mut self, requests: impl IntoIterator<Item = Request>) -> Vec<RequestId> {
        let first = self.requests.len() as u32;
        self.requests.extend(requests);
        (first..self.requests.len() as u32).map(RequestId).collect()
    }

    fn pending(&mut self, handle: Handle) -> Option<Request> {
        let (shapes, comms, own) = (self.shapes, &*self.comms.all, self.own);
        Requests { shapes, comms, own }.pending(self.library, handle)
    }

    /// Also tells whether its communicator is a guess.
    fn collective(&mut self, thread: &ThreadView<'_>, scope: Scope) -> (Collective, bool) {
        let (arguments, library) = (thread.arguments, &mut *self.library);
        let on = |comm| Collective {
            comm,
            ..Collective::default()
        };
        let holder = match scope {
            Scope::Window => Some(arguments.window.map(|it| library.handle_in(it))),
            Scope::File => Some(
                arguments
                    .file
                    .map(Handle)
                    .or_else(|| Frames::of(library, thread).only_file(library)),
            ),
            _ => None,
        };
        if let Some(holder) = holder {
            return (
                on(holder.and_then(|it| self.comms.of_holder(library, scope, it))),
                false,
            );
        }
        let Some(handle) = arguments.comm else {
            let possible = shared(&self.comms.all).collect_vec();
            let comm = Frames::of(library, thread).likely_comm(library, &possible);
            return (
                on(comm.map(|it| it.id)),
                comm.is_some() && possible.len() > 1,
            );
        };
        let comm = self.comms.find(library, library.handle_in(handle));
        let root = comm.filter(|it| !it.is_inter).zip(arguments.root);
        let root = root.and_then(|(comm, root)| match comm.peer(root) {
            Peer::Rank(root) => Some(root),
            _ => None,
        });
        (
            Collective {
                root,
                ..on(comm.map(|it| it.id))
            },
            false,
        )
    }

    fn completion(&mut self, thread: &ThreadView<'_>, any: bool) -> Option<Wait> {
        let (array, count) = thread.arguments.requests?;
        let (mut pending, mut may_end) = (Vec::new(), false);
        for index in 0..u64::from(count.min(MOST_REQUESTS)) {
            let place = array + index * self.library.handle_size();
            let handle = self.library.handle(place).ok()?;
            if handle != self.library.constants.null_request {
                let request = self.pending(handle);
                may_end |= any && request.is_none();
                pending.extend(request);
            }
        }
        pending.extend((may_end || count > MOST_REQUESTS).then(|| Request::new(Operation::Other)));
        let ids = self.add(pending);
        Some(if any { Wait::Any(ids) } else { Wait::All(ids) })
    }

    /// The envelope that the program gave, as far as it is known. `None` for `MPI_PROC_NULL`.
    fn asked(&mut self, thread: &ThreadView<'_>, transfer: Transfer) -> Option<Envelope> {
        let library = &mut *self.library;
        let comm =
            (thread.arguments.comm).and_then(|it| self.comms.find(library, library.handle_in(it)));
        let mut envelope = transfer.envelope(Some(library.wildcards()), |it| {
            comm.map_or(Peer::Unknown, |comm| comm.peer(it))
        })?;
        envelope.comm = comm.map(|it| it.id);
        envelope.bytes = transfer
            .datatype
            .zip(transfer.count)
            .and_then(|(datatype, count)| {
                let size = library.attempt(|it| it.number("Type_size", it.handle_in(datatype)))?;
                u64::try_from(size).ok()?.checked_mul(count)
            });
        Some(envelope)
    }

    fn transfer(&mut self, thread: &ThreadView<'_>, call: Properties) -> Option<Wait> {
        let mode = match call.kind {
            Kind::Send(mode) => mode,
            _ => SendMode::Standard,
        };
        let mut asked = |is_made: bool, transfer| is_made.then(|| self.asked(thread, transfer))?;
        let send = asked(call.sends(), thread.arguments.send).map(|it| Operation::Send(it, mode));
        let receive = asked(call.receives(), thread.arguments.receive).map(Operation::Receive);
        let mut halves = [send, receive]
            .into_iter()
            .flatten()
            .map(Request::new)
            .collect_vec();
        let is_plain = |it: &Request| it.operation.envelope().is_some_and(is_whole);
        if halves.len() > 1 || !halves.iter().all(is_plain) {
            let held = Frames::of(self.library, thread).requests(self.library);
            let held = held
                .into_iter()
                .filter_map(|it| self.pending(it))
                .collect_vec();
            let found = halves
                .iter()
                .filter_map(|it| completed_from(it, &held, halves.len() > 1))
                .collect_vec();
            match (found.is_empty(), halves.len()) {
                (false, _) => halves = found,
                // Either half of an exchange may be over.
                (true, 2) => halves
                    .iter_mut()
                    .for_each(|it| it.certainty = Certainty::Inferred),
                (true, _) => {}
            }
        }
        (!halves.is_empty()).then(|| Wait::All(self.add(halves)))
    }
}

/// One half of a call, if exactly one kind of pending request can be its own.
fn completed_from(half: &Request, held: &[Request], is_exchange: bool) -> Option<Request> {
    let mut alike = held
        .iter()
        .filter_map(|it| match (&half.operation, &it.operation) {
            (Operation::Send(asked, _), Operation::Send(own, _))
            | (Operation::Receive(asked), Operation::Receive(own)) => {
                may_be(asked, own).then_some(own)
            }
            _ => None,
        });
    let own = alike.all_equal_value().ok()?;
    let mut completed = half.clone();
    if let Operation::Send(envelope, _) | Operation::Receive(envelope) = &mut completed.operation {
        fill_in(envelope, own);
    }
    // Of an exchange's halves either may be over, and then an unread request is some other.
    if is_exchange && !is_whole(own) {
        completed.certainty = Certainty::Inferred;
    }
    Some(completed)
}
