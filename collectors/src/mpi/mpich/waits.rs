//! What each thread's call waits for.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use snapshot::calls::{self, Kind, Partnership, Properties, Scope};
use snapshot::{
    Collective, CommId, Envelope, Operation, Peer, Request, RequestId, SendMode, Tag, Wait,
};

use super::communicators::Table;
use super::requests::{COUNTER, COUNTER_POINTER, Pending, Work, bytes_of};
use super::traffic::{
    FIRST_NONBLOCKING_TAG, comm_of_collective, comm_of_own_transfer, is_blocking_step,
};
use super::{partners, threads};
use crate::memory::Address;
use crate::mpi::common::{add_request, fill_in, fingerprint, is_whole, may_be};
use crate::mpi::{CallReading, ThreadView, Transfer};

/// Longer arrays of requests are taken as unknown.
const MOST_HANDLES: u32 = 1_000_000;
/// `MPI_REQUEST_NULL` in MPICH's ABI and in the standard one.
const NULL_REQUESTS: [u64; 2] = [0x2c00_0000, 0x180];

/// Reads the calls of one rank's threads.
pub struct Waits<'a> {
    pub table: Table<'a>,
    pub pending: &'a [Pending],
    /// One for each of `pending`, then whatever the calls add.
    pub requests: Vec<Request>,
    /// No send or receive is missing from `pending`.
    pub is_complete: bool,
    /// As in [`Queues`](super::requests::Queues).
    pub has_just_ended: bool,
    /// No other thread is inside MPI.
    pub is_alone: bool,
}

struct Need {
    wait: Wait,
    /// Pending requests that the call was shown to wait for. It cannot return before they end.
    pins: Vec<RequestId>,
}

impl From<Wait> for Need {
    fn from(wait: Wait) -> Self {
        let pins = Vec::new();
        Self { wait, pins }
    }
}

fn one_of(ids: Vec<RequestId>) -> Wait {
    match ids.len() {
        0 => Wait::Unknown,
        1 => Wait::All(ids),
        _ => Wait::Any(ids),
    }
}

