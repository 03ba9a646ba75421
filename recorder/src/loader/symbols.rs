//! What a loaded object defines, and what it takes from others.
//!
//! `dlsym` would allocate, clear the program's `dlerror`, and miss a library that was opened
//! privately.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Range;
use std::slice;

use libc::{Elf64_Rela, Elf64_Sym};

use super::Object;
use crate::arch;

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const STT_GNU_IFUNC: u8 = 10;

pub struct Definition {
    pub name: &'static CStr,
    /// `None` for a function that the library picks at run time.
    pub address: Option<usize>,
    /// Where the loader finds that address, less the object's bias.
    pub place: usize,
}

/// A word that the loader has filled from another symbol, and that holds `address`.
pub struct Reference {
    /// `None` in a variable that was copied from a library into the executable.
    pub name: Option<&'static CStr>,
    pub address: usize,
    pub place: usize,
}

/// The table of an object's dynamic symbols.
pub struct Symbols {
    object: Object,
    entries: *const Elf64_Sym,
    names: usize,
}

/// The parts of a `DT_GNU_HASH` table.
struct GnuHash {
    buckets: &'static [u32],
    /// The first symbol that it covers.
    first: u32,
    hashes: *const u32,
}

impl GnuHash {
    fn at(table: usize) -> Self {
        // SAFETY: the loader uses the same table, which has a header, a filter and the buckets.
        unsafe {
            let [buckets, first, filter_words, _] = *(table as *const [u32; 4]);
            let start = (table + 16 + 8 * filter_words as usize) as *const u32;
            Self {
                buckets: slice::from_raw_parts(start, buckets as usize),
                first,
                hashes: start.add(buckets as usize),
            }
        }
    }

    /// The symbols of the bucket that starts at symbol `start`.
    fn chain(&self, start: u32) -> Range<u32> {
        if start == 0 || start < self.first {
            return 0..0;
        }
        // SAFETY: a chain goes on until a hash that is odd.
        let is_last = |at: &u32| unsafe { *self.hashes.add((at - self.first) as usize) } & 1 == 1;
        start..(start..u32::MAX).find(is_last).map_or(start, |it| it + 1)
    }
}

impl Object {
    fn dynamic(&self, tag: u64) -> Option<usize> {
        let (range, _) = self.ranges(libc::PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, and is an array of pairs.
        let entries =
            unsafe { slice::from_raw_parts(range.start as *const [u64; 2], range.len() / 16) };
        let mut entries = entries.iter().take_while(|entry| entry[0] != 0);
        Some(entries.find(|entry| entry[0] == tag)?[1] as usize)
    }

    /// The loader adds the bias in place only where the dynamic section is writable.
    fn table(&self, tag: u64) -> Option<usize> {
        let (value, span) = (self.dynamic(tag)?, self.span());
        let choices = [value, value.wrapping_add(self.bias)];
        choices.into_iter().find(|address| span.contains(address))
    }

    fn relocations(&self, start: u64, size: u64) -> &'static [Elf64_Rela] {
        match self.table(start).zip(self.dynamic(size)) {
            // SAFETY: the loader has used the same table.
            Some((start, size)) => unsafe {
                slice::from_raw_parts(start as _, size / size_of::<Elf64_Rela>())
            },
            None => &[],
        }
    }

    pub fn symbols(&self) -> Option<Symbols> {
        Some(Symbols {
            object: *self,
            entries: self.table(DT_SYMTAB)? as _,
            names: self.table(DT_STRTAB)?,
        })
    }

    pub fn address_of(&self, name: &CStr) -> Option<usize> {
        let symbols = self.symbols()?;
        let candidates = symbols.candidates(name);
        let mut definitions = candidates.filter_map(|index| symbols.definition(index));
        definitions.find(|it| it.name == name)?.address
    }
}

impl Symbols {
    fn entry(&self, index: u32) -> Elf64_Sym {
        // SAFETY: every index comes from the loader's own tables.
        unsafe { *self.entries.add(index as usize) }
    }

    fn name(&self, entry: &Elf64_Sym) -> &'static CStr {
        // SAFETY: a symbol's name is in the table of strings.
        unsafe { CStr::from_ptr((self.names + entry.st_name as usize) as _) }
    }

    fn definition(&self, index: u32) -> Option<Definition> {
        let entry = self.entry(index);
        let address = self.object.bias.wrapping_add(entry.st_value as usize);
        let start = self.entries.wrapping_add(index as usize) as usize;
        (entry.st_shndx != 0).then(|| Definition {
            name: self.name(&entry),
            address: (entry.st_info & 0xf != STT_GNU_IFUNC).then_some(address),
            place: start + offset_of!(Elf64_Sym, st_value),
        })
    }

    /// The symbols that may be definitions.
    fn all(&self) -> Range<u32> {
        if let Some(table) = self.object.table(DT_GNU_HASH).map(GnuHash::at) {
            let last = table.buckets.iter().max().copied();
            return table.first..table.chain(last.unwrap_or(0)).end;
        }
        // SAFETY: the older kind of table has the number of symbols in its second word.
        let count = |table| unsafe { *(table as *const u32).add(1) };
        0..self.object.table(DT_HASH).map_or(0, count)
    }

    /// The symbols that may have this name.
    fn candidates(&self, name: &CStr) -> Range<u32> {
        let Some(table) = self.object.table(DT_GNU_HASH).map(GnuHash::at) else {
            return self.all();
        };
        let add = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = name.to_bytes().iter().fold(5381, add) as usize;
        let bucket = hash.checked_rem(table.buckets.len());
        bucket.map_or(0..0, |it| table.chain(table.buckets[it]))
    }

    pub fn definitions(&self) -> impl Iterator<Item = Definition> {
        self.all().filter_map(|index| self.definition(index))
    }

    /// Those that lead into `target`.
    pub fn references(&self, target: &Range<usize>) -> Vec<Reference> {
        let data = self.object.relocations(DT_RELA, DT_RELASZ);
        let calls = self.object.relocations(DT_JMPREL, DT_PLTRELSZ);
        let mut references = Vec::new();
        for relocation in data.iter().chain(calls) {
            let entry = || self.entry((relocation.r_info >> 32) as u32);
            let (is_named, words) = match relocation.r_info as u32 {
                arch::R_ADDRESS | arch::R_GLOB_DAT | arch::R_JUMP_SLOT => (true, 1),
                arch::R_COPY => (false, entry().st_size as usize / 8),
                _ => continue,
            };
            let start = self.object.bias.wrapping_add(relocation.r_offset as usize);
            for place in (0..words).map(|word| start + 8 * word) {
                // SAFETY: the loader has written there.
                let address = unsafe { (place as *const usize).read_unaligned() };
                references.extend(target.contains(&address).then(|| Reference {
                    name: is_named.then(|| self.name(&entry())),
                    address,
                    place,
                }));
            }
        }
        references
    }
}
