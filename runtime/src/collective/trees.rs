//! The patterns of messages that collectives are made of.

use std::ops::Range;

use super::Plan;
use crate::memory::Buffer;
use crate::reduction::Reduction;

/// A wide tree has few levels, and each level costs a sleeping rank a wake-up.
const RADIX: usize = 8;

/// A rank's neighbours in a tree in which each subtree holds consecutive places.
pub struct Tree {
    parent: Option<usize>,
    /// Nearest first.
    children: Vec<usize>,
}

impl Tree {
    fn new(places: Range<usize>, root: usize, own: usize) -> Self {
        let size = places.len();
        let node = (own + size - root) % size;
        let place_of = |node| places.start + (node + root - places.start) % size;
        let mut children = Vec::new();
        let mut span = 1;
        while span < size && node.is_multiple_of(span * RADIX) {
            let nodes = (1..RADIX).map(|nth| node + nth * span);
            children.extend(nodes.take_while(|&child| child < size).map(place_of));
            span *= RADIX;
        }
        let parent = (node > 0).then(|| place_of(node - node % (span * RADIX)));
        Self { parent, children }
    }
}

impl Plan {
    /// Spans every place.
    pub(super) fn tree(&self, root: usize) -> Tree {
        Tree::new(0..self.party.size(), root, self.party.place)
    }

    /// Spans this rank's group, from its leader.
    pub(super) fn group_tree(&self) -> Tree {
        Tree::new(self.party.group.clone(), self.leader(), self.party.place)
    }

    pub(super) fn leader(&self) -> usize {
        self.party.group.start
    }

    /// The tree's root gets past these steps only when every rank has come.
    pub(super) fn report_up(&mut self, tree: &Tree) {
        for &child in &tree.children {
            self.receive(child, Buffer::EMPTY);
        }
        self.fence();
        if let Some(parent) = tree.parent {
            self.send(parent, Buffer::EMPTY);
        }
    }

    pub(super) fn spread_down(&mut self, tree: &Tree, data: Buffer) {
        self.fence();
        if let Some(parent) = tree.parent {
            self.receive(parent, data);
            self.fence();
        }
        for &child in tree.children.iter().rev() {
            self.send(child, data);
        }
    }

    /// Gives the buffer that will hold the result on the tree's root.
    pub(super) fn reduce_up(&mut self, tree: &Tree, own: Buffer, reduction: &Reduction) -> Buffer {
        let total = self.fold(own, tree.children.iter().copied(), reduction);
        if let Some(parent) = tree.parent {
            self.send(parent, total);
            self.fence();
        }
        total
    }

    /// Gives the buffer that will hold `first`, combined with what each source sends in turn.
    pub(super) fn fold(
        &mut self,
        first: Buffer,
        sources: impl Iterator<Item = usize>,
        reduction: &Reduction,
    ) -> Buffer {
        let (mut total, mut spare) = (first, [None; 2]);
        for (nth, source) in sources.enumerate() {
            let next = *spare[nth % 2].get_or_insert_with(|| self.scratch(first.len()));
            self.receive(source, next);
            self.fence();
            self.combine(reduction, total, next);
            total = next;
        }
        total
    }

    /// Fills one block from each place, counting from `first`. This rank's data is `own`.
    pub(super) fn collect(&mut self, first: usize, own: Buffer, blocks: &[Buffer]) {
        for (place, &block) in (first..).zip(blocks) {
            match place == self.party.place {
                true => self.copy(own, block),
                false => self.receive(place, block),
            }
        }
    }

    /// As [`Self::collect`], the other way.
    pub(super) fn deal(&mut self, first: usize, blocks: &[Buffer], own: Buffer) {
        for (place, &block) in (first..).zip(blocks) {
            match place == self.party.place {
                true => self.copy(block, own),
                false => self.send(place, block),
            }
        }
    }

    /// Neither group of an intercommunicator gets past these steps without the other.
    pub(super) fn join_groups(&mut self) {
        if self.party.has_two_groups() {
            self.fence();
            self.barrier();
        }
    }
}

/// Consecutive parts of `whole`.
pub fn divide(whole: Buffer, lengths: impl Iterator<Item = usize>) -> Vec<Buffer> {
    let mut offset = 0;
    let part = |len| {
        offset += len;
        whole.part(offset - len, len)
    };
    lengths.map(part).collect()
}
