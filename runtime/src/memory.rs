//! The program's memory, as its pointers name it.
//!
//! [`Pointer`] and [`Array`] cannot be made in Rust: they come only from a C caller, who by the
//! standard's rules vouches for them until the operation completes.
#![allow(unsafe_code)]

use std::any::type_name;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::{self, NonNull};
use std::slice;

use crate::error::{Class, Error, Result};

/// Where a result goes.
pub type Out<'a, T> = Option<&'a mut T>;

pub fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::null(type_name::<T>()))
}

/// Lets `exports!` see which arguments are null, and so name the one that [`required`] refused.
/// It calls `(&argument).null_type()`, which falls back on [`NeverNull`] for other types.
pub trait Nullable {
    fn null_type(&self) -> Option<&'static str>;
}

impl<T> Nullable for Option<T> {
    fn null_type(&self) -> Option<&'static str> {
        self.is_none().then(type_name::<T>)
    }
}

impl<T> Nullable for Array<T> {
    fn null_type(&self) -> Option<&'static str> {
        NonNull::new(self.0).null_type()
    }
}

pub trait NeverNull {
    fn null_type(&self) -> Option<&'static str> {
        None
    }
}

impl<T> NeverNull for &T {}

pub fn put<T>(out: Out<'_, T>, value: T) -> Result {
    required(out).map(|place| *place = value)
}

pub fn length(count: impl Into<i64>) -> Result<usize> {
    let count = count.into();
    usize::try_from(count).map_err(|_| Class::Count.because(format!("count {count} is negative")))
}

/// A buffer argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer(*mut u8);

impl Pointer {
    pub fn is_in_place(self) -> bool {
        self.0 as usize == 1
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn origin(self) -> Origin {
        Origin(self.0.expose_provenance())
    }

    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }
}

/// The address that a datatype's offsets count from. For `MPI_BOTTOM` it is zero.
#[derive(Clone, Copy)]
pub struct Origin(usize);

impl Origin {
    /// Bytes that the arguments of the call say are there.
    pub fn run(self, offset: isize, len: usize) -> Buffer {
        let start = ptr::with_exposed_provenance_mut(self.0.wrapping_add_signed(offset));
        Buffer { start, len }
    }
}

/// An array argument.
#[repr(transparent)]
pub struct Array<T>(*mut T);

impl<T> Array<T> {
    /// For telling the constants that stand in for an array.
    pub fn address(&self) -> usize {
        self.0.addr()
    }

    /// `None` if the array is null, as `MPI_STATUSES_IGNORE` is.
    pub fn optional(&mut self, len: usize) -> Option<&mut [T]> {
        // SAFETY: the caller of the MPI function gave an array of this length.
        NonNull::new(self.0).map(|start| unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) })
    }

    pub fn items_mut(&mut self, len: usize) -> Result<&mut [T]> {
        if len == 0 {
            return Ok(&mut []);
        }
        required(NonNull::new(self.0))?;
        Ok(self.optional(len).unwrap_or_default())
    }

    pub fn items(&self, len: usize) -> Result<&[T]> {
        if len == 0 {
            return Ok(&[]);
        }
        let start = required(NonNull::new(self.0))?;
        // SAFETY: the caller of the MPI function gave an array of this length.
        Ok(unsafe { slice::from_raw_parts(start.as_ptr(), len) })
    }
}

impl Array<c_char> {
    pub fn text(&self) -> Result<String> {
        let start = required(NonNull::new(self.0))?;
        // SAFETY: the caller of the MPI function gave a C string.
        let text = unsafe { CStr::from_ptr(start.as_ptr()) };
        Ok(text.to_string_lossy().into_owned())
    }

    /// Writes as much of `text` as fits in `room` bytes with its NUL, and its length.
    pub fn put_text(mut self, text: &str, room: usize, length: Out<'_, c_int>) -> Result {
        let text = &text[..text.floor_char_boundary(room - 1)];
        let places = self.items_mut(text.len() + 1)?;
        for (place, byte) in places.iter_mut().zip(text.bytes().chain([0])) {
            *place = byte as c_char;
        }
        put(length, text.len() as c_int)
    }
}

/// Bytes that an operation reads or writes: the program's, or a [`Scratch`] that outlives it.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
}

// SAFETY: MPI lets any thread complete an operation, and forbids the program to touch its buffer.
unsafe impl Send for Buffer {}

impl Buffer {
    pub const EMPTY: Self = Self {
        start: ptr::dangling_mut(),
        len: 0,
    };

    pub fn len(self) -> usize {
        self.len
    }

    pub fn pointer(self) -> Pointer {
        Pointer(self.start)
    }

    /// The bytes from `offset`, at most `len` of them.
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self {
            start: self.start.wrapping_add(offset),
            len: len.min(self.len - offset),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are valid, and nothing else writes them, until the operation completes.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and only buffers that the operation fills are written.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// Copies as much of `from` as fits. The two may overlap.
    pub fn copy_from(self, from: Self) {
        // SAFETY: both are valid for the shorter length.
        unsafe { ptr::copy(from.start, self.start, self.len.min(from.len)) };
    }

    /// Copies as much of `bytes` as fits.
    pub fn fill_from(mut self, bytes: &[u8]) {
        let len = self.len.min(bytes.len());
        self.bytes_mut()[..len].copy_from_slice(&bytes[..len]);
    }
}

/// The library's own memory for an operation. Its owner keeps it until the operation completes.
pub struct Scratch(Vec<u8>);

impl Scratch {
    pub fn new(len: usize) -> Self {
        Self(vec![0; len])
    }

    /// For a length that may be far more than the data that it holds. Untouched pages cost nothing.
    pub fn try_new(len: usize) -> Result<Self> {
        std::hint::black_box(&mut Vec::<u8>::new())
            .try_reserve_exact(len)
            .map_err(|_| Class::NoMemory.because(format!("cannot allocate {len} bytes")))?;
        Ok(Self::new(len))
    }

    pub fn buffer(&mut self) -> Buffer {
        Buffer {
            start: self.0.as_mut_ptr(),
            len: self.0.len(),
        }
    }
}
