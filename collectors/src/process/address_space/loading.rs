//! Gets the very binary that is mapped, never one that has since taken its name or its inode.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use snapshot::Owner;

use super::{AddressSpace, Location, Mapping, VDSO};
use crate::binary::{self, Binary, InMemory, Origin, Source};
use crate::memory::Memory;
use crate::process::{Pages, task};

impl AddressSpace {
    pub(super) fn load(&self, mapping: &Mapping) -> Option<Binary> {
        let memory = &Pages::new(self.thread);
        let Range { start, end } = mapping.range;
        let (bytes, source): (&[u8], _) = if mapping.path == Path::new(VDSO) {
            let mut bytes = vec![0; (end.0 - start.0).min(1 << 20) as usize];
            memory.read(start, &mut bytes).ok()?;
            (bytes.leak(), Source::Kernel)
        } else if let Some(found) = self.open(mapping) {
            found
        } else {
            let found = InMemory::find(memory, start, mapping.offset)?;
            let source = Source::Memory(found.fingerprint());
            (found.to_file(memory)?.leak(), source)
        };
        let origin = Origin {
            path: mapping.path.clone(),
            root: self.in_proc("root"),
            source,
            is_executable: mapping.path == self.executable,
        };
        Binary::parse(bytes, origin)
    }

    /// Whether a binary that was loaded for this inode, perhaps of an earlier job, still fits.
    pub(super) fn is_current(&self, mapping: &Mapping, known: &Binary) -> bool {
        match &known.origin.source {
            Source::Kernel => true,
            Source::File(_, version) => !version.was_rewritten_at(&self.in_root(mapping)),
            Source::Memory(fingerprint) => {
                let memory = &Pages::new(self.thread);
                let found = InMemory::find(memory, mapping.range.start, mapping.offset);
                found.is_some_and(|found| found.fingerprint() == *fingerprint)
            }
        }
    }

    /// `cp` over a loaded library swaps the code under the rank's frames, and undoes the loader's
    /// relocations. Only the user's own are checked: with any other, the rank would have crashed.
    pub(super) fn was_overwritten(&self, mapping: &Mapping, start: Location) -> bool {
        let Location { binary, address } = start;
        let is_users_library = binary.owner == Owner::User && !binary.origin.is_executable;
        let Some(slot) = is_users_library.then(|| binary.constructors()).flatten() else {
            return false;
        };
        let memory: &dyn Memory = &Pages::new(self.thread);
        match memory.pointer(mapping.range.start + slot.0 - address.0) {
            Ok(constructor) => self.mapping_at(constructor).is_none(),
            // A rank that has ended shows no memory at all.
            Err(_) => memory.u8(mapping.range.start).is_ok(),
        }
    }

    fn open(&self, mapping: &Mapping) -> Option<(&'static [u8], Source)> {
        let Range { start, end } = mapping.range;
        let by_name = (!mapping.is_deleted).then(|| self.by_name(mapping));
        // Only root may open the second.
        let by_link = self.in_proc(&match mapping.path == self.executable {
            true => "exe".to_owned(),
            false => format!("map_files/{:x}-{:x}", start.0, end.0),
        });
        by_name.into_iter().chain([by_link]).find_map(|path| {
            let (bytes, version) = binary::map_version(&path)?;
            // The name may have passed to another file since we read the mappings.
            let inode = mapping.key.inode;
            let is_same = version.inode == inode || inode_as_mapped(bytes) == Some(inode);
            is_same.then_some((bytes, Source::File(path, version)))
        })
    }

    /// Our own path is better, as it outlives the process.
    fn by_name(&self, mapping: &Mapping) -> PathBuf {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let theirs = self.in_root(mapping);
        match identity(&theirs) {
            // Of a rank in a chroot, the kernel gives the path as we see it.
            None => mapping.path.clone(),
            found if found == identity(&mapping.path) => mapping.path.clone(),
            Some(_) => theirs,
        }
    }

    fn in_root(&self, mapping: &Mapping) -> PathBuf {
        let path = &mapping.path;
        self.in_proc("root")
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }
}

/// On an overlay file system, `maps` and `stat` may give one file different numbers.
fn inode_as_mapped(bytes: &[u8]) -> Option<u64> {
    let maps = task::read_proc("/proc/self/maps").ok()?;
    let (maps, start) = (String::from_utf8_lossy(&maps), bytes.as_ptr() as usize);
    let start = format!("{start:08x}-");
    let line = maps.lines().find(|line| line.starts_with(&start))?;
    line.split(' ').nth(4)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use snapshot::Tid;

    use super::*;
    use crate::memory::Address;

    #[test]
    fn a_library_in_memory_gives_what_its_file_does() {
        let space = AddressSpace::read(Tid(std::process::id() as i32)).unwrap();
        let address = Address(libc::getpid as *const () as u64);
        let (real, mapping) = (space.locate(address), space.mapping_at(address));
        let (real, mapping) = (real.unwrap(), mapping.unwrap());
        // No file has this inode, so the name seems to have passed to another.
        let mut replaced = Mapping {
            range: mapping.range.clone(),
            path: mapping.path.clone(),
            binary: Default::default(),
            ..*mapping
        };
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
