//! The collectives without a root. Reductions combine in rank order, so results are reproducible.

use super::Plan;
use super::trees::{Tree, divide};
use crate::memory::Buffer;
use crate::reduction::Reduction;

/// How many peers an all-to-all exchanges with at once.
const EXCHANGE_WINDOW: usize = 32;

/// These span every place, and so both groups of an intercommunicator.
impl Plan {
    pub fn barrier(&mut self) {
        self.broadcast(0, Buffer::EMPTY);
    }

    pub fn broadcast(&mut self, root: usize, data: Buffer) {
        let tree = self.tree(root);
        self.report_up(&tree);
        self.spread_down(&tree, data);
    }

    /// There is a block for each place.
    pub fn gather_to_all(&mut self, own: Buffer, blocks: &[Buffer]) {
        self.pool(own, blocks, 0, 0, &self.tree(0));
    }
}

/// In these, each group of an intercommunicator gets the other's data.
impl Plan {
    /// There is a block for each peer.
    pub fn gather_from_peers(&mut self, own: Buffer, blocks: &[Buffer]) {
        let first = self.party.peers.start;
        self.pool(own, blocks, first, self.leader(), &self.group_tree());
        self.join_groups();
    }

    pub fn reduce_to_all(&mut self, own: Buffer, result: Buffer, reduction: &Reduction) {
        let tree = self.group_tree();
        if let Some(total) = self.reduce_peers(&tree, own, reduction) {
            self.copy(total, result);
        }
        self.spread_down(&tree, result);
    }

    /// Gives each rank of the group the part of the result that has its length in `lengths`.
    pub fn reduce_and_scatter(
        &mut self,
        own: Buffer,
        lengths: &[usize],
        result: Buffer,
        reduction: &Reduction,
    ) {
        let leader = self.leader();
        match self.reduce_peers(&self.group_tree(), own, reduction) {
            Some(total) => self.deal(leader, &divide(total, lengths.iter().copied()), result),
            None => self.receive(leader, result),
        }
    }

    /// There is a block each way for each peer.
    pub fn exchange(&mut self, outgoing: &[Buffer], incoming: &[Buffer]) {
        let (place, size, peers) = (
            self.party.place,
            self.party.size(),
            self.party.peers.clone(),
        );
        if peers.contains(&place) {
            self.copy(outgoing[place], incoming[place]);
        }
        for distance in 1..size {
            let (to, from) = ((place + distance) % size, (place + size - distance) % size);
            if peers.contains(&from) {
                self.receive(from, incoming[from - peers.start]);
            }
            if peers.contains(&to) {
                self.send(to, outgoing[to - peers.start]);
            }
            if distance % EXCHANGE_WINDOW == 0 {
                self.fence();
            }
        }
        self.join_groups();
    }

    /// Sends `own` to the place `first`. The root of `tree`, `collector`, fills the blocks from the
    /// places that start at `first`, and passes them down.
    fn pool(
        &mut self,
        own: Buffer,
        blocks: &[Buffer],
        first: usize,
        collector: usize,
        tree: &Tree,
    ) {
        let lengths = blocks.iter().map(|block| block.len());
        let packed = self.scratch(lengths.clone().sum());
        let parts = divide(packed, lengths);
        if self.party.place != first {
            self.send(first, own);
        }
        if self.party.place == collector {
            self.collect(first, own, &parts);
        }
        self.spread_down(tree, packed);
        for (&part, &block) in parts.iter().zip(blocks) {
            self.copy(part, block);
        }
    }

    /// On the group's leader, gives the buffer that will hold the peers' values combined.
    fn reduce_peers(&mut self, tree: &Tree, own: Buffer, reduction: &Reduction) -> Option<Buffer> {
        let total = self.reduce_up(tree, own, reduction);
        if self.party.place != self.leader() {
            return None;
        }
        if !self.party.has_two_groups() {
            return Some(total);
        }
        let (other_leader, other_total) = (self.party.peers.start, self.scratch(own.len()));
        self.receive(other_leader, other_total);
        self.send(other_leader, total);
        self.fence();
        Some(other_total)
    }
}

/// These are for intracommunicators only.
impl Plan {
    /// Combines the values of the lower ranks, and the rank's own if `inclusive`.
    pub fn scan(&mut self, own: Buffer, result: Buffer, reduction: &Reduction, inclusive: bool) {
        let (rank, last) = (self.party.place, self.party.size() - 1);
        let running = self.copy_of(own);
        if rank > 0 {
            let lower = self.scratch(own.len());
            self.receive(rank - 1, lower);
            self.fence();
            self.combine(reduction, lower, running);
            if !inclusive {
                self.copy(lower, result);
            }
        }
        if inclusive {
            self.copy(running, result);
        }
        if rank < last {
            self.send(rank + 1, running);
        }
        self.spread_down(&self.tree(last), Buffer::EMPTY);
    }

    /// Each block comes with its peer. Several between the same two ranks match in order.
    pub fn exchange_with(&mut self, outgoing: &[(usize, Buffer)], incoming: &[(usize, Buffer)]) {
        for &(source, block) in incoming {
            self.receive(source, block);
        }
        for &(destination, block) in outgoing {
            self.send(destination, block);
        }
        self.barrier();
    }
}
