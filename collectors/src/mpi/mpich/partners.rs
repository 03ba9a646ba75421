//! Whom a collective involves, where that is not simply its communicator.

use std::iter::successors;

use itertools::Itertools;
use snapshot::calls::{Parameter, Partnership, Properties};
use snapshot::{
    Collective, CommId, Envelope, Neighbours, Operation, Partners, Peer, Rank, Request, RequestId,
    Tag,
};

use super::communicators::{Comm, Table};
use super::traffic::{comm_of_collective, is_blocking_step, programs_tag};
use crate::memory::{Address, Memory};
use crate::mpi::Arguments;
use crate::mpi::topology::Topology;

/// `MPIR_Attribute`. A communicator's topology is one of its attributes.
const NEXT_ATTRIBUTE: u64 = 16;
const ATTRIBUTE_VALUE: u64 = 40;
const MOST_ATTRIBUTES: usize = 64;

/// The steps of a rank's only call. They are none if they cannot be told from those of a nonblocking
/// collective, whose tags they share.
pub fn steps(requests: &[Request], kind: Partnership, comm: Option<CommId>) -> Vec<RequestId> {
    // A blocking neighbourhood collective starts a nonblocking one, and waits for that.
    let is_started = kind == Partnership::Neighbours;
    let is_here = |it| !is_started || comm.is_none() || it == comm;
    let started = requests.iter().filter_map(comm_of_collective);
    if started.filter(|&it| is_here(Some(it))).count() != usize::from(is_started) {
        return Vec::new();
    }
    let is_step = |request: &Request| match request.operation.envelope() {
        Some(envelope) => is_blocking_step(request).is_some() && is_here(envelope.comm),
        None => request.operation == Operation::Other,
    };
    let places = requests.iter().positions(is_step);
    places.map(|place| RequestId(place as u32)).collect()
}

pub fn add(
    part: &mut Collective,
    call: Properties,
    arguments: &Arguments,
    requests: &[Request],
    table: &mut Table<'_>,
) {
    let steps = part.steps.iter().map(|id| &requests[id.0 as usize]);
    let mut envelopes = steps.clone().filter_map(|it| it.operation.envelope());
    let tag_of = |envelope: &Envelope| match envelope.tag {
        Tag::Value(tag) => programs_tag(tag),
        _ => None,
    };
    let mut partners = Partners::shown_by(steps);
    partners.tag = arguments.receive.tag;
    match call.partnership() {
        Some(Partnership::Group) if call.parameters.contains(&Parameter::RecvTag) => {
            partners.tag = partners.tag.or(envelopes.find_map(tag_of));
        }
        Some(Partnership::Leaders) => {
            // Leaders first meet with a tag of 0, which no other step has.
            let leads = |it: &&Envelope| it.comm != part.comm || tag_of(it) == Some(0);
            partners.peer_comm = envelopes.find(leads).and_then(|it| it.comm);
            // From 5.0, the leaders first meet without a request.
            if let Some((comm, other)) = other_leader(table, arguments) {
                (partners.peer_comm, partners.named) = (Some(comm), other.into());
            }
        }
        _ => {}
    }
    part.partners = Some(partners.into());
}

/// Whom the rank seeks and on which communicator, if it is a leader.
fn other_leader(table: &mut Table<'_>, arguments: &Arguments) -> Option<(CommId, Rank)> {
    (table.of_handle(arguments.comm?)?.rank == arguments.root?).then_some(())?;
    let comm = table.of_handle(arguments.peer_comm?)?;
    match table.peer(comm, arguments.receive.peer?) {
        Peer::Rank(other) => Some((table.id(comm)?, other)),
        _ => None,
    }
}

pub fn neighbours(table: &mut Table<'_>) -> Vec<Neighbours> {
    let (memory, comms, at) = (
        table.memory,
        table.comms,
        table.layout.communicator.attributes,
    );
    let pointer = |at: Address| memory.pointer(at).ok().filter(|it| !it.is_null());
    let read = |comm: &Comm| {
        let attributes = successors(pointer(comm.address + at), |&it| {
            pointer(it + NEXT_ATTRIBUTE)
        });
        attributes.take(MOST_ATTRIBUTES).find_map(|attribute| {
            let topology = topology(memory, pointer(attribute + ATTRIBUTE_VALUE)?, comm.size())?;
            let own = (table.id(comm)?, comm.rank as u32);
            topology.neighbours(own, |at| memory.i32(at).ok(), |it| table.peer(comm, it))
        })
    };
    comms.in_order().filter_map(read).collect()
}

/// `None` unless an attribute's value looks like the `MPIR_Topology` of so many members.
fn topology(memory: &dyn Memory, value: Address, members: u32) -> Option<Topology> {
    let (array, number) = (
        |at| memory.pointer(value + at).ok(),
        |at| memory.u32(value + at).ok(),
    );
    let has_all = number(8)? == members;
    Some(match number(0)? {
        1 if has_all => Topology::Graph {
            ends: array(16)?,
            edges: array(24)?,
        },
        2 if has_all => Topology::Grid {
            axes: number(12)?,
            sizes: array(16)?,
            wraps: array(24)?,
        },
        3 => Topology::Distributed([(array(16)?, number(8)?), (array(40)?, number(32)?)]),
        _ => return None,
    })
}
