//! The places in which a library may keep the envelope of a request.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::library::{Answer, Handle, Library};
use super::trial::cancel;
use crate::arch::WORD;
use crate::memory::Address;
use crate::sandbox::Origin;

/// What belongs to an object of unknown size may lie before its address too, as UCX's part does.
const AROUND_REQUEST: Range<i64> = -384..896;
const AROUND_OTHERS: Range<i64> = -384..384;

/// What a place is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Base {
    Request,
    /// What the request points at with its word at this offset.
    Pointee(i64),
    Entry,
}

/// Of one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub base: Base,
    pub offset: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word {
    pub bits: u64,
    pub is_pointer: bool,
}

pub type Dump = BTreeMap<Place, Word>;

/// A request in the copy's memory.
pub struct Object {
    address: Address,
    extent: Range<i64>,
    /// A network library may keep the envelope in an entry of its own queue, which points at the
    /// request. This is where it does.
    entry: Option<Address>,
}

fn word(library: &mut Library, base: Address, offset: i64) -> Option<u64> {
    let address = base + offset as u64;
    let is_own = matches!(
        library.sandbox.origin(address),
        Some(Origin::Private | Origin::Blank)
    );
    is_own.then(|| library.pointer(address).ok().map(|it| it.0))?
}

fn words(range: &Range<i64>) -> impl Iterator<Item = i64> + use<> {
    range.clone().step_by(WORD as usize)
}

impl Object {
    /// `entry` is the offset in a request that its entry points at, if it has one.
    pub fn of(library: &mut Library, handle: Handle, entry: Option<i64>) -> Answer<Self> {
        let address = library.object(handle)?;
        let size = library.object_size(handle);
        let mut object = Self {
            address,
            extent: size.map_or(AROUND_REQUEST, |size| 0..size as i64),
            entry: None,
        };
        object.entry = entry.and_then(|offset| object.find_entry(library, handle, offset));
        Ok(object)
    }

    fn contains(&self, address: Address) -> bool {
        (0..self.extent.end).contains(&(address.0.wrapping_sub(self.address.0) as i64))
    }

    /// The words outside the request that point at this offset in it.
    fn pointers_to(&self, library: &Library, offset: i64) -> Vec<Address> {
        let mut found = library
            .sandbox
            .find((self.address + offset as u64).0, u64::MAX);
        found.retain(|&it| !self.contains(it));
        found
    }

    /// Entries that were freed may point there as well. Without the live one, nothing finds the
    /// request to cancel it.
    fn find_entry(&self, library: &mut Library, handle: Handle, offset: i64) -> Option<Address> {
        let found = self.pointers_to(library, offset);
        if let [only] = found[..] {
            return Some(only);
        }
        let before = library.sandbox.checkpoint();
        let mut has_live_one = |places: &[Address]| {
            let cleared = places
                .iter()
                .try_for_each(|&it| library.sandbox.write(it, &[0; WORD as usize]));
            let cancelled = cleared.and_then(|()| cancel(library, handle));
            library.sandbox.restore(&before);
            !matches!(cancelled, Ok(Some(_)))
        };
        let mut rest = &found[..];
        while rest.len() > 1 {
            let (first, second) = rest.split_at(rest.len() / 2);
            rest = if has_live_one(first) { first } else { second };
        }
        rest.first().copied().filter(|_| has_live_one(rest))
    }

    /// The offset in this request that something points at which lies near `tag`.
    pub fn entry_offset(&self, library: &mut Library, tag: u64, mask: u64) -> Option<i64> {
        words(&(0..self.extent.end)).find(|&offset| {
            let pointers = self.pointers_to(library, offset).into_iter();
            let mut near = pointers.cartesian_product(words(&(-128..128)).collect_vec());
            near.any(|(pointer, offset)| {
                let is_outside = !self.contains(pointer + offset as u64);
                is_outside && word(library, pointer, offset).is_some_and(|it| it & mask == tag)
            })
        })
    }

    pub fn read(&self, library: &mut Library, place: Place) -> Option<u64> {
        let base = match place.base {
            Base::Request => self.address,
            Base::Pointee(offset) => Address(word(library, self.address, offset)?),
            Base::Entry => self.entry?,
        };
        word(library, base, place.offset)
    }

    pub fn dump(&self, library: &mut Library) -> Dump {
        let mut bases = vec![(Base::Request, &self.extent), (Base::Entry, &AROUND_OTHERS)];
        for offset in words(&self.extent) {
            let pointee = word(library, self.address, offset).map(Address);
            if pointee.is_some_and(|it| !self.contains(it) && word(library, it, 0).is_some()) {
                bases.push((Base::Pointee(offset), &AROUND_OTHERS));
            }
        }
        let places = bases
            .into_iter()
            .flat_map(|(base, range)| words(range).map(move |offset| Place { base, offset }));
        let words = places.filter_map(|place| {
            let bits = self.read(library, place)?;
            // A small number may lie beside the upper half of an old pointer.
            let is_pointer = bits % 4 == 0 && library.sandbox.origin(Address(bits)).is_some();
            Some((place, Word { bits, is_pointer }))
        });
        words.collect()
    }
}
