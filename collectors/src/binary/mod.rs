//! Executables and libraries. Each is parsed once, however many ranks map it.

mod cache;
mod cfi;
mod cut_short;
mod deadline;
mod debug_file;
mod demangle;
mod dwarf;
mod elf;
mod imports;
mod in_memory;
mod interface;
mod meter;
mod needs;
pub(crate) mod owner;
mod sections;
mod symbol_table;
mod symbolizer;
mod tail_calls;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use object::elf::{PF_X, PT_GNU_RELRO, PT_LOAD, ProgramHeader64};
use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectSection};
use snapshot::Owner;

pub(crate) use cache::{FileKey, Version, cached, map_version};
pub(crate) use cfi::{Rule, Step};
pub(crate) use debug_file::below;
pub(crate) use demangle::Demangler;
pub(crate) use dwarf::{DebugInfo, Entry, Position};
pub(crate) use in_memory::InMemory;
pub(crate) use meter::Bytes;
pub(crate) use owner::{is_interpreter, is_python_library, is_python_runtime, within_torch};
pub(crate) use symbolizer::Lines;

use cfi::UnwindTables;
use elf::Elf;
use meter::Meter;
use sections::Sections;
use symbol_table::{Function, FunctionTable};

/// Instructions that may be decoded at first, and for each byte of file. Functions may overlap.
const INSTRUCTIONS: (usize, usize) = (8 << 20, 4);

/// An address as a binary's own headers, symbols and debug information count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileAddress(pub u64);

/// A place in a binary.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub binary: &'static Binary,
    pub address: FileAddress,
}

/// Stands for a [`Location`] in a map. A binary lives as long as we do, so its address tells it.
pub(crate) type LocationKey = (usize, FileAddress);

impl Location {
    pub fn key(self) -> LocationKey {
        (std::ptr::from_ref(self.binary).addr(), self.address)
    }

    pub fn is_in(self, binary: &Binary) -> bool {
        std::ptr::eq(self.binary, binary)
    }

    pub fn unwind_step(self) -> Option<Arc<Step>> {
        self.binary.unwind_step(self.address)
    }
}

/// Where a binary came from.
pub(crate) struct Origin {
    /// The path by which the target knows it.
    pub path: PathBuf,
    /// The target's root directory, in which its debug files are looked for too.
    pub root: PathBuf,
    pub source: Source,
    pub is_executable: bool,
}

/// Where we got a binary's bytes.
pub(crate) enum Source {
    /// The path by which we opened it, which may name another file by now.
    File(PathBuf, Version),
    /// An [`InMemory`] with this fingerprint, as the file was out of reach.
    Memory(u32),
    /// The vDSO.
    Kernel,
}

pub(crate) struct Binary {
    pub origin: Origin,
    pub owner: Owner,
    elf: Elf,
    /// How many more instructions may be decoded in analyses whose results are kept.
    pub decoding: Meter,
    demangler: Demangler,
    sections: &'static Sections,
    debug_file: OnceLock<Option<debug_file::DebugFile>>,
    debug_info: OnceLock<Option<Mutex<DebugInfo>>>,
    functions: OnceLock<FunctionTable>,
    definitions: OnceLock<HashMap<&'static [u8], FileAddress>>,
    imports: OnceLock<HashMap<FileAddress, &'static str>>,
    needs: Mutex<HashMap<String, bool>>,
    interface: OnceLock<interface::Interface>,
    unwind_tables: OnceLock<UnwindTables>,
}

