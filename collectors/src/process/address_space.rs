//! Which binary is where in a process.

mod loading;

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use snapshot::{Owner, Tid};

use crate::binary::{self, Binary, FileAddress, FileKey};
use crate::memory::Address;
use crate::mpi::Symbols;

const VDSO: &str = "[vdso]";
const DELETED: &[u8] = b" (deleted)";

pub(crate) struct AddressSpace {
    thread: Tid,
    executable: PathBuf,
    /// The mappings of code, in address order.
    mappings: Vec<Mapping>,
    /// Those that may define an MPI library's symbols, the executable first.
    mpi_mappings: OnceLock<Vec<usize>>,
}

struct Mapping {
    range: Range<Address>,
    offset: u64,
    key: FileKey,
    path: PathBuf,
    is_deleted: bool,
    binary: OnceLock<Option<Location>>,
}

/// A place in a binary.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub binary: &'static Binary,
    pub address: FileAddress,
}

impl AddressSpace {
    pub fn read(thread: Tid) -> io::Result<Self> {
        let maps = super::task::read_proc(format!("/proc/{thread}/maps"))?;
        let executable = std::fs::read_link(format!("/proc/{thread}/exe"))?;
        Ok(Self {
            thread,
            executable: split_deleted(executable.as_os_str().as_bytes()).0,
            mappings: maps
                .split(|&byte| byte == b'\n')
                .filter_map(Mapping::parse)
                .collect(),
            mpi_mappings: OnceLock::new(),
        })
    }

    fn mapping_at(&self, address: Address) -> Option<&Mapping> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.range.end <= address);
        self.mappings
            .get(index)
            .filter(|mapping| mapping.range.contains(&address))
    }

    /// The file that the code at `address` came from, even if we cannot read it.
    pub fn path_at(&self, address: Address) -> Option<&Path> {
        self.mapping_at(address)
            .map(|mapping| mapping.path.as_path())
    }

    pub fn is_in_executable(&self, address: Address) -> bool {
        self.path_at(address) == Some(&self.executable)
    }

    pub fn locate(&self, address: Address) -> Option<Location> {
        let mapping = self.mapping_at(address)?;
        let start = self.start_of(mapping)?;
        let address = FileAddress(
            start
                .address
                .0
                .wrapping_add(address.0 - mapping.range.start.0),
        );
        Some(Location { address, ..start })
    }

    /// The first definition of a symbol in the files that are `chosen`. No other is opened.
    pub fn definition_among(
        &self,
        chosen: impl Fn(&Path) -> bool,
        name: &str,
    ) -> Option<(&'static Binary, Address)> {
        let mut mappings = self.mappings.iter().filter(|mapping| chosen(&mapping.path));
        mappings.find_map(|mapping| {
            let Location { binary, address } = self.start_of(mapping)?;
            Some((
                binary,
                mapping.range.start + binary.definition(name)?.0 - address.0,
            ))
        })
    }

    /// The binaries that are not the system's. This opens them all.
    pub fn binaries(&self) -> impl Iterator<Item = &'static Binary> {
        let is_wanted = |it: &&Mapping| binary::owner_by_name(&it.path) != Owner::System;
        let mappings = self.mappings.iter().filter(is_wanted);
        mappings.filter_map(|mapping| Some(self.start_of(mapping)?.binary))
    }

    /// Opens the binary on first use: most of a rank's libraries are on no stack.
    fn start_of(&self, mapping: &Mapping) -> Option<Location> {
        *mapping.binary.get_or_init(|| {
            let is_current = |known: &Binary| self.is_current(mapping, known);
            let binary = binary::cached(mapping.key, is_current, || self.load(mapping))?;
            let address = binary.address_of_code_at(mapping.offset)?;
            Some(Location { binary, address }).filter(|&it| !self.was_overwritten(mapping, it))
        })
    }
}

impl Symbols for AddressSpace {
    fn address_of(&self, name: &str) -> Option<Address> {
        let indices = self.mpi_mappings.get_or_init(|| {
            let indices = 0..self.mappings.len();
            let path = |index: &usize| &self.mappings[*index].path;
            let executable = indices
                .clone()
                .find(|index| *path(index) == self.executable);
            let libraries =
                indices.filter(|index| binary::owner_by_name(path(index)) == Owner::Mpi);
            executable.into_iter().chain(libraries).collect()
        });
        indices.iter().find_map(|&index| {
            let mapping = &self.mappings[index];
            let start = self.start_of(mapping)?;
            Some(mapping.range.start + start.binary.definition(name)?.0 - start.address.0)
        })
    }
}

impl Mapping {
    /// Reads a line of `maps` if it is code. `procfs` would allocate for each of the others too,
    /// and a rank has a mapping for every rank on its host.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let range = next()?;
        next()?.contains('x').then_some(())?;
        let (offset, device, inode) = (next()?, next()?, next()?);
        let (path, is_deleted) = split_deleted(fields.next()?.trim_ascii_start());
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        (path.is_absolute() || path == Path::new(VDSO)).then_some(Self {
            range: Address(hex(start)?)..Address(hex(end)?),
            offset: hex(offset)?,
            key: FileKey {
                device: (hex(major)? as i32, hex(minor)? as i32),
                inode: inode.parse().ok()?,
            },
            path,
            is_deleted,
            binary: OnceLock::new(),
        })
    }
}

fn split_deleted(path: &[u8]) -> (PathBuf, bool) {
    let bare = path.strip_suffix(DELETED);
    (
        OsStr::from_bytes(bare.unwrap_or(path)).into(),
        bare.is_some(),
    )
}
