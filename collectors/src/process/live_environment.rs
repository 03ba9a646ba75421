//! A process's environment as it is now. `/proc` shows only the place where it stood at the start.

use std::path::Path;
use std::sync::Arc;

use snapshot::Pid;

use super::{LiveImage, Pages};
use crate::image::AddressSpace;
use crate::memory::{Memory, Symbols};

const SYMBOL: &str = "__environ";
const MOST_VARIABLES: u64 = 10_000;
/// Longer entries are cut.
const LONGEST_ENTRY: u64 = 4096;

pub(crate) fn of(pid: Pid) -> Option<Vec<u8>> {
    in_space(&AddressSpace::of(Arc::new(LiveImage::new(
        pid,
        Pages::open,
    )))?)
}

/// With a NUL after each entry, as in `/proc`.
pub(crate) fn in_space(space: &AddressSpace) -> Option<Vec<u8>> {
    let is_libc = |path: &Path| {
        crate::name_patterns::matches("libc.so* libc-*", crate::binary::file_name(path))
    };
    let in_libc = || Some(space.definition_among(is_libc, SYMBOL)?.1);
    let variable = space.address_of(SYMBOL).or_else(in_libc)?;
    let memory: &dyn Memory = &*space.memory();
    let array = memory.pointer(variable).ok()?;
    let mut environment = Vec::new();
    for index in 0..MOST_VARIABLES {
        let entry = memory.pointer(array + 8 * index).ok()?;
        if entry.is_null() {
            break;
        }
        environment.extend(memory.c_string(entry, LONGEST_ENTRY).ok()?.bytes());
        environment.push(0);
    }
    Some(environment)
}
