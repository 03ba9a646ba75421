//! Sealed slots, and fixed tables of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::dumps;

/// The seal of a slot that holds no record.
pub(crate) const VACANT: u64 = 0;

/// One word's share of a seal. Shares add up, so changing a word costs the same in any record.
/// The factor is odd, so any change to one word shows, and it fits in an instruction.
#[inline(always)]
fn share(position: usize, word: u64) -> u64 {
    let scattered = GOLDEN.wrapping_mul(position as u64 + 1).wrapping_pow(3);
    word.wrapping_mul(scattered >> 33 | 1)
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
pub fn seal_of<const N: usize>(words: &[u64; N]) -> u64 {
    (0..N).fold(GOLDEN, |seal, at| seal.wrapping_add(share(at, words[at])))
}

/// Room for one record of `N` words. Only its owner writes to it.
#[repr(C, align(64))]
pub(crate) struct Slot<const N: usize> {
    seal: AtomicU64,
    words: [AtomicU64; N],
}

impl<const N: usize> Slot<N> {
    pub const fn new() -> Self {
        Self {
            seal: AtomicU64::new(VACANT),
            words: [const { AtomicU64::new(0) }; N],
        }
    }

    #[inline(always)]
    pub fn write(&self, words: [u64; N]) {
        self.draft(words);
        self.seal.store(seal_of(&words), Release);
    }

    /// A vacant slot stays vacant.
    #[inline(always)]
    pub fn draft(&self, words: [u64; N]) {
        for (cell, word) in self.words.iter().zip(words) {
            cell.store(word, Relaxed);
        }
    }

    // What follows reads, and is only for the owner.

    #[inline(always)]
    pub fn word(&self, position: usize) -> u64 {
        self.words[position].load(Relaxed)
    }

    #[inline(always)]
    pub fn words(&self) -> [u64; N] {
        std::array::from_fn(|position| self.word(position))
    }

    #[inline(always)]
    pub fn read(&self) -> Option<[u64; N]> {
        (self.seal.load(Relaxed) != VACANT).then(|| self.words())
    }

    /// Changes one word of the record that the slot holds.
    #[inline(always)]
    pub fn update(&self, position: usize, change: impl FnOnce(u64) -> u64) {
        let old = self.words[position].load(Relaxed);
        let new = change(old);
        let difference = share(position, new).wrapping_sub(share(position, old));
        let seal = self.seal.load(Relaxed).wrapping_add(difference);
        self.words[position].store(new, Relaxed);
        self.seal.store(seal, Release);
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.seal.store(VACANT, Release);
    }
}

/// Which slots of a table are taken.
#[repr(C, align(64))]
pub(crate) struct Usage {
    /// No slot from here on has ever been taken.
    pub reached: AtomicU64,
    /// How many live records found no slot.
    pub left_out: AtomicU64,
    /// The top of the stack of returned slots: its index plus one, below a count of changes that
    /// keeps a stale exchange from succeeding. A returned slot's first word links to the next.
    returned: AtomicU64,
}

#[repr(C)]
pub(crate) struct Table<const N: usize, const CAPACITY: usize> {
    usage: Usage,
    slots: [Slot<N>; CAPACITY],
    /// Takes the writes of the records that are left out, so that no writer needs to ask.
    spill: Slot<N>,
}

impl<const N: usize, const CAPACITY: usize> Table<N, CAPACITY> {
    pub const fn new() -> Self {
        Self {
            usage: Usage {
                reached: AtomicU64::new(0),
                left_out: AtomicU64::new(0),
                returned: AtomicU64::new(0),
            },
            slots: [const { Slot::new() }; CAPACITY],
            spill: Slot::new(),
        }
    }

    pub fn reached(&self) -> usize {
        CAPACITY.min(self.usage.reached.load(Acquire) as usize)
    }

    pub fn used_bytes(&self) -> usize {
        size_of::<Usage>() + self.reached() * size_of::<Slot<N>>()
    }

    pub fn claim(&'static self) -> Claim<N, CAPACITY> {
        let index = self.take_returned().or_else(|| self.take_fresh());
        if index.is_none() {
            self.usage.left_out.fetch_add(1, AcqRel);
        }
        let slot = index.map_or(&self.spill, |index| &self.slots[index as usize]);
        Claim { table: self, slot }
    }

    fn take_returned(&self) -> Option<u32> {
        let pop = |top: u64| {
            // A forked child copies the table while its parent goes on, so a link may be wild.
            let slot = self.slots.get((top as u32).checked_sub(1)? as usize)?;
            Some(next_top(top, slot.words[0].load(Relaxed) as u32))
        };
        let top = self.usage.returned.fetch_update(AcqRel, Acquire, pop);
        top.ok().map(|top| top as u32 - 1)
    }

    fn take_fresh(&self) -> Option<u32> {
        let advance = |reached| (reached < CAPACITY as u64).then_some(reached + 1);
        let index = self.usage.reached.fetch_update(AcqRel, Acquire, advance);
        let index = index.ok()?;
        dumps::include(&self.slots[index as usize]);
        Some(index as u32)
    }

    fn give_back(&self, index: u32) {
        let slot = &self.slots[index as usize];
        slot.clear();
        let push = |top: u64| {
            slot.words[0].store(u64::from(top as u32), Relaxed);
            Some(next_top(top, index + 1))
        };
        let _always_pushed = self.usage.returned.fetch_update(AcqRel, Acquire, push);
    }
}

fn next_top(top: u64, link: u32) -> u64 {
    ((top >> 32) + 1) << 32 | u64::from(link)
}

/// The ownership of a slot, or of a place in the count of records left out.
pub(crate) struct Claim<const N: usize, const CAPACITY: usize> {
    table: &'static Table<N, CAPACITY>,
    pub slot: &'static Slot<N>,
}

impl<const N: usize, const CAPACITY: usize> Claim<N, CAPACITY> {
    /// `None` if the record is left out.
    #[inline(always)]
    pub fn index(&self) -> Option<usize> {
        let offset = std::ptr::from_ref(self.slot).addr() - self.table.slots.as_ptr().addr();
        (!std::ptr::eq(self.slot, &self.table.spill)).then_some(offset / size_of::<Slot<N>>())
    }

    #[inline(always)]
    pub fn read(&self) -> Option<[u64; N]> {
        self.index().and_then(|_| self.slot.read())
    }

    #[inline(always)]
    pub fn write(&self, words: [u64; N]) {
        self.slot.write(words);
    }

    #[inline(always)]
    pub fn update(&self, position: usize, change: impl FnOnce(u64) -> u64) {
        self.slot.update(position, change);
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.slot.clear();
    }
}

impl<const N: usize, const CAPACITY: usize> Drop for Claim<N, CAPACITY> {
    fn drop(&mut self) {
        match self.index() {
            Some(index) => self.table.give_back(index as u32),
            None => _ = self.table.usage.left_out.fetch_sub(1, AcqRel),
        }
    }
}
