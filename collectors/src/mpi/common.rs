//! What several readers do alike in putting a library's state into the snapshot's terms.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use snapshot::{
    Communicator, Envelope, Operation, Peer, RankSet, Request, RequestId, Tag, ThreadLevel,
};

/// In the standard's order.
pub const THREAD_LEVELS: [ThreadLevel; 4] = [
    ThreadLevel::Single,
    ThreadLevel::Funneled,
    ThreadLevel::Serialized,
    ThreadLevel::Multiple,
];

/// A hash that is the same in every sample.
pub fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Only an intercommunicator has a remote group.
pub fn communicator(context: u64, local: &RankSet, remote: Option<&RankSet>) -> Communicator {
    let members = remote.map_or_else(|| local.clone(), |remote| local.union(remote));
    let is_first = local.first() == members.first();
    Communicator {
        context,
        first_group: remote.map(|remote| if is_first { local } else { remote }.clone()),
        members,
        ..Communicator::default()
    }
}

/// Gives each outsider of a group its place among the others.
pub fn count_outsiders(group: &mut [Peer]) {
    let outsiders = group.iter_mut().filter(|it| **it == Peer::Outsider);
    (0..)
        .zip(outsiders)
        .for_each(|(place, it)| *it = Peer::Foreign(place));
}

/// The ranks among a group's members, and whether it has others.
pub fn ranks_in(group: &[Peer]) -> (RankSet, bool) {
    let ranks = group.iter().filter_map(|peer| match peer {
        Peer::Rank(rank) => Some(*rank),
        _ => None,
    });
    (
        ranks.collect(),
        group.iter().any(|it| matches!(it, Peer::Foreign(_))),
    )
}

pub fn add_request(requests: &mut Vec<Request>, operation: Operation) -> RequestId {
    requests.push(Request::new(operation));
    RequestId(requests.len() as u32 - 1)
}

pub fn is_whole(envelope: &Envelope) -> bool {
    envelope.comm.is_some() && envelope.peer != Peer::Unknown && envelope.tag != Tag::Unknown
}

pub fn fill_in(envelope: &mut Envelope, from: &Envelope) {
    envelope.comm = envelope.comm.or(from.comm);
    envelope.bytes = envelope.bytes.or(from.bytes);
    if envelope.peer == Peer::Unknown {
        envelope.peer = from.peer;
    }
    if envelope.tag == Tag::Unknown {
        envelope.tag = from.tag;
    }
}

/// Whether the two agree in the fields of matching that both know.
pub fn may_be(one: &Envelope, other: &Envelope) -> bool {
    let (mut one, mut other) = (*one, *other);
    fill_in(&mut one, &other);
    fill_in(&mut other, &one);
    (one.comm, one.peer, one.tag) == (other.comm, other.peer, other.tag)
}

/// Each of these components of Open MPI names its windows after itself and a context.
pub fn is_made_up_window_name(name: &str) -> bool {
    let component = name.split_once(" window ").map(|(first, _)| first);
    matches!(component, Some("rdma" | "pt2pt" | "ucx" | "portals4"))
}
