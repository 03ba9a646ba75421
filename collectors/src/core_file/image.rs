//! The image of a process that has left a core: what was dumped, and the rest from its binaries.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use object::elf;
use snapshot::Tid;

use super::binaries::{Binaries, Found, Lookup};
use super::contents::Core;
use super::loaded::{Head, Loaded, key_of};
use super::notes::{MappedFile, ThreadNote};
use crate::arch::{self, Context};
use crate::binary::{self, Source};
use crate::image::{Asleep, Image, Mapping, Region, Sharing, Thread, VDSO};
use crate::memory::{Address, Memory, MemoryCopy, Unreadable};
use crate::name_patterns;

/// A core does not tell which mappings were shared, but these are what MPI libraries share.
const SHARED_PATHS: &str = "/dev/shm/* /dev/zero /dev/hugepages/* /SYSV* /memfd:* /anon_hugepage";
const SHARED_NAMES: &str = "vader_segment* sm_segment* shared_mem_* mpich_shar*";
/// Open MPI's segments start with a queue, perhaps after a word of header. It is empty if its ends
/// hold this, and a zero would be followed as a pointer.
const OPEN_MPI_SEGMENTS: &str = "vader_segment* sm_segment*";
const EMPTY_QUEUE: [i64; 3] = [-2; 3];
const LEDGER_PATH: &str = "/memfd:mpiwhy-ledger";

#[derive(Clone)]
pub(crate) struct CoreImage(Arc<Parts>);

struct Parts {
    core: Core,
    loaded: Vec<(Loaded, OnceLock<Lookup>)>,
    binaries: Arc<Binaries>,
}

/// A program or library of the process.
pub(crate) struct UsedBinary<'a> {
    pub path: &'a Path,
    pub is_executable: bool,
    /// The core tells its build ID, or all of its first page.
    pub can_be_checked: bool,
    /// `None` if it has not been needed.
    pub lookup: Option<&'a Lookup>,
}

impl CoreImage {
    pub fn new(core: Core, binaries: Arc<Binaries>) -> Self {
        let loaded = Loaded::all_in(&core).into_iter();
        Self(Arc::new(Parts {
            loaded: loaded.map(|it| (it, OnceLock::new())).collect(),
            core,
            binaries,
        }))
    }

    pub fn core(&self) -> &Core {
        &self.0.core
    }

