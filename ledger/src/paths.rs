//! The call paths that lead to sites, as a tree in which each frame names its caller.
//!
//! A frame is written before any record names it, and never changes. So it needs no seal, and a
//! reader can follow it while the rank runs.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::python::Position;

/// An address of code takes this many bits, which leaves the rest of a word for a [`PathId`].
pub(crate) const ADDRESS_BITS: u32 = 47;
const CAPACITY: usize = 1 << (64 - ADDRESS_BITS);

/// The most native frames that a path holds, and the most of Python's.
pub const PATH_DEPTH: usize = 96;

/// A frame, together with all its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathId(pub(crate) u32);

impl PathId {
    /// The caller of a frame whose callers are not known.
    pub const LOST: Self = Self(0);
    /// The caller of the outermost frame.
    pub const START: Self = Self(1);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathFrame {
    /// A return address.
    Native(u64),
    /// With the [fingerprint](crate::python::Objects::fingerprint) of its code.
    Python(Position, u32),
}

/// The frames that led to a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The site's own comes first.
    pub frames: Vec<PathFrame>,
    pub is_whole: bool,
}

#[repr(C)]
pub(crate) struct Paths {
    used: AtomicU64,
    frames: [[AtomicU64; 2]; CAPACITY],
}

const PYTHON: u64 = 1 << 63;

impl PathFrame {
    #[inline(always)]
    pub fn encode(self) -> [u64; 2] {
        match self {
            Self::Native(address) => [address, 0],
            Self::Python(Position { code, offset }, fingerprint) => [
                code,
                PYTHON | (offset.max(0) as u64) << 32 | u64::from(fingerprint),
            ],
        }
    }

    fn decode(code: u64, details: u64) -> Self {
        let offset = ((details & !PYTHON) >> 32) as i64;
        match details {
            0 => Self::Native(code),
            _ => Self::Python(Position { code, offset }, details as u32),
        }
    }
}

impl Paths {
    pub const fn new() -> Self {
        Self {
            used: AtomicU64::new(0),
            frames: [const { [const { AtomicU64::new(0) }; 2] }; CAPACITY],
        }
    }

    fn next(&self) -> usize {
        self.used.load(Relaxed).max(2) as usize
    }

    pub fn used_bytes(&self) -> usize {
        Self::offset_of(self.next())
    }

    fn offset_of(index: usize) -> usize {
        offset_of!(Self, frames) + index * size_of::<[u64; 2]>()
    }

    pub fn add(&self, caller: PathId, frame: PathFrame) -> Option<PathId> {
        let ([address, details], index) = (frame.encode(), self.next());
        let slot = self
            .frames
            .get(index)
            .filter(|_| address >> ADDRESS_BITS == 0)?;
        slot[0].store(u64::from(caller.0) << ADDRESS_BITS | address, Relaxed);
        slot[1].store(details, Relaxed);
        self.used.store(index as u64 + 1, Release);
        Some(PathId(index as u32))
    }

    /// Follows the callers of the return address `site`. `words` reads a frame at its offset.
    pub fn read(site: u64, mut caller: PathId, words: impl Fn(usize) -> Option<[u64; 2]>) -> Path {
        let mut frames = vec![PathFrame::Native(site)];
        while caller.0 > PathId::START.0
            && frames.len() <= 2 * PATH_DEPTH
            && let Some([first, details]) = words(Self::offset_of(caller.0 as usize))
        {
            frames.push(PathFrame::decode(first % (1 << ADDRESS_BITS), details));
            caller = PathId((first >> ADDRESS_BITS) as u32);
        }
        Path {
            frames,
            is_whole: caller == PathId::START,
        }
    }
}