impl Waits<'_> {
    pub fn read(&mut self, thread: &ThreadView<'_>, name: &str) -> CallReading {
        let call = calls::of(name);
        let Need { wait, pins } = match (call.kind, call.scope) {
            _ if (call.sends() || call.receives()) && self.is_complete => {
                self.transfer(thread, call)
            }
            (Kind::Probe, _) => self.probe(thread).map_or(Wait::Unknown, Wait::All).into(),
            (Kind::CompleteAll, _) => self.completion(thread, false),
            (Kind::CompleteAny, _) => self.completion(thread, true),
            (Kind::EmptyBuffer, _) if self.is_complete => self.buffered(thread),
            // ROMIO's ordered calls pass a token from rank to rank, and may need only the one before.
            _ if name.ends_with("_ordered") => Wait::Unknown.into(),
            (Kind::Collective(_), _) => self.collective(thread, call),
            _ => Wait::Unknown.into(),
        };
        // A collective also computes and does I/O. The other calls only wait.
        let is_waiting = match &wait {
            Wait::All(ids) | Wait::Any(ids) => !ids.is_empty(),
            Wait::Collective(_) => !pins.is_empty() || threads::is_polling(thread),
            Wait::Epoch(_) | Wait::Unknown => false,
        };
        // While it copies a long message, the library looks at nothing else.
        let is_copying =
            |request: &Request| request.matched && request.operation.envelope().is_some();
        let is_working = thread.is_in(threads::WORK) || self.requests.iter().any(is_copying);
        let mut reading = CallReading::unread(thread.tid, name);
        reading.identity = self.identity(name, &wait, &pins);
        reading.call.wait = wait;
        reading.polling_if(is_waiting && !is_working)
    }

    /// MPICH counts nothing, but UCX numbers its receives.
    fn identity(&self, name: &str, wait: &Wait, pins: &[RequestId]) -> Option<u64> {
        let serial = |id: &RequestId| match self.pending.get(id.0 as usize)?.work {
            Work::Receive(inbound) => inbound.serial,
            _ => None,
        };
        let serials = pins.iter().filter_map(serial).sorted().collect_vec();
        let suffice = !matches!(wait, Wait::Any(ids) if ids.len() != serials.len());
        (suffice && !serials.is_empty()).then(|| fingerprint((name, serials)))
    }

    fn ids(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        let pending = self.requests.iter().take(self.pending.len());
        (0..).map(RequestId).zip(pending)
    }

    /// The envelope that the program gave, as far as it is known.
    fn asked(&mut self, thread: &ThreadView<'_>, transfer: Transfer) -> Envelope {
        let table = &mut self.table;
        let comm = thread.arguments.comm.and_then(|it| table.of_handle(it));
        let size = transfer.count.zip(transfer.datatype);
        Envelope {
            comm: comm.and_then(|comm| table.id(comm)),
            peer: (comm.zip(transfer.peer))
                .map_or(Peer::Unknown, |(comm, at)| table.peer(comm, at)),
            tag: (transfer.tag).map_or(Tag::Unknown, |it| table.layout.tag(it)),
            bytes: size.and_then(|(count, datatype)| bytes_of(count, datatype as u32)),
        }
    }

    fn probe(&mut self, thread: &ThreadView<'_>) -> Option<Vec<RequestId>> {
        let asked = self.asked(thread, thread.arguments.receive);
        // A probe for an unread tag might be satisfied by a message that we cannot see.
        let is_known = is_whole(&asked);
        is_known.then(|| vec![add_request(&mut self.requests, Operation::Probe(asked))])
    }

    /// The call's own request is among those that fit its arguments and whose address it holds.
    /// Others may be too, since a stack keeps what earlier calls left there.
    fn transfer(&mut self, thread: &ThreadView<'_>, call: Properties) -> Need {
        let (sends, receives) = (call.sends(), call.receives());
        let held = threads::words(self.table.memory, thread);
        let arguments = thread.arguments;
        let (mut sure, mut possible) = (Vec::new(), Vec::new());
        for (is_send, transfer) in [(true, arguments.send), (false, arguments.receive)] {
            if !(if is_send { sends } else { receives }) {
                continue;
            }
            let asked = self.asked(thread, transfer);
            let found = self.candidates(is_send, &asked, &held);
            let only = found.iter().exactly_one().ok();
            let operation = only.map(|id| &mut self.requests[id.0 as usize].operation);
            // In a Sendrecv, one half may be over and an older request resemble it.
            let is_sure = match operation {
                Some(Operation::Receive(_)) => is_whole(&asked),
                Some(Operation::Send(envelope, mode)) => {
                    let is_as_long = asked.bytes.is_some() && asked.bytes == envelope.bytes;
                    let is_own = !receives || (is_whole(&asked) && is_as_long);
                    if is_own {
                        fill_in(envelope, &asked);
                        *mode = match call.kind {
                            Kind::Send(SendMode::Synchronous) => SendMode::Synchronous,
                            _ => SendMode::Standard,
                        };
                    }
                    is_own
                }
                _ => false,
            };
            if is_sure { &mut sure } else { &mut possible }.extend(found);
        }
        match possible.is_empty() && !sure.is_empty() {
            true => Need {
                wait: Wait::All(sure.clone()),
                pins: sure,
            },
            false => one_of([sure, possible].concat()).into(),
        }
    }

    fn candidates(&self, is_send: bool, asked: &Envelope, held: &HashSet<u64>) -> Vec<RequestId> {
        let fits = |&(id, request): &(RequestId, &Request)| {
            let resembles = match &request.operation {
                Operation::Send(envelope, _) => is_send && may_be(envelope, asked),
                Operation::Receive(envelope) => !is_send && may_be(envelope, asked),
                operation => *operation == Operation::Other,
            };
            resembles && !request.internal && held.contains(&self.pending[id.0 as usize].address.0)
        };
        self.ids().filter(fits).map(|(id, _)| id).collect()
    }

    /// The sends from a buffer are like any other, and are waited for one by one.
    fn buffered(&self, thread: &ThreadView<'_>) -> Need {
        let held = || threads::words(self.table.memory, thread);
        let own = self.send_in_a_register(thread).map(|id| vec![id]);
        one_of(own.unwrap_or_else(|| self.sends_among(&held()))).into()
    }

    /// `MPI_Finalize`, if it has yet to empty the buffer and so to join the others.
    pub fn before_finalize(&self, thread: &ThreadView<'_>) -> Option<CallReading> {
        let is_early = self.is_complete && !thread.is_in(threads::FINAL_WAITS);
        let send = self.send_in_a_register(thread).filter(|_| is_early)?;
        let mut reading = CallReading::unread(thread.tid, "MPI_Finalize");
        reading.call.wait = Wait::All(vec![send]);
        Some(reading.polling_if(!thread.is_in(threads::WORK)))
    }

    /// A loop that waits for one request keeps it in a register. The program's own requests can be
    /// there too only if handles are addresses.
    fn send_in_a_register(&self, thread: &ThreadView<'_>) -> Option<RequestId> {
        let registers = thread.frames.iter().flat_map(|it| &it.saved_registers);
        let sends = self.sends_among(&registers.copied().collect());
        let only = sends.into_iter().exactly_one().ok();
        only.filter(|_| !self.table.layout.handles_are_addresses)
    }

    fn sends_among(&self, held: &HashSet<u64>) -> Vec<RequestId> {
        let any = Envelope {
            comm: None,
            peer: Peer::Unknown,
            tag: Tag::Unknown,
            bytes: None,
        };
        self.candidates(true, &any, held)
    }

    fn completion(&mut self, thread: &ThreadView<'_>, any: bool) -> Need {
        let array = thread.arguments.requests;
        let listed = array.and_then(|(array, count)| self.listed(array, count));
        match listed {
            Some((mut ids, has_others)) => {
                let pins = ids.clone();
                let halves = self.take_exchanges(&mut ids);
                let may_be_collective = !halves.is_empty() && !self.are_exchanges(&pins, &ids);
                let is_unread = may_be_collective || (has_others && (any || !self.is_complete));
                let any = any || (ids.is_empty() && !halves.is_empty());
                if any {
                    ids = ids.into_iter().chain(halves).unique().collect();
                }
                if is_unread {
                    ids.push(add_request(&mut self.requests, Operation::Other));
                }
                let wait = if any { Wait::Any(ids) } else { Wait::All(ids) };
                Need { wait, pins }
            }
            // Whichever they are, one of the program's requests has to end.
            None if self.is_complete => {
                let own = self.ids().filter(|(_, request)| !request.internal);
                one_of(own.map(|(id, _)| id).collect()).into()
            }
            None => Wait::Unknown.into(),
        }
    }

    /// Removes the requests that may be of `MPI_Isendrecv` rather than of a collective, and returns
    /// the sends and receives that may be their halves.
    fn take_exchanges(&self, ids: &mut Vec<RequestId>) -> Vec<RequestId> {
        let own = self
            .ids()
            .filter_map(|(id, it)| Some((comm_of_own_transfer(it)?, id)));
        let own = own.into_group_map();
        let doubted_on = |id: &RequestId| {
            let request = &self.requests[id.0 as usize];
            comm_of_collective(request).filter(|comm| request.matched && own.contains_key(comm))
        };
        let comms = ids.iter().filter_map(doubted_on).unique();
        let halves = comms.flat_map(|comm| &own[&comm]).copied().collect();
        ids.retain(|id| doubted_on(id).is_none());
        halves
    }

    /// Whether the requests of `all` that are not `kept` must wait for one of their halves. That is
    /// so on a communicator that has never started a nonblocking collective.
    fn are_exchanges(&self, all: &[RequestId], kept: &[RequestId]) -> bool {
        let kept: HashSet<_> = kept.iter().collect();
        let is_exchange = |id: &RequestId| {
            let comm = self.table.comms.at(self.pending[id.0 as usize].comm);
            comm.is_some_and(|it| it.next_tag == FIRST_NONBLOCKING_TAG && !it.is_inter())
        };
        self.is_complete
            && !self.has_just_ended
            && all.iter().filter(|it| !kept.contains(it)).all(is_exchange)
    }

    /// The pending requests in an array of handles, and whether it has other active ones.
    fn listed(&self, array: Address, count: u32) -> Option<(Vec<RequestId>, bool)> {
        let Table {
            memory,
            layout,
            heaps,
            ..
        } = self.table;
        let counters = self.pending.iter().map(|pending| pending.address + COUNTER);
        let by_counter: HashMap<Address, RequestId> = counters.zip((0..).map(RequestId)).collect();
        let (mut ids, mut has_others) = (Vec::new(), false);
        for index in 0..u64::from(Some(count).filter(|&count| count <= MOST_HANDLES)?) {
            let (handle, object) = if layout.handles_are_addresses {
                let address = memory.pointer(array + 8 * index).ok()?;
                (address.0, Some(address))
            } else {
                let handle = memory.u32(array + 4 * index).ok()?;
                (handle.into(), heaps.requests.object(memory, handle))
            };
            let counter = object.and_then(|object| memory.pointer(object + COUNTER_POINTER).ok());
            match counter.and_then(|counter| by_counter.get(&counter)) {
                Some(&id) => ids.push(id),
                None => has_others |= !NULL_REQUESTS.contains(&handle),
            }
        }
        Some((ids, has_others))
    }

    fn collective(&mut self, thread: &ThreadView<'_>, call: Properties) -> Need {
        let (table, arguments, scope) = (&mut self.table, thread.arguments, call.scope);
        let (given, label) = match scope {
            Scope::Window => {
                let (comm, name) = arguments.window.and_then(|it| table.of_window(it)).unzip();
                (comm, name.flatten().or(Some("a window".into())))
            }
            Scope::File => (
                arguments.file.and_then(|it| table.of_file(it)),
                Some("a file".into()),
            ),
            _ => (arguments.comm.and_then(|it| table.of_handle(it)), None),
        };
        let root = given.filter(|comm| !comm.is_inter()).zip(arguments.root);
        let root = root.and_then(|(comm, root)| match table.peer(comm, root) {
            Peer::Rank(root) => Some(root),
            _ => None,
        });
        let given = given.and_then(|comm| table.id(comm));
        let steps = match call.partnership().filter(|&it| it != Partnership::Port) {
            Some(kind) if self.is_alone => {
                partners::steps(&self.requests[..self.pending.len()], kind, given)
            }
            Some(_) => Vec::new(),
            None => self.steps(given, scope == Scope::File),
        };
        let comm_of = |id: &RequestId| self.requests[id.0 as usize].operation.envelope()?.comm;
        let shown = steps.iter().map(comm_of).all_equal_value().ok().flatten();
        let comm = given.or(shown);
        if let Some((comm, label)) = comm.zip(label) {
            self.table.call_it(comm, label);
        }
        let mut part = Collective {
            comm,
            root,
            steps: steps.clone(),
            sequence: None,
            in_shared_memory: thread.is_in(threads::SPINS),
            partners: None,
        };
        if call.partnership().is_some() {
            partners::add(&mut part, call, &arguments, &self.requests, &mut self.table);
        }
        Need {
            pins: steps,
            wait: Wait::Collective(part),
        }
    }

    /// A communicator has one blocking collective at a time, so its steps are all this call's.
    fn steps(&self, comm: Option<CommId>, is_file: bool) -> Vec<RequestId> {
        let is_step = |(_, request): &(RequestId, &Request)| {
            let envelope = request.operation.envelope();
            let is_here = comm.is_some() && envelope.is_some_and(|it| it.comm == comm);
            match is_blocking_step(request) {
                Some(is_blocking) => is_blocking && (is_here || self.is_alone),
                // What could not be read may be a step, and under way.
                None if request.operation == Operation::Other => !self.is_complete,
                // ROMIO also exchanges ordinary messages.
                None => is_here && is_file,
            }
        };
        self.ids().filter(is_step).map(|(id, _)| id).collect()
    }
}
