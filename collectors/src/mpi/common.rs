//! What several readers do alike in putting a library's state into the snapshot's terms.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use snapshot::{Communicator, Operation, RankSet, Request, RequestId, ThreadLevel};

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

pub fn add_request(requests: &mut Vec<Request>, operation: Operation) -> RequestId {
    requests.push(Request::new(operation));
    RequestId(requests.len() as u32 - 1)
}
