//! The calling convention: where a call's arguments are, and where its caller's frame is.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::pointer::{Pointer, Word};

/// As many as `MPI_Rget_accumulate` has.
const MAX_ARGUMENTS: usize = 13;
const IN_REGISTERS: usize = 6;

/// DWARF's number for `rbp`.
pub const FRAME_POINTER: c_int = 6;

/// What a stub leaves on the stack, followed by what its caller put there.
#[repr(C)]
pub struct Frame {
    registers: [Word; IN_REGISTERS],
    frame_pointer: Word,
    return_address: Word,
    stack: [Word; MAX_ARGUMENTS - IN_REGISTERS],
}

#[derive(Clone, Copy)]
pub struct Arguments(*mut Frame);

impl Arguments {
    /// # Safety
    /// `frame` belongs to an MPI call that outlasts the result.
    pub unsafe fn new(frame: *mut Frame) -> Self {
        Self(frame)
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

    /// Where the return address is, and the caller's `rbp`.
    #[inline(always)]
    pub fn caller(self) -> (Pointer, Word) {
        // SAFETY: both fields are in the frame.
        unsafe {
            let place = &raw const (*self.0).return_address;
            (Pointer(place as Word), (*self.0).frame_pointer)
        }
    }

    #[inline(always)]
    pub fn pass_to(self, function: usize) -> c_int {
        invoke::<MAX_ARGUMENTS>(function, std::array::from_fn(|index| self.word(index)))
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

/// The words from a frame's return address to its caller's, or one of the two values below.
pub type Shape = u16;
/// The frame may vary in size, and `rbp` points just below the next return address.
const CHAINED: Shape = Shape::MAX;
pub const UNKNOWN: Shape = 0;

/// That of a frame, once the return address at `place` has led back to it.
pub fn stack_pointer_after(place: Pointer) -> Word {
    place.0 + 8
}

/// From a frame's stack pointer, its frame pointer and its caller's stack pointer.
pub fn shape_of(bottom: Word, base: Word, top: Word) -> Shape {
    if (bottom..=top - 16).contains(&base) && Pointer(base).word(1) == Pointer(top - 8).word(0) {
        return CHAINED;
    }
    let words = Shape::try_from(top.saturating_sub(bottom) / 8).ok();
    words.filter(|&words| words != CHAINED).unwrap_or(UNKNOWN)
}

/// Where the return address after the one at `place` is, and the frame pointer that goes with it.
#[inline(always)]
pub fn next_return(
    shape: Shape,
    place: Pointer,
    frame_pointer: Option<Word>,
) -> Option<(Pointer, Option<Word>)> {
    match (shape, frame_pointer) {
        (CHAINED, Some(base)) => Some((Pointer(base + 8), Some(Pointer(base).word(0)))),
        (CHAINED | UNKNOWN, _) => None,
        (words, _) => Some((Pointer(place.0 + 8 * Word::from(words)), None)),
    }
}
