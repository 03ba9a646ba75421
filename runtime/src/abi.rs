//! Values and layouts that the standard ABI fixes. `include/mpi.h` gives them to C.

use std::ffi::c_int;

pub const ANY_SOURCE: c_int = -1;
pub const ANY_TAG: c_int = -2;
pub const PROC_NULL: c_int = -3;
pub const ROOT: c_int = -4;
pub const UNDEFINED: c_int = -32766;

pub const MAX_ERROR_STRING: usize = 512;
pub const MAX_LIBRARY_VERSION_STRING: usize = 8192;
pub const MAX_OBJECT_NAME: usize = 128;
pub const MAX_PROCESSOR_NAME: usize = 256;

/// Handles below this are the standard's, and those from here on are made as the program runs.
const FIRST_MADE_HANDLE: usize = 0x1000;

/// A made handle says what kind it is, so that one passed in another's place is refused.
const HANDLE_KINDS: usize = 8;

macro_rules! handles {
    ($($name:ident: $kind:literal, null $null:literal;)*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub usize);

        impl $name {
            pub const NULL: Self = Self($null);

            pub fn from_key(key: usize) -> Self {
                Self(FIRST_MADE_HANDLE + key * HANDLE_KINDS + $kind)
            }

            /// `None` for a predefined handle, and for one of another kind.
            pub fn key(self) -> Option<usize> {
                let offset = self.0.checked_sub(FIRST_MADE_HANDLE)?;
                (offset % HANDLE_KINDS == $kind).then_some(offset / HANDLE_KINDS)
            }
        }
    )*};
}

handles! {
    OpHandle: 0, null 0x20;
    CommHandle: 1, null 0x100;
    GroupHandle: 2, null 0x108;
    MessageHandle: 3, null 0x128;
    InfoHandle: 4, null 0x130;
    ErrhandlerHandle: 5, null 0x140;
    RequestHandle: 6, null 0x180;
    DatatypeHandle: 7, null 0x200;
}

impl CommHandle {
    pub const WORLD: Self = Self(0x101);
    pub const SELF: Self = Self(0x102);
}

/// `MPI_Status`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    /// In two halves, since the structure is aligned for `int` only.
    bytes: [u32; 2],
    pub cancelled: c_int,
    unused: [c_int; 2],
}

impl Status {
    pub const EMPTY: Self = Self::new(ANY_SOURCE, ANY_TAG, 0);
    pub const FROM_PROC_NULL: Self = Self::new(PROC_NULL, ANY_TAG, 0);

    pub const fn new(source: c_int, tag: c_int, bytes: usize) -> Self {
        Self {
            source,
            tag,
            error: 0,
            bytes: [bytes as u32, (bytes as u64 >> 32) as u32],
            cancelled: 0,
            unused: [0; 2],
        }
    }

    pub fn set_bytes(&mut self, bytes: usize) {
        self.bytes = Self::new(0, 0, bytes).bytes;
    }

    pub fn bytes(&self) -> usize {
        (u64::from(self.bytes[1]) << 32 | u64::from(self.bytes[0])) as usize
    }
}
