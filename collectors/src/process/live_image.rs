//! The image of a running process, from `/proc` and its memory.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use snapshot::{Pid, Tid};

use super::task;
use crate::arch::{Registers, Syscall};
use crate::binary::{self, FileKey, Source};
use crate::image::{Asleep, Image, Mapping, Thread, ThreadState, VDSO};
use crate::memory::{Address, MemoryCopy};

const DELETED: &[u8] = b" (deleted)";

/// Starts a copy of the memory that a live thread sees.
pub type OpenMemory = fn(Tid) -> Box<dyn MemoryCopy>;

pub(crate) struct LiveImage {
    pid: Pid,
    /// The thread to read through. One that has exited shows no memory, and the main one may have.
    thread: AtomicI32,
    open_memory: OpenMemory,
}

impl LiveImage {
    pub fn new(pid: Pid, open_memory: OpenMemory) -> Self {
        Self {
            pid,
            thread: pid.0.into(),
            open_memory,
        }
    }

    /// Names a thread that was just seen alive.
    pub fn read_through(&self, thread: Tid) {
        self.thread.store(thread.0, Relaxed);
    }

    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread.load(Relaxed)).into()
    }

    /// Our own path is better, as it outlives the process.
    fn by_name(&self, mapping: &Mapping) -> PathBuf {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let theirs = binary::below(&self.root(), &mapping.path);
        match identity(&theirs) {
            // Of a rank in a chroot, the kernel gives the path as we see it.
            None => mapping.path.clone(),
            found if found == identity(&mapping.path) => mapping.path.clone(),
            Some(_) => theirs,
        }
    }
}

impl Image for LiveImage {
    fn memory(&self) -> Box<dyn MemoryCopy> {
        (self.open_memory)(Tid(self.thread.load(Relaxed)))
    }

    fn mappings(&self) -> Option<Vec<Mapping>> {
        let others = std::iter::once(self.pid).flat_map(task::threads);
        let mut threads = std::iter::once(self.pid.main_thread()).chain(others);
        threads.find_map(|thread| {
            let maps = task::read_proc(format!("/proc/{thread}/maps")).ok()?;
            let link = std::fs::read_link(format!("/proc/{thread}/exe")).ok()?;
            self.read_through(thread);
            let (executable, _) = split_deleted(link.as_os_str().as_bytes());
            let lines = maps.split(|&byte| byte == b'\n');
            Some(
                lines
                    .filter_map(|it| parse_mapping(it, &executable))
                    .collect(),
            )
        })
    }

    fn open(&self, mapping: &Mapping) -> Option<(&'static [u8], Source)> {
        let Range { start, end } = mapping.range;
        let by_name = (!mapping.is_deleted).then(|| self.by_name(mapping));
        // Only root may open the second.
        let by_link = self.in_proc(&match mapping.is_executable {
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

    fn root(&self) -> PathBuf {
        self.in_proc("root")
    }

    fn own_numbers(&self, threads: &[Thread]) -> Vec<Option<Tid>> {
        let are_ours = (threads.first()).is_none_or(|it| task::shares_our_numbering(it.tid));
        let own_number = |thread: &Thread| match are_ours {
            true => Some(thread.tid),
            false => task::own_number(self.pid, thread.tid),
        };
        threads.iter().map(own_number).collect()
    }

    /// Unlike `asleep`, this is of the very moment of the hold, and is known too if the thread has
    /// not run since the last one. Only the tracer can ask.
    fn waiting_in(&self, thread: &Thread) -> Option<Asleep> {
        let ThreadState::Stopped(Registers { sp, pc, .. }) = thread.state else {
            return thread.asleep;
        };
        let (syscall, arguments) = Syscall::interrupted(thread.tid)?;
        Some(Asleep {
            syscall: Some(syscall),
            arguments,
            sp,
            pc,
        })
    }

    fn is_still_asleep(&self, thread: &Thread) -> bool {
        task::asleep(self.pid, thread.tid).is_ok_and(|now| now == thread.asleep)
    }

    fn blocked_signals(&self, thread: Tid) -> Option<u64> {
        Some(task::status(self.pid, thread)?.sigblk)
    }
}

/// Reads a line of `maps` if it is code. `procfs` would allocate for each of the others too,
/// and a rank has a mapping for every rank on its host.
fn parse_mapping(line: &[u8], executable: &Path) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let range = next()?;
    next()?.contains('x').then_some(())?;
    let (offset, device, inode) = (next()?, next()?, next()?);
    let (path, is_deleted) = split_deleted(fields.next()?.trim_ascii_start());
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    (path.is_absolute() || path == Path::new(VDSO)).then_some(Mapping {
        range: Address(hex(start)?)..Address(hex(end)?),
        offset: hex(offset)?,
        key: FileKey {
            device: (hex(major)? as i32, hex(minor)? as i32),
            inode: inode.parse().ok()?,
        },
        is_executable: path == executable,
        path,
        is_deleted,
    })
}

fn split_deleted(path: &[u8]) -> (PathBuf, bool) {
    let bare = path.strip_suffix(DELETED);
    let path = OsStr::from_bytes(bare.unwrap_or(path));
    (path.into(), bare.is_some())
}

/// On an overlay file system, `maps` and `stat` may give one file different numbers.
fn inode_as_mapped(bytes: &[u8]) -> Option<u64> {
    let maps = task::read_proc("/proc/self/maps").ok()?;
    let (maps, start) = (String::from_utf8_lossy(&maps), bytes.as_ptr() as usize);
    let start = format!("{start:08x}-");
    let line = maps.lines().find(|line| line.starts_with(&start))?;
    line.split(' ').nth(4)?.parse().ok()
}
