//! Which ranks of the world are in a group.

use snapshot::{Peer, Rank, RankSet};

use super::layout::Members;
use crate::memory::{Address, Memory, Unreadable};

/// `MPIDI_rank_map_t`, in 4.0.
mod map {
    pub const WORLD: u64 = 4;
    pub const SIZE: u64 = 8;
    pub const OFFSET: u64 = 0xc;
    pub const STRIDE: u64 = 0x10;
    pub const BLOCK: u64 = 0x14;
    pub const TABLE: u64 = 0x20;
}

/// `MPIR_Group`, in 5.0.
mod group {
    pub const SIZE: u64 = 8;
    pub const HAS_TABLE: u64 = 0x10;
    pub const TABLE: u64 = 0x18;
    pub const OFFSET: u64 = 0x18;
    pub const STRIDE: u64 = 0x20;
}

const MOST_MEMBERS: u32 = 1 << 24;

#[derive(Clone, Copy)]
pub struct Group {
    pub size: u32,
    form: Form,
}

/// How to get a member's process number, which has its world in the upper half: 0 for our own.
#[derive(Clone, Copy)]
enum Form {
    /// Runs of `block` neighbours, each starting `stride` after the last.
    Regular {
        offset: i64,
        stride: i64,
        block: i64,
    },
    Ranks {
        table: Address,
        world: i64,
    },
    WorldsAndRanks(Address),
    Numbers(Address),
}

impl Group {
    /// The local and the remote group of the communicator at `comm`.
    pub fn pair(
        memory: &dyn Memory,
        layout: &Members,
        comm: Address,
        is_inter: bool,
    ) -> Option<(Self, Option<Self>)> {
        let read = |offset| {
            let group = match layout {
                Members::Maps { .. } => Self::from_map(memory, comm + offset).ok()?,
                Members::Groups { .. } => Self::from_group(memory, comm + offset).ok(),
            };
            group.filter(|group| (1..=MOST_MEMBERS).contains(&group.size))
        };
        match (layout, is_inter) {
            (&Members::Maps { own: local, .. } | &Members::Groups { local, .. }, false) => {
                Some((read(local)?, None))
            }
            (&Members::Maps { own: remote, local } | &Members::Groups { local, remote }, true) => {
                Some((read(local)?, Some(read(remote)?)))
            }
        }
    }

    fn from_map(memory: &dyn Memory, at: Address) -> Result<Option<Self>, Unreadable> {
        let field = |offset| memory.i32(at + offset).map(i64::from);
        let world = field(map::WORLD)? << 32;
        let regular = |offset, stride, block| Form::Regular {
            offset: world.wrapping_add(offset),
            stride,
            block,
        };
        let table = memory.pointer(at + map::TABLE)?;
        // Modes come in pairs, of which the second promises that all members are of our world.
        let form = match memory.u32(at)? {
            0 | 1 => regular(0, 1, 1),
            2 | 3 => regular(field(map::OFFSET)?, 1, 1),
            4 | 5 => regular(field(map::OFFSET)?, field(map::STRIDE)?, 1),
            6 | 7 => regular(field(map::OFFSET)?, field(map::STRIDE)?, field(map::BLOCK)?),
            8 | 9 => Form::Ranks { table, world },
            10 => Form::WorldsAndRanks(table),
            _ => return Ok(None),
        };
        let size = memory.u32(at + map::SIZE)?;
        Ok(Some(Self { size, form }))
    }

    fn from_group(memory: &dyn Memory, pointer: Address) -> Result<Self, Unreadable> {
        let at = memory.pointer(pointer)?;
        let form = match memory.u8(at + group::HAS_TABLE)? {
            0 => Form::Regular {
                offset: memory.u64(at + group::OFFSET)? as i64,
                stride: memory.u64(at + group::STRIDE)? as i64,
                block: 1,
            },
            _ => Form::Numbers(memory.pointer(at + group::TABLE)?),
        };
        let size = memory.u32(at + group::SIZE)?;
        Ok(Self { size, form })
    }

