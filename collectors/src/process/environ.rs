//! Reads a process's environment. `/proc` shows only the place where it stood at the start; libc's
//! `environ` leads to what it is now.

use std::io;
use std::path::Path;
use std::sync::Arc;

use snapshot::Pid;

use super::{LiveImage, Pages, task};
use crate::image::AddressSpace;
use crate::memory::{Address, Memory, Symbols, Unreadable};
use crate::{binary, environment, name_patterns};

const SYMBOL: &str = "__environ";
const MOST_VARIABLES: u64 = 10_000;
/// Longer texts are cut.
const LONGEST_TEXT: u64 = 4096;

/// As it was at the start, unless the process has written a title over that. `folder` is its folder
/// in `/proc`, or a thread's.
pub(crate) fn read(
    pid: Pid,
    folder: &Path,
    may_read_memory: impl FnOnce() -> bool,
) -> io::Result<Vec<u8>> {
    let shown = task::read_whole(folder.join("environ"))?;
    let has_moved = environment::is_overwritten(&shown) && may_read_memory();
    let moved = has_moved.then(|| in_memory(pid));
    Ok(moved.flatten().unwrap_or(shown))
}

/// No other value is read, and a core may lack some.
pub(crate) fn current_value(space: &AddressSpace, name: &str) -> Option<String> {
    let memory: &dyn Memory = &*space.memory();
    let start = format!("{name}=");
    let length = start.len() as u64;
    let is_it = |&entry: &Address| {
        let found = memory.bytes(entry, length);
        found.is_ok_and(|it| it == start.as_bytes())
    };
    let entry = entries(space, memory)?.map_while(Result::ok).find(is_it)?;
    memory.c_string(entry + length, LONGEST_TEXT).ok()
}

/// All or nothing, since a part could name another job.
fn in_memory(pid: Pid) -> Option<Vec<u8>> {
    let space = AddressSpace::of(Arc::new(LiveImage::new(pid, Pages::open)))?;
    let memory: &dyn Memory = &*space.memory();
    let texts = entries(&space, memory)?.map(|it| Ok(memory.c_string(it?, LONGEST_TEXT)? + "\0"));
    let whole: Result<String, Unreadable> = texts.collect();
    whole.ok().map(String::into_bytes)
}

/// The address of each `NAME=VALUE`.
fn entries(
    space: &AddressSpace,
    memory: &dyn Memory,
) -> Option<impl Iterator<Item = Result<Address, Unreadable>>> {
    let is_libc = |path: &Path| name_patterns::matches("libc.so* libc-*", binary::file_name(path));
    let in_libc = || Some(space.definition_among(is_libc, SYMBOL)?.1);
    let variable = space.address_of(SYMBOL).or_else(in_libc)?;
    let array = memory.pointer(variable).ok()?;
    let slots = (0..MOST_VARIABLES).map(move |index| memory.pointer(array + 8 * index));
    Some(slots.take_while(|it| !it.is_ok_and(Address::is_null)))
}
