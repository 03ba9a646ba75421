//! A live process's memory, read a page at a time and kept.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use snapshot::Tid;

use crate::arch::PAGE;
use crate::memory::{Address, Memory, MemoryCopy, Unreadable};

/// Bounds what a corrupt structure can make us keep of one process: 512 MiB.
const MOST_PAGES: usize = 1 << 17;

pub struct Pages {
    /// Any live thread: the main one may have exited.
    thread: Tid,
    copies: RefCell<Copies>,
    /// How many of the bytes were copied while the process was held.
    held_bytes: usize,
}

/// Only what was copied while the process was held.
struct AsHeld<'a>(&'a Pages);

#[derive(Default)]
struct Copies {
    bytes: Vec<u8>,
    /// From a page's number to its place in `bytes`, or to `None` if it is unreadable.
    places: HashMap<u64, Option<usize>>,
    /// The entry that was last found: an object's fields are read one by one, during the hold.
    latest: Cell<Option<(u64, Option<usize>)>>,
}

impl Pages {
    pub fn new(thread: Tid) -> Self {
        let copies = RefCell::default();
        Self {
            thread,
            copies,
            held_bytes: 0,
        }
    }

    pub fn open(thread: Tid) -> Box<dyn MemoryCopy> {
        Box::new(Self::new(thread))
    }
}

impl MemoryCopy for Pages {
    fn note_release(&mut self) {
        self.held_bytes = self.copies.get_mut().bytes.len();
    }

    fn as_held(&self) -> Box<dyn Memory + '_> {
        Box::new(AsHeld(self))
    }

    fn read_now(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let length = buffer.len();
        (read(self.thread, address, buffer) == length)
            .then_some(())
            .ok_or(Unreadable(address))
    }

    fn is_untouched(&self, address: Address) -> bool {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        let mut entry = [0; 8];
        let table = File::open(format!("/proc/{}/pagemap", self.thread));
        let read = table.and_then(|it| it.read_exact_at(&mut entry, address.0 / PAGE * 8));
        read.is_ok() && u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED == 0
    }

    fn keep(&self, address: Address, length: u64) {
        let last = address.0.saturating_add(length.saturating_sub(1)) / PAGE;
        let mut copies = self.copies.borrow_mut();
        let mut page = address.0 / PAGE;
        while page <= last {
            match copies.place_of(page) {
                Some(Some(_)) => page += 1,
                Some(None) => return,
                None => {
                    let absent = (page..=last).take_while(|page| !copies.places.contains_key(page));
                    let count = absent.take(MOST_PAGES).count();
                    copies.fetch(self.thread, page, count);
                }
            }
        }
    }
}

/// How many bytes could be read.
fn read(thread: Tid, address: Address, buffer: &mut [u8]) -> usize {
    let (base, len) = (address.0 as usize, buffer.len());
    let thread = nix::unistd::Pid::from_raw(thread.0);
    process_vm_readv(
        thread,
        &mut [IoSliceMut::new(buffer)],
        &[RemoteIoVec { base, len }],
    )
    .unwrap_or(0)
}

impl Copies {
    fn place_of(&self, page: u64) -> Option<Option<usize>> {
        if let Some((latest, place)) = self.latest.get()
            && latest == page
        {
            return Some(place);
        }
        let place = *self.places.get(&page)?;
        self.latest.set(Some((page, place)));
        Some(place)
    }

    fn fetch(&mut self, thread: Tid, first_page: u64, count: usize) {
        let start = self.bytes.len();
        let room = MOST_PAGES.saturating_sub(self.places.len());
        let len = count.min(room) * PAGE as usize;
        self.bytes.resize(start + len, 0);
        let first = Address(first_page * PAGE);
        let pages_read = read(thread, first, &mut self.bytes[start..]) / PAGE as usize;
        self.bytes.truncate(start + pages_read * PAGE as usize);
        let places = (0..pages_read).map(|index| Some(start + index * PAGE as usize));
        let failed = (pages_read < count).then_some(None);
        self.places.extend((first_page..).zip(places.chain(failed)));
    }

    /// Reads from the pages among the first `limit` bytes.
    fn read(&self, address: Address, buffer: &mut [u8], limit: usize) -> Result<(), Unreadable> {
        let (mut next, mut rest) = (address, buffer);
        while !rest.is_empty() {
            let place = self.place_of(next.0 / PAGE).flatten();
            let place = place.filter(|&place| place < limit);
            let offset = (next.0 % PAGE) as usize;
            let start = place.ok_or(Unreadable(next))? + offset;
            let (part, after) = rest.split_at_mut(rest.len().min(PAGE as usize - offset));
            part.copy_from_slice(&self.bytes[start..start + part.len()]);
            (next, rest) = (next + part.len() as u64, after);
        }
        Ok(())
    }
}

impl Memory for Pages {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        self.keep(address, buffer.len() as u64);
        self.copies.borrow().read(address, buffer, usize::MAX)
    }
}

impl Memory for AsHeld<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let copies = self.0.copies.borrow();
        copies.read(address, buffer, self.0.held_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_pages() -> Pages {
        Pages::new(Tid(std::process::id() as i32))
    }

    #[test]
    fn a_page_stays_as_it_was_first_read() {
        let mut data: Vec<u8> = (0..20_000u32).map(|index| index as u8).collect();
        let (pages, original) = (own_pages(), data.clone());
        let address = Address(data.as_ptr() as u64);
        pages.keep(address + 9000, 1);
        data[9000] = !data[9000];
        let mut copy = vec![0; std::hint::black_box(&data).len()];
        pages.read(address, &mut copy).unwrap();
        assert_eq!(copy, original);
    }

    #[test]
    fn what_is_read_after_the_release_is_told_apart() {
        let data = vec![1u8; 20_000];
        let (mut pages, early) = (own_pages(), Address(data.as_ptr() as u64));
        pages.keep(early, 1);
        pages.note_release();
        pages.read(early + 9000, &mut [0]).unwrap();
        assert!(pages.as_held().read(early, &mut [0]).is_ok());
        assert!(pages.as_held().read(early + 9000, &mut [0]).is_err());
    }

    #[test]
    fn wild_addresses_are_unreadable() {
        for address in [0, u64::MAX - 3].map(Address) {
            assert_eq!(
                own_pages().read(address, &mut [0; 8]),
                Err(Unreadable(address))
            );
        }
    }
}
