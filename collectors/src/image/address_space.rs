//! Which binary is where in a process.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use snapshot::Owner;

use super::{Image, Mapping, VDSO};
use crate::binary::{self, Binary, FileAddress, InMemory, Location, Origin, Source};
use crate::memory::{Address, Memory, MemoryCopy, Symbols};

pub(crate) struct AddressSpace {
    image: Arc<dyn Image>,
    mappings: Vec<Mapping>,
    /// Where each mapping starts in its binary.
    starts: Vec<OnceLock<Option<Location>>>,
    /// The mappings that may define an MPI library's symbols, the executable first.
    mpi_mappings: OnceLock<Vec<usize>>,
}

impl AddressSpace {
    /// `None` once the process is gone.
    pub fn of(image: Arc<dyn Image>) -> Option<Self> {
        let mappings = image.mappings()?;
        Some(Self {
            image,
            starts: vec![OnceLock::new(); mappings.len()],
            mappings,
            mpi_mappings: OnceLock::new(),
        })
    }

    fn index_at(&self, address: Address) -> Option<usize> {
        let index = self.mappings.partition_point(|it| it.range.end <= address);
        (self.mappings.get(index)?.range.contains(&address)).then_some(index)
    }

    fn indices(&self, is_chosen: impl Fn(&Mapping) -> bool) -> impl Iterator<Item = usize> {
        (0..self.mappings.len()).filter(move |&index| is_chosen(&self.mappings[index]))
    }

    /// The file that the code at `address` came from, even if we cannot read it.
    pub fn path_at(&self, address: Address) -> Option<&Path> {
        Some(&self.mappings[self.index_at(address)?].path)
    }

    pub fn is_in_executable(&self, address: Address) -> bool {
        (self.index_at(address)).is_some_and(|index| self.mappings[index].is_executable)
    }

    pub fn locate(&self, address: Address) -> Option<Location> {
        let index = self.index_at(address)?;
        let start = self.start_of(index)?;
        let distance = address.0 - self.mappings[index].range.start.0;
        let address = FileAddress(start.address.0.wrapping_add(distance));
        Some(Location { address, ..start })
    }

    /// The first definition of a symbol in the files that are `chosen`. No other is opened.
    pub fn definition_among(
        &self,
        chosen: impl Fn(&Path) -> bool,
        name: &str,
    ) -> Option<(&'static Binary, Address)> {
        let mut indices = self.indices(|mapping| chosen(&mapping.path));
        indices.find_map(|index| self.definition_in(index, name))
    }

    fn definition_in(&self, index: usize, name: &str) -> Option<(&'static Binary, Address)> {
        let Location { binary, address } = self.start_of(index)?;
        let start = self.mappings[index].range.start;
        Some((binary, start + binary.definition(name)?.0 - address.0))
    }