    pub fn binaries(&self) -> impl Iterator<Item = UsedBinary<'_>> {
        let all = self.0.loaded.iter().filter(|it| it.0.is_binary);
        all.map(|(loaded, lookup)| UsedBinary {
            path: loaded.path,
            is_executable: loaded.is_executable,
            can_be_checked: loaded.head.is_some(),
            lookup: lookup.get(),
        })
    }

    /// Whether nothing was dumped of some memory through which ranks exchange messages or that
    /// holds a ledger.
    pub fn lacks_shared_memory(&self) -> bool {
        let mut all = self.0.loaded.iter().map(|it| &it.0);
        all.any(|it| is_shared(it.path) && !self.is_any_dumped(it))
    }

    /// A thread's registers, with its vector registers.
    pub fn context(&self, thread: &ThreadNote) -> Context {
        thread.context.clone().with_vectors(thread.vectors)
    }

    fn mappings_of(&self, loaded: &Loaded) -> &[MappedFile] {
        &self.core().notes.files[loaded.mappings.clone()]
    }

    /// A ledger's first page is always in use.
    fn is_any_dumped(&self, loaded: &Loaded) -> bool {
        let first = self.mappings_of(loaded)[0].range.start;
        (self.core().segment_at(first)).is_some_and(|it| it.dumped > 0)
    }

    fn file_at(&self, address: Address) -> Option<(&MappedFile, &(Loaded, OnceLock<Lookup>))> {
        let index = self.core().notes.file_index_at(address)?;
        let loaded = &self.0.loaded;
        let place = loaded.partition_point(|it| it.0.mappings.end <= index);
        Some((&self.core().notes.files[index], &loaded[place]))
    }

    fn found<'a>(&self, (loaded, lookup): &'a (Loaded, OnceLock<Lookup>)) -> Option<&'a Found> {
        loaded.is_binary.then_some(())?;
        match lookup.get_or_init(|| self.0.binaries.find(loaded, self.core())) {
            Lookup::Found(found) => Some(found),
            Lookup::Differs | Lookup::Absent => None,
        }
    }

    /// `gcore` has no segment for what it leaves out, so there the binary's own headers tell.
    fn flags_of(
        &self,
        file: &MappedFile,
        entry: &(Loaded, OnceLock<Lookup>),
    ) -> Option<elf::ProgramFlags> {
        if let Some(segment) = self.core().segment_at(file.range.start) {
            return Some(segment.flags);
        }
        let head = (entry.0.head).or_else(|| Head::of(self.found(entry)?.bytes));
        let distance = file.range.start.0 - self.mappings_of(&entry.0)[0].range.start.0;
        head.map_or(Some(elf::PF_X), |it| it.flags_at(distance))
    }

    /// Fills the start of `buffer`, and tells how much of it.
    fn read_some(&self, address: Address, buffer: &mut [u8]) -> Option<usize> {
        let core = self.core();
        let copy = |buffer: &mut [u8], bytes: &[u8]| {
            let length = bytes.len().min(buffer.len());
            buffer[..length].copy_from_slice(&bytes[..length]);
            buffer[length..].fill(0);
            length
        };
        if let Some(bytes) = core.bytes_at(address) {
            let length = bytes.len().min(buffer.len());
            return Some(copy(&mut buffer[..length], bytes));
        }
        let segment = core.segment_at(address);
        if segment.is_some_and(|it| address.0 - it.range.start.0 < it.dumped) {
            return None;
        }
        let to_page_end = (arch::PAGE - address.0 % arch::PAGE) as usize;
        let length = to_page_end.min(buffer.len());
        let bytes = match self.file_at(address) {
            // Only its unused pages are left out.
            Some((_, (it, _))) if it.path == LEDGER_PATH && self.is_any_dumped(it) => &[][..],
            Some((file, entry)) => {
                let offset = file.offset + (address.0 - file.range.start.0);
                self.found(entry)?.bytes.get(offset as usize..)?
            }
            None if self.is_untouched_data(segment?.range.start) => &[],
            None => return None,
        };
        copy(&mut buffer[..length], bytes);
        Some(length)
    }

    /// The kernel dumps nothing of a binary's zeroed variables if none was ever written. Other
    /// memory that it leaves out may have been marked so, and hold anything.
    fn is_untouched_data(&self, start: Address) -> bool {
        let is_written = |it: Address| self.core().bytes_at(it).is_some();
        (self.file_at(start - 1)).is_some_and(|it| it.1.0.is_binary && is_written(start - 1))
    }

    fn starts_a_queue(&self, address: Address) -> bool {
        self.file_at(address).is_some_and(|(file, _)| {
            (file.range.start, file.offset) == (address, 0)
                && is_named(file.path, OPEN_MPI_SEGMENTS)
        })
    }

    fn vdso(&self) -> Option<Mapping> {
        let start = self.core().notes.given(libc::AT_SYSINFO_EHDR)?;
        let bytes = self.core().bytes_at(start)?;
        let is_free = self.file_at(start).is_none();
        is_free.then_some(Mapping {
            range: start..start + bytes.len() as u64,
            offset: 0,
            key: key_of(Head::of(bytes)?.build_id()),
            path: VDSO.into(),
            is_deleted: false,
            is_executable: false,
        })
    }

    fn note_of(&self, thread: Tid) -> Option<&ThreadNote> {
        self.core().notes.threads.iter().find(|it| it.tid == thread)
    }
}

fn is_named(path: &Path, patterns: &str) -> bool {
    name_patterns::matches(patterns, binary::file_name(path))
}

fn is_shared(path: &Path) -> bool {
    name_patterns::matches(SHARED_PATHS, &path.to_string_lossy()) || is_named(path, SHARED_NAMES)
}

impl Memory for CoreImage {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let mut done = 0;
        while done < buffer.len() {
            let next = address + done as u64;
            done += (self.read_some(next, &mut buffer[done..])).ok_or(Unreadable(next))?;
        }
        Ok(())
    }
}

impl MemoryCopy for CoreImage {
    fn keep(&self, _: Address, _: u64) {}

    fn note_release(&mut self) {}

    fn can_change(&self) -> bool {
        false
    }