pub(crate) fn build_id_of(file: &'static [u8]) -> Option<&'static [u8]> {
    debug_file::build_id(&elf::parse(file)?)
}

impl Binary {
    pub fn parse(bytes: &'static [u8], origin: Origin) -> Option<Self> {
        let elf = elf::parse(bytes)?;
        Some(Self {
            owner: if origin.is_executable {
                Owner::User
            } else {
                owner_by_name(&origin.path)
            },
            origin,
            elf,
            decoding: Meter::new(INSTRUCTIONS.0 + INSTRUCTIONS.1 * bytes.len()),
            demangler: Demangler::new(),
            sections: Sections::new(),
            debug_file: OnceLock::new(),
            debug_info: OnceLock::new(),
            functions: OnceLock::new(),
            definitions: OnceLock::new(),
            imports: OnceLock::new(),
            needs: Mutex::default(),
            interface: OnceLock::new(),
            unwind_tables: OnceLock::new(),
        })
    }

    pub fn file_name(&self) -> &str {
        file_name(&self.origin.path)
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        debug_file::build_id(&self.elf)
    }

    fn segments(&self) -> impl Iterator<Item = &ProgramHeader64<LittleEndian>> {
        let headers = self.elf.elf_program_headers().iter();
        headers.filter(|header| header.p_type(LittleEndian) == PT_LOAD)
    }

    /// The address of the byte at `offset`, where a mapping of code starts.
    pub fn address_of_code_at(&self, offset: u64) -> Option<FileAddress> {
        self.segments().find_map(|segment| {
            let (start, size) = segment.file_range(LittleEndian);
            let is_code = segment.p_flags(LittleEndian).contains(PF_X);
            let address = segment.p_vaddr(LittleEndian);
            // A mapping starts at a page boundary, so it may start before its segment.
            (is_code && offset < start.saturating_add(size))
                .then(|| FileAddress(address.wrapping_add(offset).wrapping_sub(start)))
        })
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: FileAddress) -> Option<&'static [u8]> {
        self.segments().find_map(|segment| {
            let skipped = address.0.checked_sub(segment.p_vaddr(LittleEndian))?;
            let bytes = segment.data(LittleEndian, self.elf.data()).ok()?;
            bytes
                .get(skipped as usize..)
                .filter(|rest| !rest.is_empty())
        })
    }

    /// Whether the loader makes `address` read-only once it has relocated it.
    pub fn is_fixed_by_loader(&self, address: FileAddress) -> bool {
        self.elf.elf_program_headers().iter().any(|header| {
            header.p_type(LittleEndian) == PT_GNU_RELRO
                && address.0.wrapping_sub(header.p_vaddr(LittleEndian))
                    < header.p_memsz(LittleEndian)
        })
    }

    /// The table of pointers to the functions that the loader calls first.
    pub fn constructors(&self) -> Option<FileAddress> {
        let table = self.elf.section_by_name(".init_array")?;
        (table.size() > 0).then(|| FileAddress(table.address()))
    }

    fn debug_file(&self) -> Option<&debug_file::DebugFile> {
        let find = || debug_file::find(&self.elf, &self.origin);
        self.debug_file.get_or_init(find).as_ref()
    }

    /// The file that holds this binary's DWARF.
    fn dwarf_file(&self) -> Option<(&Path, &Elf)> {
        let (path, elf) = match (self.debug_file(), &self.origin.source) {
            (Some(separate), _) => (&separate.path, &separate.elf),
            (None, Source::File(path, _)) => (path, &self.elf),
            (None, _) => return None,
        };
        debug_file::has_dwarf(elf).then_some((path, elf))
    }

    fn debug_info(&self) -> Option<MutexGuard<'_, DebugInfo>> {
        let load = || DebugInfo::of(self).map(Mutex::new);
        let info = self.debug_info.get_or_init(load).as_ref()?;
        let info = info.lock().unwrap_or_else(PoisonError::into_inner);
        self.sections.begin_question();
        Some(info)
    }

    /// Whether some of the DWARF that was asked for could not be parsed, or passed a limit.
    pub fn has_damaged_debug_info(&self) -> bool {
        self.sections.is_damaged()
    }

    /// `None` for a binary without DWARF, and for the Python interpreter.
    pub fn program_debug_info(&self) -> Option<MutexGuard<'_, DebugInfo>> {
        (!owner::is_python_runtime(&self.origin.path)).then(|| self.debug_info())?
    }

    /// The function symbol that covers `address`.
    pub fn function_at(&self, address: FileAddress) -> Option<&Function> {
        let table = self.functions.get_or_init(|| {
            let separate = self.debug_file().map(|file| &file.elf);
            FunctionTable::new([&self.elf].into_iter().chain(separate))
        });
        table.find(address)
    }

    /// Where this binary defines a symbol.
    pub fn definition(&self, name: &str) -> Option<FileAddress> {
        let all = || symbol_table::definitions(&self.elf);
        let definitions = self.definitions.get_or_init(all);
        definitions.get(name.as_bytes()).copied()
    }

    /// Whose code this is: a static MPI library or C library lies within the executable.
    pub fn owner_at(&self, address: FileAddress) -> Owner {
        match self.owner {
            Owner::User => self.function_at(address).map_or(Owner::User, |function| {
                *function
                    .owner
                    .get_or_init(|| owner::of_symbol(function.name))
            }),
            owner => owner,
        }
    }
}

pub(crate) fn file_name(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

/// Whose the library at `path` seems to be, told without opening it.
pub(crate) fn owner_by_name(path: &Path) -> Owner {
    owner::of_library(file_name(path))
}
