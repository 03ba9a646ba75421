//! The collectives with a root.
//!
//! On an intercommunicator, the root first hears from each rank of the other group. So if one of
//! them names another root, the true one keeps everybody in the call.

use std::ffi::c_int;

use super::Plan;
use crate::abi::{PROC_NULL, ROOT};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::memory::Buffer;
use crate::reduction::Reduction;

/// Who the root is, as this rank sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Here,
    /// This one of [`Comm::peers`].
    Peer(usize),
    /// Another rank of this group of an intercommunicator, so this rank has no data.
    Beside,
}

impl Root {
    pub fn of(root: c_int, comm: &Comm) -> Result<Self> {
        Ok(match (root, comm.remote.is_some()) {
            (ROOT, true) => Self::Here,
            (PROC_NULL, true) => Self::Beside,
            (_, false) if root == comm.rank as c_int => Self::Here,
            _ => Self::Peer(comm.member(root, "root", Class::Root)?),
        })
    }

    pub(super) fn in_world(self, comm: &Comm) -> Option<u32> {
        match self {
            Self::Here => Some(comm.members[comm.rank]),
            Self::Peer(rank) => Some(comm.peers()[rank]),
            Self::Beside => None,
        }
    }
}

impl Plan {
    pub fn broadcast_from(&mut self, root: Root, data: Buffer) {
        match self.sole_root(root) {
            Some(root) => self.broadcast(root, data),
            None if root == Root::Here => {
                self.scatter(root, &vec![data; self.party.peers.len()], Buffer::EMPTY);
            }
            None => self.scatter(root, &[], data),
        }
    }

    /// `result` matters on the root only.
    pub fn reduce(&mut self, root: Root, own: Buffer, result: Buffer, reduction: &Reduction) {
        let first = self.party.peers.start;
        if let Some(place) = self.sole_root(root) {
            let total = self.reduce_up(&self.group_tree(), own, reduction);
            match (self.party.place == first, root) {
                (true, Root::Here) => self.copy(total, result),
                (true, _) => self.send(place, total),
                (false, Root::Here) => self.receive(first, result),
                (false, _) => {}
            }
        } else if root == Root::Here {
            self.receive(first, result);
            self.fence();
            let total = self.fold(result, self.party.peers.clone().skip(1), reduction);
            self.copy(total, result);
        } else if let Root::Peer(rank) = root {
            self.send(first + rank, own);
        }
        self.release(root);
    }

    /// On the root, there is a block for each peer.
    pub fn gather(&mut self, root: Root, own: Buffer, blocks: &[Buffer]) {
        let first = self.party.peers.start;
        match root {
            Root::Here => self.collect(first, own, blocks),
            Root::Peer(rank) => self.send(first + rank, own),
            Root::Beside => {}
        }
        self.release(root);
    }

    /// As [`Self::gather`], the other way.
    pub fn scatter(&mut self, root: Root, blocks: &[Buffer], own: Buffer) {
        let first = self.party.peers.start;
        match (self.sole_root(root), root) {
            (Some(place), _) => self.report_up(&self.tree(place)),
            (None, Root::Here) => {
                self.collect(first, Buffer::EMPTY, &vec![Buffer::EMPTY; blocks.len()]);
                self.fence();
            }
            (None, Root::Peer(rank)) => self.send(first + rank, Buffer::EMPTY),
            (None, Root::Beside) => {}
        }
        match root {
            Root::Here => self.deal(first, blocks, own),
            Root::Peer(rank) => self.receive(first + rank, own),
            Root::Beside => {}
        }
        self.join_groups();
    }

    /// The root's place, unless the communicator is an intercommunicator.
    fn sole_root(&self, root: Root) -> Option<usize> {
        match root {
            _ if self.party.has_two_groups() => None,
            Root::Peer(rank) => Some(rank),
            _ => Some(self.party.place),
        }
    }

    /// No rank gets past these steps until the root has all of its data.
    pub fn release(&mut self, root: Root) {
        match self.sole_root(root) {
            Some(place) => self.spread_down(&self.tree(place), Buffer::EMPTY),
            None => self.join_groups(),
        }
    }
}
