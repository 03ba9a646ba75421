//! Finds the objects behind MPICH's handles, which are numbers.
//!
//! Objects of one kind lie side by side in blocks. Each starts with its handle and its count of
//! references, even while it is free, and the low bits of a handle are its place in the block.

use std::collections::HashMap;

use crate::arch::WORD;
use crate::memory::Address;
use crate::sandbox::Sandbox;

const PLACE_BITS: u32 = 0xfff;
const OBJECT_SIZES: std::ops::Range<u64> = 96..4096;
const MOST_CANDIDATES: usize = 128;
const MOST_REFERENCES: u32 = 1 << 24;

#[derive(Clone, Copy)]
pub struct Block {
    first: u32,
    start: Address,
    pub object_bytes: u64,
}

#[derive(Default)]
pub struct Pools {
    /// By their first handles.
    blocks: HashMap<u32, Block>,
}

impl Block {
    fn address(self, handle: u32) -> Address {
        self.start + u64::from(handle - self.first) * self.object_bytes
    }

    /// An object's address and count of references, unless the block has ended before it.
    pub fn object(self, sandbox: &mut Sandbox<'_>, handle: u32) -> Option<(Address, u32)> {
        let address = self.address(handle);
        let header = u64::from_ne_bytes(sandbox.read(address).ok()?);
        let references = (header >> 32) as u32;
        (header as u32 == handle && references < MOST_REFERENCES).then_some((address, references))
    }
}

impl Pools {
    pub fn object(&mut self, sandbox: &mut Sandbox<'_>, handle: u32) -> Option<Address> {
        Some(self.block(sandbox, handle)?.address(handle))
    }

    pub fn block(&mut self, sandbox: &mut Sandbox<'_>, handle: u32) -> Option<Block> {
        let first = handle & !PLACE_BITS;
        let known = self.blocks.get(&first).copied();
        // The copy may have made a block that has been undone since.
        if let Some(block) = known.filter(|it| it.object(sandbox, handle).is_some()) {
            return Some(block);
        }
        let mut places = sandbox.find(handle.into(), u32::MAX.into());
        places.retain(|&it| {
            sandbox
                .read(it + 4)
                .is_ok_and(|it| u32::from_ne_bytes(it) < MOST_REFERENCES)
        });
        let mut places = places.into_iter().take(MOST_CANDIDATES);
        let block = places.find_map(|it| around(sandbox, handle, it))?;
        self.blocks.insert(first, block);
        Some(block)
    }
}

/// The program keeps handles too, but not with a whole row of their neighbours at even distances.
fn around(sandbox: &mut Sandbox<'_>, handle: u32, place: Address) -> Option<Block> {
    let (first, neighbour) = (handle & !PLACE_BITS, handle ^ 1);
    let is_predefined = handle >> 30 == 1;
    let row = (handle & !7..).take(if is_predefined { 2 } else { 8 });
    OBJECT_SIZES
        .step_by(WORD as usize)
        .find_map(|object_bytes| {
            let block = Block {
                first,
                start: place - u64::from(handle - first) * object_bytes,
                object_bytes,
            };
            let mut handles = [handle, neighbour].into_iter().chain(row.clone());
            handles
                .all(|it| block.object(sandbox, it).is_some())
                .then_some(block)
        })
}
