//! The memory that a job's ranks share: one anonymous file, which vanishes with its last user.
//!
//! It holds each rank's [`Standing`], a counter of contexts, and one [`Inbox`] for each rank.
//! All zeros is its initial state, so no rank waits for another to set it up.
#![allow(unsafe_code)]

mod inbox;
mod sync;

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::{io, ptr};

pub use inbox::{Inbox, MAX_PAYLOAD};
use ledger::launch::{MAX_RANKS, Standing};
pub use sync::Doorbell;

#[repr(C, align(4096))]
struct Header {
    standings: [AtomicU8; MAX_RANKS as usize],
    contexts_made: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Shared {
    header: &'static Header,
    inboxes: &'static [Inbox],
}

impl Shared {
    /// Maps the file that the launcher passed down, and closes it.
    pub fn join(descriptor: RawFd, ranks: u32) -> io::Result<Self> {
        // SAFETY: asking for the seals of any descriptor is harmless.
        let seals = unsafe { libc::fcntl(descriptor, libc::F_GET_SEALS) };
        if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 {
            let cause = format!("descriptor {descriptor} from mpiwhy mpiexec has been closed");
            return Err(io::Error::other(cause));
        }
        // SAFETY: the seal shows that this is the launcher's file, which nothing else here uses.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(Self::size(ranks) as u64)?;
        Self::map(file.as_raw_fd(), libc::MAP_SHARED, ranks)
    }

    /// The memory of a world of one.
    pub fn alone() -> io::Result<Self> {
        Self::map(-1, libc::MAP_SHARED | libc::MAP_ANONYMOUS, 1)
    }

    fn size(ranks: u32) -> usize {
        size_of::<Header>() + ranks as usize * size_of::<Inbox>()
    }

    fn map(descriptor: RawFd, flags: libc::c_int, ranks: u32) -> io::Result<Self> {
        let (size, access) = (Self::size(ranks), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a mapping at an address of the kernel's choice disturbs no other.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, access, flags, descriptor, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let header = start.cast::<Header>();
        // SAFETY: the mapping is page-aligned, large enough and never unmapped. Both types are
        // valid as zeros, and change only through atomics and cells.
        unsafe {
            Ok(Self {
                header: &*header,
                inboxes: std::slice::from_raw_parts(header.add(1).cast(), ranks as usize),
            })
        }
    }

    pub fn inbox(self, rank: u32) -> &'static Inbox {
        &self.inboxes[rank as usize]
    }

    /// Says whether this is the first standing that the rank has had.
    pub fn set_standing(self, rank: u32, standing: Standing) -> bool {
        self.header.standings[rank as usize].swap(standing as u8, SeqCst) == 0
    }

    /// A rank that exited without calling `MPI_Init`.
    pub fn absentee(self) -> Option<usize> {
        let mut standings = self.header.standings[..self.inboxes.len()].iter();
        standings.position(|standing| standing.load(SeqCst) == Standing::NeverJoined as u8)
    }

    /// A number, from 0, that no rank has been given before.
    pub fn unique_number(self) -> u64 {
        self.header.contexts_made.fetch_add(1, SeqCst)
    }
}
