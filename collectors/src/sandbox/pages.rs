//! The pages of a sandbox: which of the rank's it has been given, and what it has made of them.

use std::collections::HashMap;
use std::ops::Range;

use super::process::{CONTROL_BYTES, MEMORY_BYTES, Process};
use crate::arch::PAGE;
use crate::image::{Region, Sharing};
use crate::memory::{Address, MemoryCopy};

const BYTES: usize = PAGE as usize;

/// Where a page came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Memory that the rank cannot change.
    Constant,
    Private,
    Shared,
    /// Shared memory that the rank has not touched. To read it would allocate it, so it is zeroes.
    Untouched,
    /// The rank has no such page, or it is a device's.
    Blank,
}

struct Page {
    address: Address,
    origin: Origin,
    /// As it was given, unless it is constant.
    first: Option<Box<[u8]>>,
}

pub struct Pages<'a> {
    regions: &'a [Region],
    rank: &'a dyn MemoryCopy,
    /// The addresses that hold zeroes until they are written.
    pub arena: Range<Address>,
    /// In the order of the process's memory.
    given: Vec<Page>,
    places: HashMap<Address, usize>,
    /// A page that can change was read only after the rank had been let go.
    pub has_late_page: bool,
}

pub fn page_of(address: Address) -> Address {
    Address(address.0 & !(PAGE - 1))
}

fn extent(place: usize) -> Range<usize> {
    let start = CONTROL_BYTES as usize + place * BYTES;
    start..start + BYTES
}

impl<'a> Pages<'a> {
    pub fn new(regions: &'a [Region], rank: &'a dyn MemoryCopy, arena: Range<Address>) -> Self {
        Self {
            regions,
            rank,
            arena,
            given: Vec::new(),
            places: HashMap::new(),
            has_late_page: false,
        }
    }

    pub fn origin(&self, address: Address) -> Option<Origin> {
        if self.arena.contains(&address) {
            return Some(Origin::Blank);
        }
        let region = Region::at(self.regions, address)?;
        Some(match (region.sharing, region.is_writable) {
            (Sharing::Device | Sharing::Kernel, _) => Origin::Blank,
            (Sharing::Shared, _) => Origin::Shared,
            (Sharing::Private, true) => Origin::Private,
            (Sharing::Private, false) => Origin::Constant,
        })
    }

    pub fn is_full(&self) -> bool {
        extent(self.given.len()).end as u64 > MEMORY_BYTES
    }

    pub fn has(&self, address: Address) -> bool {
        self.places.contains_key(&page_of(address))
    }

    /// Where the page of `address` is in the process's memory. It is given now if need be.
    pub fn give(&mut self, process: &mut Process, address: Address) -> Option<Range<usize>> {
        let address = page_of(address);
        if let Some(&place) = self.places.get(&address) {
            return Some(extent(place));
        }
        let (mut origin, extent) = (self.origin(address)?, extent(self.given.len()));
        (!self.is_full()).then_some(())?;
        let bytes = &mut process.memory[extent.clone()];
        if origin == Origin::Blank {
            bytes.fill(0);
        } else if self.rank.as_held().read(address, bytes).is_err() {
            if origin == Origin::Shared && self.is_untouched(address) {
                origin = Origin::Untouched;
                bytes.fill(0);
            } else {
                self.rank.read_now(address, bytes).ok()?;
            }
            self.has_late_page |= origin != Origin::Constant;
        }
        self.places.insert(address, self.given.len());
        self.given.push(Page {
            address,
            origin,
            first: (origin != Origin::Constant).then(|| Box::from(&*bytes)),
        });
        process.map(address, extent.start as u64);
        Some(extent)
    }

    /// Memory that the rank cannot write to is a file's, which may hold anything.
    fn is_untouched(&self, address: Address) -> bool {
        Region::at(self.regions, address).is_some_and(|it| it.is_writable)
            && self.rank.is_untouched(address)
    }

    /// Each page that has been given, with its place in the process's memory.
    pub fn all(&self) -> impl Iterator<Item = (Address, Origin, Range<usize>)> {
        let places = self.given.iter().enumerate();
        places.map(|(place, page)| (page.address, page.origin, extent(place)))
    }

    fn changeable(&self) -> impl Iterator<Item = (Origin, &[u8], Range<usize>)> {
        let places = self.given.iter().enumerate();
        places
            .filter_map(|(place, page)| Some((page.origin, page.first.as_deref()?, extent(place))))
    }

    pub fn has_changed_shared_memory(&self, process: &Process) -> bool {
        let mut shared =
            (self.changeable()).filter(|it| matches!(it.0, Origin::Shared | Origin::Untouched));
        shared.any(|(_, first, at)| *first != process.memory[at])
    }

    /// Of the pages that can change, in their order.
    pub fn contents(&self, process: &Process) -> Vec<u8> {
        let pages: Vec<_> = self.changeable().map(|it| &process.memory[it.2]).collect();
        pages.concat()
    }

    /// A page that was given later goes back to what it was then.
    pub fn restore(&self, process: &mut Process, contents: &[u8]) {
        let mut saved = contents.chunks(BYTES);
        for (_, first, at) in self.changeable() {
            process.memory[at].copy_from_slice(saved.next().unwrap_or(first));
        }
    }
}
