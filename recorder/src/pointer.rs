//! The words that a call passes, and the program's memory that they point to.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicU64;

pub type Word = u64;

/// The address of something for MPI to fill in.
#[inline(always)]
pub fn out<T: ?Sized>(place: &mut T) -> Word {
    std::ptr::from_mut(place).cast::<u8>() as Word
}

/// Memory that MPI itself reads or writes in this call. Null reads as zero, so that MPI gets to
/// report it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pointer(pub Word);

impl Pointer {
    #[inline(always)]
    fn read<T: Default>(self, index: usize) -> T {
        if self.0 == 0 {
            return T::default();
        }
        // SAFETY: the standard requires the program to pass that much memory.
        unsafe { (self.0 as *const T).add(index).read_unaligned() }
    }

    #[inline(always)]
    pub fn int(self, index: usize) -> c_int {
        self.read(index)
    }

    #[inline(always)]
    pub fn word(self, index: usize) -> Word {
        self.read(index)
    }

    /// Copies so many bytes, if `room` has that many, and gives the copy.
    #[inline(always)]
    pub fn copy_to(self, room: &[AtomicU64], bytes: usize) -> Self {
        let copy = room.as_ptr().cast::<u8>().cast_mut();
        if self.0 == 0 || bytes > size_of_val(room) {
            return Self(0);
        }
        // SAFETY: as in `read`. The room's words may be written through a shared reference, and only
        // the running thread uses them.
        unsafe {
            let from = self.0 as *const u8;
            match bytes {
                // One handle is not worth a call of `memcpy`.
                4 => copy.copy_from_nonoverlapping(from, 4),
                8 => copy.copy_from_nonoverlapping(from, 8),
                _ => copy.copy_from_nonoverlapping(from, bytes),
            }
        }
        Self(copy as Word)
    }

    /// For memory that may be a GPU's, or gone. False if it cannot be read.
    pub fn try_copy(self, bytes: &mut [u8]) -> bool {
        let span = |start| libc::iovec {
            iov_base: start as *mut _,
            iov_len: bytes.len(),
        };
        let (from, length) = (span(self.0), bytes.len());
        let to = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            ..from
        };
        // SAFETY: the kernel checks the source, and writes only `bytes`.
        unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == length as isize }
    }

    /// Only after MPI has accepted it as a string.
    pub fn text(self) -> String {
        if self.0 == 0 {
            return String::new();
        }
        // SAFETY: so it is terminated.
        let text = unsafe { CStr::from_ptr(self.0 as *const _) };
        text.to_string_lossy().into_owned()
    }
}