    /// The binaries that are not the system's. This opens them all.
    pub fn binaries(&self) -> impl Iterator<Item = &'static Binary> {
        self.code_starts().map(|(start, _)| start.binary)
    }

    /// For each of [`Self::binaries`], the start of its code and where that is loaded.
    pub fn code_starts(&self) -> impl Iterator<Item = (Location, Address)> {
        let indices = self.indices(|it| binary::owner_by_name(&it.path) != Owner::System);
        indices.filter_map(|index| Some((self.start_of(index)?, self.mappings[index].range.start)))
    }

    pub fn memory(&self) -> Box<dyn MemoryCopy> {
        self.image.memory()
    }

    /// Whether [`Self::binaries`] lacks one.
    pub fn has_unopened_binary(&self) -> bool {
        let mut indices = self.indices(|it| binary::owner_by_name(&it.path) != Owner::System);
        indices.any(|index| self.start_of(index).is_none())
    }

    /// Opens the binary on first use: most of a rank's libraries are on no stack.
    fn start_of(&self, index: usize) -> Option<Location> {
        let mapping = &self.mappings[index];
        *self.starts[index].get_or_init(|| {
            let is_current = |known: &Binary| self.is_current(mapping, known);
            let binary = binary::cached(mapping.key, is_current, || self.load(mapping))?;
            let address = binary.address_of_code_at(mapping.offset)?;
            Some(Location { binary, address }).filter(|&it| !self.was_overwritten(mapping, it))
        })
    }

    fn load(&self, mapping: &Mapping) -> Option<Binary> {
        let memory: &dyn Memory = &*self.image.memory();
        let Range { start, end } = mapping.range;
        let (bytes, source): (&[u8], _) = if mapping.path == Path::new(VDSO) {
            let bytes = memory.bytes(start, (end.0 - start.0).min(1 << 20)).ok()?;
            (bytes.leak(), Source::Kernel)
        } else if let Some(found) = self.image.open(mapping) {
            found
        } else {
            let found = InMemory::find(memory, start, mapping.offset)?;
            let source = Source::Memory(found.fingerprint());
            (found.to_file(memory)?.leak(), source)
        };
        let origin = Origin {
            path: mapping.path.clone(),
            root: self.image.root(),
            source,
            is_executable: mapping.is_executable,
        };
        Binary::parse(bytes, origin)
    }

    /// Whether a binary that was loaded for this inode, perhaps of an earlier job, still fits.
    fn is_current(&self, mapping: &Mapping, known: &Binary) -> bool {
        match &known.origin.source {
            Source::Kernel => true,
            Source::File(_, version) => {
                !version.was_rewritten_at(&binary::below(&self.image.root(), &mapping.path))
            }
            Source::Memory(fingerprint) => {
                InMemory::find(&*self.image.memory(), mapping.range.start, mapping.offset)
                    .is_some_and(|found| found.fingerprint() == *fingerprint)
            }
        }
    }

    /// `cp` over a loaded library swaps the code under the rank's frames, and undoes the loader's
    /// relocations. Only the user's own are checked: with any other, the rank would have crashed.
    fn was_overwritten(&self, mapping: &Mapping, start: Location) -> bool {
        let Location { binary, address } = start;
        let is_users_library = binary.owner == Owner::User && !binary.origin.is_executable;
        let Some(slot) = is_users_library.then(|| binary.constructors()).flatten() else {
            return false;
        };
        let memory: &dyn Memory = &*self.image.memory();
        match memory.pointer(mapping.range.start + slot.0 - address.0) {
            Ok(constructor) => self.index_at(constructor).is_none(),
            // A rank that has ended shows no memory at all.
            Err(_) => memory.u8(mapping.range.start).is_ok(),
        }
    }
}

impl AddressSpace {
    fn mpi_definitions(&self, name: &str) -> impl Iterator<Item = (&'static Binary, Address)> {
        let indices = self.mpi_mappings.get_or_init(|| {
            let executable = self.indices(|it| it.is_executable).take(1);
            let libraries = self.indices(|it| binary::owner_by_name(&it.path) == Owner::Mpi);
            executable.chain(libraries).collect()
        });
        (indices.iter()).filter_map(move |&index| self.definition_in(index, name))
    }
}

impl Symbols for AddressSpace {
    fn address_of(&self, name: &str) -> Option<Address> {
        Some(self.mpi_definitions(name).next()?.1)
    }

    fn in_library(&self, name: &str) -> Option<Address> {
        let records = |it: &Binary| {
            ledger::SYMBOLS
                .iter()
                .any(|name| it.definition(name).is_some())
        };
        Some(self.mpi_definitions(name).find(|it| !records(it.0))?.1)
    }
}

#[cfg(test)]
mod tests {
    use snapshot::Pid;

    use super::*;
    use crate::process::{LiveImage, Pages};

    #[test]
    fn a_library_in_memory_gives_what_its_file_does() {
        let image = LiveImage::new(Pid(std::process::id() as i32), Pages::open);
        let space = AddressSpace::of(Arc::new(image)).unwrap();
        let address = Address(libc::getpid as *const () as u64);
        let real = space.locate(address).unwrap();
        // No file has this inode, so the name seems to have passed to another.
        let mut replaced = space.mappings[space.index_at(address).unwrap()].clone();
        replaced.key.inode = u64::MAX;

        let copy = space.load(&replaced).unwrap();
        assert!(matches!(copy.origin.source, Source::Memory(_)));
        assert!(space.is_current(&replaced, &copy));
        assert_eq!(copy.build_id(), real.binary.build_id());
        assert_eq!(copy.definition("getpid"), Some(real.address));
        assert_eq!(copy.function_at(real.address).unwrap().name, "getpid");
        let step = copy.unwind_step(real.address).unwrap();
        assert_eq!(step.function_start, real.address);
    }
}
