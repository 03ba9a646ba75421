//! The pools from which MPICH takes its objects: a few in a static array, the rest in blocks.

use super::layout;
use crate::memory::{Address, Memory, Unreadable};
use crate::mpi::Missing;

const BLOCKS: u64 = 0x10;
const BLOCK_COUNT: u64 = 0x18;
const DIRECT: u64 = 0x30;
const DIRECT_COUNT: u64 = 0x38;

/// In every object, after its handle.
const REFERENCES: u64 = 4;
const NEXT_FREE: u64 = 8;

/// Objects in a block, except of requests.
pub const PER_BLOCK: u32 = 1024;
const MOST_OBJECTS: u64 = 1_000_000;

/// `MPII_Object_kind`, which is also part of each handle.
#[derive(Clone, Copy)]
pub enum Kind {
    Communicator = 1,
    Window = 8,
    Request = 11,
}

#[derive(Clone, Copy)]
pub struct Pool {
    pub header: Address,
    pub layout: &'static layout::Pool,
    pub kind: Kind,
    pub object_size: u64,
    pub per_block: u32,
}

pub fn inconsistent() -> Missing {
    Missing::inconsistent("MPICH", "objects")
}

impl Pool {
    pub fn is_as_expected(&self, memory: &dyn Memory) -> bool {
        memory.u32(self.header + self.layout.kind) == Ok(self.kind as u32)
            && memory.u32(self.header + self.layout.object_size) == Ok(self.object_size as u32)
    }

    /// The pool that is `index` places on in an array of them.
    pub fn sibling(&self, index: u64) -> Self {
        Self {
            header: self.header + index * self.layout.size,
            ..*self
        }
    }

    pub fn in_use(&self, memory: &dyn Memory) -> Result<u32, Unreadable> {
        let allocated = memory.u32(self.header + self.layout.allocated)?;
        Ok(allocated.saturating_sub(memory.u32(self.header + self.layout.available)?))
    }

    /// The objects in use. A freed one is the next to be taken, so they gather at the front, and
    /// the megabytes behind the last are never read.
    pub fn objects(&self, memory: &dyn Memory) -> Result<Vec<Address>, Missing> {
        let wanted = self.in_use(memory)? as usize;
        let arrays = self.arrays(memory)?;
        let mut by_address = arrays.clone();
        by_address.sort_unstable();
        let is_object = |address: Address| {
            let after = by_address.partition_point(|&(start, _)| start <= address);
            by_address[..after].last().is_some_and(|&(start, count)| {
                let offset = address.0 - start.0;
                offset.is_multiple_of(self.object_size) && offset / self.object_size < count
            })
        };
        let mut all = arrays.iter().flat_map(|&(start, count)| {
            (0..count).map(move |index| start + index * self.object_size)
        });
        let mut found = Vec::new();
        while found.len() < wanted {
            // An object that is being made or freed counts as in use, and has no references.
            let Some(object) = all.next() else { break };
            // Some objects are freed with their references standing.
            if memory.i32(object + REFERENCES)? > 0
                && !is_object(memory.pointer(object + NEXT_FREE)?)
            {
                found.push(object);
            }
        }
        Ok(found)
    }

    /// The start and length of each array of objects.
    fn arrays(&self, memory: &dyn Memory) -> Result<Vec<(Address, u64)>, Missing> {
        let direct = u64::from(memory.u32(self.header + DIRECT_COUNT)?);
        let blocks = u64::from(memory.u32(self.header + BLOCK_COUNT)?);
        if direct + blocks * u64::from(self.per_block) > MOST_OBJECTS {
            return Err(Missing::MpichTooLarge {
                limit: MOST_OBJECTS,
            });
        }
        let table = memory.pointer(self.header + BLOCKS)?;
        let mut arrays = vec![(memory.pointer(self.header + DIRECT)?, direct)];
        for block in 0..blocks {
            arrays.push((memory.pointer(table + 8 * block)?, self.per_block.into()));
        }
        Ok(arrays)
    }

    /// The object that a 32-bit handle stands for, unless it is a predefined one.
    pub fn object(&self, memory: &dyn Memory, handle: u32) -> Option<Address> {
        const IS_DIRECT: u32 = 2;
        const IS_IN_BLOCK: u32 = 3;
        let (array, index) = match handle >> 30 {
            _ if (handle >> 26) & 0xf != self.kind as u32 => return None,
            IS_DIRECT => (self.header + DIRECT, handle & 0x3ff_ffff),
            IS_IN_BLOCK => {
                let table = memory.pointer(self.header + BLOCKS).ok()?;
                let block = u64::from((handle >> 12) & 0x3fff);
                (table + 8 * block, handle & 0xfff)
            }
            _ => return None,
        };
        let object = memory.pointer(array).ok()? + u64::from(index) * self.object_size;
        (memory.u32(object) == Ok(handle)).then_some(object)
    }
}