    /// Only a copy of the rank asks, and only for what was left out. It then shows no rest.
    fn read_now(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        if !self.starts_a_queue(address) {
            return self.read(address, buffer);
        }
        let empty = EMPTY_QUEUE.into_iter().flat_map(i64::to_ne_bytes);
        buffer
            .iter_mut()
            .set_from(empty.chain(std::iter::repeat(0)));
        Ok(())
    }

    fn is_untouched(&self, address: Address) -> bool {
        !self.starts_a_queue(address)
    }

    fn as_held(&self) -> Box<dyn Memory + '_> {
        Box::new(self.clone())
    }
}

impl Image for CoreImage {
    fn memory(&self) -> Box<dyn MemoryCopy> {
        Box::new(self.clone())
    }

    fn mappings(&self) -> Option<Vec<Mapping>> {
        let binaries = self.0.loaded.iter().filter(|it| it.0.is_binary);
        let code = binaries.flat_map(|entry| {
            let is_code = |it: &&MappedFile| {
                (self.flags_of(it, entry)).is_some_and(|it| it.contains(elf::PF_X))
            };
            let files = self.mappings_of(&entry.0).iter().filter(is_code);
            files.map(|file| Mapping {
                range: file.range.clone(),
                offset: file.offset,
                key: entry.0.key,
                path: file.path.to_owned(),
                is_deleted: file.is_deleted,
                is_executable: entry.0.is_executable,
            })
        });
        let all = code.merge_by(self.vdso(), |a, b| a.range.start < b.range.start);
        Some(all.collect())
    }

    fn regions(&self) -> Vec<Region> {
        let core = self.core();
        let segments = core.segments.iter().filter(|it| it.flags.0 != 0);
        let segments = segments.map(|it| (it.range.clone(), Some(it)));
        let files = core.notes.files.iter();
        let left_out = files.filter(|it| core.segment_at(it.range.start).is_none());
        let left_out = left_out.map(|it| (it.range.clone(), None));
        let all = segments.merge_by(left_out, |a, b| a.0.start < b.0.start);
        let regions = all.map(|(range, segment)| {
            let file = self.file_at(range.start);
            let binary = file.filter(|(_, it)| it.0.is_binary);
            let is_dumped = segment.is_some_and(|it| it.dumped > 0);
            let is_private = match file {
                Some((file, _)) => binary.is_some() || (is_dumped && !is_shared(file.path)),
                None => is_dumped,
            };
            let flags = binary.and_then(|(file, entry)| self.flags_of(file, entry));
            let flags = segment.map(|it| it.flags).or(flags);
            Region {
                is_writable: !is_private || flags.is_some_and(|it| it.contains(elf::PF_W)),
                sharing: match is_private {
                    true => Sharing::Private,
                    false => Sharing::Shared,
                },
                file: binary.map(|(file, it)| (it.0.key, file.offset)),
                range,
            }
        });
        regions.collect()
    }

    fn open(&self, mapping: &Mapping) -> Option<(&'static [u8], Source)> {
        let found = self.found(self.file_at(mapping.range.start)?.1)?;
        Some((found.bytes, Source::File(found.path.clone(), found.version)))
    }

    fn root(&self) -> PathBuf {
        self.0.binaries.root()
    }

    /// `gcore` numbers threads as it saw them, perhaps from outside the rank's container.
    fn own_numbers(&self, threads: &[Thread]) -> Vec<Option<Tid>> {
        let has_glibc = (self.binaries()).any(|it| is_named(it.path, "libc.so.6 libc-2.*"));
        let kept = |tid| {
            let block = self.in_control_block(tid).filter(|_| has_glibc)?;
            let number = (self as &dyn Memory).i32(block + arch::PTHREAD_TID).ok()?;
            (number > 0).then_some(Tid(number))
        };
        let number = |it: &Thread| kept(it.tid).or(Some(it.tid));
        threads.iter().map(number).collect()
    }

    fn waiting_in(&self, thread: &Thread) -> Option<Asleep> {
        thread.asleep
    }

    fn context_of(&self, thread: &Thread) -> Option<Context> {
        Some(self.context(self.note_of(thread.tid)?))
    }

    fn in_control_block(&self, thread: Tid) -> Option<Address> {
        Some(self.note_of(thread)?.context.thread_pointer())
    }

    fn is_still_asleep(&self, _: &Thread) -> bool {
        true
    }

    fn blocked_signals(&self, thread: Tid) -> Option<u64> {
        Some(self.note_of(thread)?.blocked_signals).filter(|&it| it != 0)
    }
}
