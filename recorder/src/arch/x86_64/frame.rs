//! The calling convention: where a call's arguments are, and where its caller's frame is.
#![allow(unsafe_code)]

use std::ffi::c_int;

use super::unwind::Caller;
use crate::pointer::{Pointer, Word};

/// As many as `MPI_Rget_accumulate` has.
const MAX_ARGUMENTS: usize = 13;
const IN_REGISTERS: usize = 6;

/// What a stub leaves on the stack, followed by what its caller put there.
#[repr(C)]
struct Frame {
    registers: [Word; IN_REGISTERS],
    frame_pointer: Word,
    return_address: Word,
    stack: [Word; MAX_ARGUMENTS - IN_REGISTERS],
}

/// Only a stub makes one, of the frame of a call that outlasts it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arguments(*mut Frame);

impl Arguments {
    /// An address on the call's stack.
    #[inline(always)]
    pub fn address(self) -> Word {
        self.0 as Word
    }

    #[inline(always)]
    fn place(self, index: usize) -> *mut Word {
        let skipped = if index < IN_REGISTERS { 0 } else { 2 };
        self.0.cast::<Word>().wrapping_add(index + skipped)
    }

    /// The upper half of a 32-bit argument is garbage.
    #[inline(always)]
    pub fn word(self, index: usize) -> Word {
        // SAFETY: it is in the frame or, past the last argument, in the callers' frames.
        unsafe { self.place(index).read() }
    }

    #[inline(always)]
    pub fn int(self, index: usize) -> c_int {
        self.word(index) as c_int
    }

    #[inline(always)]
    pub fn pointer(self, index: usize) -> Pointer {
        Pointer(self.word(index))
    }

    #[inline(always)]
    pub fn replace(self, index: usize, word: Word) {
        // SAFETY: a function owns its arguments, on the stack too.
        unsafe { self.place(index).write(word) }
    }

    #[inline(always)]
    pub fn caller(self) -> Caller {
        // SAFETY: the fields are in the frame.
        unsafe {
            Caller {
                address: (*self.0).return_address,
                stack_pointer: &raw const (*self.0).stack as Word,
                frame_pointer_at: &raw const (*self.0).frame_pointer as Word,
            }
        }
    }

    #[inline(always)]
    pub fn pass_to(self, function: usize) -> c_int {
        self.pass_first(MAX_ARGUMENTS, function)
    }

    /// The same, for a function that has at most `count` arguments.
    #[inline(always)]
    pub fn pass_first(self, count: usize, function: usize) -> c_int {
        let word = |index| self.word(index);
        match count {
            ..=IN_REGISTERS => invoke::<IN_REGISTERS>(function, std::array::from_fn(word)),
            7 => invoke::<7>(function, std::array::from_fn(word)),
            _ => invoke::<MAX_ARGUMENTS>(function, std::array::from_fn(word)),
        }
    }
}

/// Calls the MPI function at `function`.
#[inline(always)]
pub fn invoke<const N: usize>(function: usize, words: [Word; N]) -> c_int {
    type W = Word;
    type Short = extern "C" fn(W, W, W, W, W, W) -> c_int;
    type Medium = extern "C" fn(W, W, W, W, W, W, W) -> c_int;
    type Long = extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] =
        std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    // SAFETY: MPI functions take words, and in this calling convention ignore any extra ones.
    unsafe {
        if N <= IN_REGISTERS {
            std::mem::transmute::<usize, Short>(function)(a, b, c, d, e, f)
        } else if N == IN_REGISTERS + 1 {
            std::mem::transmute::<usize, Medium>(function)(a, b, c, d, e, f, g)
        } else {
            std::mem::transmute::<usize, Long>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m)
        }
    }
}
