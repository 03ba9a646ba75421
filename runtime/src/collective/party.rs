//! The ranks that take part in a collective.

use std::ops::Range;
use std::sync::Arc;

use crate::comm::Comm;

/// Of an intercommunicator's groups, the one whose rank 0 has the lower world rank comes first.
pub struct Party {
    /// This rank's place.
    pub place: usize,
    /// The places of this rank's group.
    pub group: Range<usize>,
    /// The places of [`Comm::peers`].
    pub peers: Range<usize>,
    first: Arc<[u32]>,
    second: Option<Arc<[u32]>>,
}

impl Party {
    pub fn of(comm: &Comm) -> Self {
        let (members, size) = (Arc::clone(&comm.members), comm.size());
        let (group, peers, first, second) = match comm.remote.clone() {
            None => (0..size, 0..size, members, None),
            Some(remote) if members.first() < remote.first() => {
                (0..size, size..size + remote.len(), members, Some(remote))
            }
            Some(remote) => {
                let start = remote.len();
                (start..start + size, 0..start, remote, Some(members))
            }
        };
        Self {
            place: group.start + comm.rank,
            group,
            peers,
            first,
            second,
        }
    }

    pub fn size(&self) -> usize {
        self.group.end.max(self.peers.end)
    }

    pub fn has_two_groups(&self) -> bool {
        self.second.is_some()
    }

    pub fn world_rank(&self, place: usize) -> u32 {
        match (&self.second, place.checked_sub(self.first.len())) {
            (Some(second), Some(rank)) => second[rank],
            _ => self.first[place],
        }
    }
}
