//! Puts the copied requests into the snapshot's terms.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use snapshot::{
    Collective, CommId, Envelope, Message, Operation, Peer, Rank, Request, RequestId, SendMode, Tag,
};

use super::communicators::{Comm, Context, Table};
use super::requests::{Inbound, MatchWord, Pending, Work};
use crate::memory::Address;
use crate::mpi::ucx;

/// `MPIR_FIRST_NBC_TAG`. Blocking collectives have the tags below it, one for each kind.
pub const FIRST_NONBLOCKING_TAG: i32 = 287;
const DERIVATION_SHIFT: u32 = 28;
/// The standard leaves the bits below this to the program.
const LOWEST_MARK: u32 = 15;

/// A hidden communicator's traffic is listed under its parent, so its tags are set apart.
fn tag_within(context: Context, tag: Tag) -> Tag {
    match tag {
        Tag::Value(tag) => Tag::Value(tag ^ i32::from(context.derivation()) << DERIVATION_SHIFT),
        other => other,
    }
}

/// Whether it is a send or receive of a collective, and if so, whether of a blocking one.
pub fn is_blocking_step(request: &Request) -> Option<bool> {
    match request.operation.envelope()?.tag {
        Tag::Value(tag) if request.internal => {
            Some(tag & ((1 << DERIVATION_SHIFT) - 1) < FIRST_NONBLOCKING_TAG)
        }
        _ => None,
    }
}

/// The tag that the program gave a call, from that of a step. MPICH sets one high bit in it.
pub fn programs_tag(tag: i32) -> Option<i32> {
    Some(tag ^ 1 << tag.checked_ilog2().filter(|&bit| bit >= LOWEST_MARK)?)
}

/// One request for each of `pending`, in its order.
pub fn requests(table: &mut Table<'_>, pending: &[Pending]) -> Vec<Request> {
    let destinations = destinations(table, pending);
    let describe = |pending: &Pending| {
        let comm = table.comms.at(pending.comm);
        match pending.work {
            Work::Receive(inbound) => receive(table, comm, inbound),
            Work::UcxSend(send) => {
                let peer = destinations.get(&send.endpoint).copied();
                ucx_send(table, comm, send, peer)
            }
            Work::LocalSend {
                destination,
                tag,
                bytes,
            } => {
                let envelope = Envelope {
                    comm: comm.and_then(|comm| table.id(comm)),
                    peer: (comm.zip(destination))
                        .map_or(Peer::Unknown, |(comm, index)| table.peer(comm, index)),
                    tag,
                    bytes,
                };
                Request {
                    internal: comm.is_some_and(|comm| comm.receive_context.derivation() != 0),
                    ..Request::new(Operation::Send(envelope, SendMode::Unknown))
                }
            }
            Work::Collective => {
                let collective = Collective {
                    comm: comm.and_then(|comm| table.id(comm)),
                    ..Collective::default()
                };
                Request::new(Operation::Collective(None, collective.into()))
            }
            Work::Other => Request::new(Operation::Other),
        }
    };
    let mut requests: Vec<Request> = pending.iter().map(describe).collect();
    give_collectives_their_steps(&mut requests);
    requests
}

/// Nothing leads from a nonblocking collective to its steps, so the first on each communicator
/// gets them all. To the analysis, those without a name on one communicator are one.
fn give_collectives_their_steps(requests: &mut [Request]) {
    let mut steps: HashMap<Option<CommId>, Vec<RequestId>> = HashMap::new();
    for (id, request) in (0..).map(RequestId).zip(&*requests) {
        if let (Some(false), Some(envelope)) =
            (is_blocking_step(request), request.operation.envelope())
        {
            steps.entry(envelope.comm).or_default().push(id);
        }
    }
    let exchanging: HashSet<_> = requests.iter().filter_map(comm_of_own_transfer).collect();
    let started = requests.iter().filter_map(comm_of_collective).counts();
    for request in requests {
        if let Operation::Collective(_, collective) = &mut request.operation {
            // `MPI_Isendrecv` makes the same kind of request, so the steps may be another's.
            request.matched = (collective.comm)
                .is_some_and(|comm| exchanging.contains(&comm) && started[&comm] > 1);
            match steps.get_mut(&collective.comm) {
                Some(steps) => collective.steps = std::mem::take(steps),
                // Nothing shows that it waits for anyone.
                None => request.matched = true,
            }
        }
    }
}