    fn number(&self, memory: &dyn Memory, index: u32) -> Option<i64> {
        let (index, place) = (i64::from(index), u64::from(index));
        match self.form {
            Form::Regular {
                offset,
                stride,
                block,
            } => (index.checked_div(block)?.checked_mul(stride)?)
                .checked_add(offset.checked_add(index % block)?),
            Form::Ranks { table, world } => {
                Some(world | i64::from(memory.u32(table + 4 * place).ok()?))
            }
            Form::WorldsAndRanks(table) => {
                Some(memory.u64(table + 8 * place).ok()?.rotate_left(32) as i64)
            }
            Form::Numbers(table) => Some(memory.u64(table + 8 * place).ok()? as i64),
        }
    }

    pub fn member(&self, memory: &dyn Memory, index: i32, world_size: u32) -> Peer {
        let index = u32::try_from(index).ok().filter(|&index| index < self.size);
        match index
            .and_then(|index| self.number(memory, index))
            .map(u32::try_from)
        {
            Some(Ok(rank)) if rank < world_size => Peer::Rank(Rank(rank)),
            Some(Err(_)) => Peer::Outsider,
            _ => Peer::Unknown,
        }
    }

    /// As [`Self::member`], with an outsider's place among the others.
    pub fn peer(&self, memory: &dyn Memory, index: i32, world_size: u32) -> Peer {
        let is_outsider = |&index: &i32| self.member(memory, index, world_size) == Peer::Outsider;
        match self.member(memory, index, world_size) {
            Peer::Outsider => Peer::Foreign((0..index).filter(is_outsider).count() as u32),
            member => member,
        }
    }

    /// Those of our world. `None` if some member cannot be told.
    pub fn ranks(&self, memory: &dyn Memory, world_size: u32) -> Option<RankSet> {
        let member = |index| self.member(memory, index as i32, world_size);
        if let Form::Regular {
            stride: 1,
            block: 1,
            ..
        } = self.form
            && let (Peer::Rank(first), Peer::Rank(last)) = (member(0), member(self.size - 1))
        {
            return Some(RankSet::world(last.0 + 1).difference(&RankSet::world(first.0)));
        }
        let ours = (0..self.size).filter_map(|index| match member(index) {
            Peer::Rank(rank) => Some(Some(rank)),
            Peer::Outsider | Peer::Foreign(_) => None,
            Peer::Any | Peer::Unknown => Some(None),
        });
        ours.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Words(Vec<i32>);

    impl Memory for Words {
        fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
            let bytes: Vec<u8> = self.0.iter().flat_map(|word| word.to_ne_bytes()).collect();
            let rest = bytes.get(address.0 as usize..);
            let part = rest.and_then(|rest| rest.get(..buffer.len()));
            buffer.copy_from_slice(part.ok_or(Unreadable(address))?);
            Ok(())
        }
    }

    /// The members, in a world of 12, of a map that `table` follows.
    fn mapped([mode, world, size]: [i32; 3], regular: [i32; 3], table: &[i32]) -> Option<String> {
        let words = [&[mode, world, size], &regular[..], &[0, 0, 40, 0], table];
        let memory = Words(words.concat());
        let group = Group::from_map(&memory, Address(0)).unwrap()?;
        Some(group.ranks(&memory, 12)?.to_string())
    }

    #[test]
    fn every_form_of_map_gives_its_members() {
        assert_eq!(mapped([1, 0, 4], [9, 9, 9], &[]).unwrap(), "0-3");
        assert_eq!(mapped([3, 0, 4], [5, 9, 9], &[]).unwrap(), "5-8");
        assert_eq!(mapped([5, 0, 3], [1, 4, 9], &[]).unwrap(), "1,5,9");
        assert_eq!(mapped([7, 0, 6], [1, 6, 3], &[]).unwrap(), "1-3,7-9");
        assert_eq!(mapped([9, 0, 2], [0; 3], &[7, 2]).unwrap(), "2,7");
        assert_eq!(mapped([10, 0, 2], [0; 3], &[0, 7, 1, 2]).unwrap(), "7");
    }

    #[test]
    fn a_damaged_map_gives_no_members() {
        assert_eq!(mapped([11, 0, 4], [0; 3], &[]), None);
        assert_eq!(mapped([3, 0, 4], [10, 0, 0], &[]), None);
        assert_eq!(mapped([7, 0, 4], [0, 2, 0], &[]), None);
        assert_eq!(mapped([9, 0, 3], [0; 3], &[7, 2]), None);
    }
}