/// The communicator of a send or receive with one of the program's own tags.
pub fn comm_of_own_transfer(request: &Request) -> Option<CommId> {
    let envelope = request.operation.envelope()?;
    envelope.comm.filter(|_| !request.internal)
}

pub fn comm_of_collective(request: &Request) -> Option<CommId> {
    match &request.operation {
        Operation::Collective(_, collective) => collective.comm,
        _ => None,
    }
}

/// The ranks behind the endpoints of the pending sends.
fn destinations(table: &Table<'_>, pending: &[Pending]) -> HashMap<Address, Rank> {
    let endpoint = |pending: &Pending| match pending.work {
        Work::UcxSend(send) => Some(send.endpoint),
        _ => None,
    };
    let wanted: HashSet<Address> = pending.iter().filter_map(endpoint).collect();
    let entry = |rank| {
        let (entries, _) = table.heaps.ucx?;
        let entry = entries + u64::from(rank) * table.layout.addresses.entry_size;
        Some((table.memory.pointer(entry).ok()?, Rank(rank)))
    };
    let entries = (0..table.world_size).map_while(entry);
    let found = entries.filter(|(endpoint, _)| wanted.contains(endpoint));
    found.take(wanted.len()).collect()
}

fn envelope(table: &mut Table<'_>, comm: Option<&Comm>, inbound: Inbound) -> Envelope {
    Envelope {
        comm: comm.and_then(|comm| table.id(comm)),
        peer: match (comm, inbound.source) {
            (_, None) => Peer::Any,
            (Some(comm), Some(source)) => table.peer(comm, source),
            (None, Some(_)) => Peer::Unknown,
        },
        tag: tag_within(inbound.context, inbound.tag),
        bytes: inbound.bytes,
    }
}

fn receive(table: &mut Table<'_>, comm: Option<&Comm>, mut inbound: Inbound) -> Request {
    // A transfer through shared memory reuses the field of the context.
    if let Some(comm) =
        comm.filter(|comm| comm.receive_context != inbound.context.of_communicator())
    {
        inbound.context = comm.receive_context;
    }
    let comm = comm.or(table.comms.receiving_on(inbound.context));
    Request {
        internal: inbound.context.is_internal(),
        matched: inbound.is_matched,
        ..Request::new(Operation::Receive(envelope(table, comm, inbound)))
    }
}

fn ucx_send(
    table: &mut Table<'_>,
    comm: Option<&Comm>,
    send: ucx::Send,
    destination: Option<Rank>,
) -> Request {
    // Only the endpoints of our own world were searched.
    let peer = destination.map_or(Peer::Outsider, Peer::Rank);
    // A tag that names no communicator of this sender has been overwritten, after a match.
    let labelled = MatchWord::unpack(send.tag).and_then(|word| {
        let comm = comm.or_else(|| table.of_send(word.context, word.sender, peer))?;
        let fits = comm.send_context == word.context.of_communicator() && comm.rank == word.sender;
        fits.then_some((comm, word))
    });
    let comm = comm.or(labelled.as_ref().map(|&(comm, _)| comm));
    let word = labelled.map(|(_, word)| word);
    let envelope = Envelope {
        comm: comm.and_then(|comm| table.id(comm)),
        peer,
        tag: (word.as_ref()).map_or(Tag::Unknown, |it| {
            tag_within(it.context, Tag::Value(it.tag))
        }),
        bytes: Some(send.bytes),
    };
    let mode = match send.is_synchronous {
        true => SendMode::Synchronous,
        false => SendMode::Standard,
    };
    Request {
        internal: word.is_some_and(|word| word.context.is_internal()),
        ..Request::new(Operation::Send(envelope, mode))
    }
}

/// `None` if this rank has no such communicator, so that no receive can ask for the message.
pub fn message(table: &mut Table<'_>, inbound: Inbound) -> Option<Message> {
    let comm = table.comms.receiving_on(inbound.context)?;
    Some(Message {
        envelope: envelope(table, Some(comm), inbound),
        eager: inbound.is_eager,
        internal: inbound.context.is_internal(),
    })
}
