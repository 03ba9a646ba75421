//! The Python frames of the running thread. They stand still while it is in MPI, so no lock is needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::ops::Range;

use ledger::python::layout::{self, Layout};
use ledger::python::{OBJECT_TYPE, Objects, Place, Position, Reader};
use ledger::{PATH_DEPTH, PathFrame, seal_of};

use crate::loader::Object;
use crate::pointer::{Pointer, Word};

pub struct Python {
    /// The interpreter's own code.
    pub span: Range<usize>,
    layout: &'static Layout,
    code_type: Word,
    is_initialized: extern "C" fn() -> c_int,
    own_thread: extern "C" fn() -> Word,
    fit: Fit,
}

/// A frame of the running thread.
#[derive(Clone, Copy)]
pub struct Running {
    position: Position,
    /// Tells its place from any other, even if new code has taken the address of freed code.
    pub identity: u64,
}

/// Whether the interpreter has the layout that its version should have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Untried,
    Shown,
    Wrong,
}

impl Python {
    pub fn find() -> Option<Self> {
        let object = Object::find(|it| it.address_of(c"PyGILState_GetThisThreadState").is_some())?;
        let find = |name| object.address_of(name);
        // SAFETY: Python's API gives the functions of these names these types. The version is a
        // static string.
        let (version, is_initialized, own_thread) = unsafe {
            let version =
                transmute::<usize, extern "C" fn() -> *const c_char>(find(c"Py_GetVersion")?);
            (
                CStr::from_ptr(version()).to_str().ok()?,
                transmute::<usize, extern "C" fn() -> c_int>(find(c"Py_IsInitialized")?),
                transmute::<usize, extern "C" fn() -> Word>(find(
                    c"PyGILState_GetThisThreadState",
                )?),
            )
        };
        let minor = version
            .strip_prefix("3.")?
            .split('.')
            .next()?
            .parse()
            .ok()?;
        Some(Self {
            span: object.span(),
            layout: layout::of_version(minor)?,
            code_type: crate::loader::own_copy(c"PyCode_Type").or_else(|| find(c"PyCode_Type"))?
                as Word,
            is_initialized,
            own_thread,
            fit: Fit::Untried,
        })
    }

    /// Adds the frames, innermost first, and tells whether they are all.
    ///
    /// Only for the main thread: an interpreter that exits frees the frames of any other.
    pub fn add_frames(&mut self, frames: &mut Vec<PathFrame<Running>>) -> bool {
        if self.fit == Fit::Wrong || (self.is_initialized)() == 0 {
            return false;
        }
        let (thread, before) = ((self.own_thread)(), frames.len());
        let is_whole = match self.fit {
            _ if thread == 0 => return false,
            Fit::Shown => self.walk(thread, frames, |at| Some(Pointer(at).word(0))),
            _ => self.walk(thread, frames, |at| {
                let mut word = [0; 8];
                Pointer(at)
                    .try_copy(&mut word)
                    .then(|| Word::from_ne_bytes(word))
            }),
        };
        match is_whole {
            None if self.fit == Fit::Untried => self.fit = Fit::Wrong,
            Some(_) if frames.len() > before => self.fit = Fit::Shown,
            _ => {}
        }
        frames.truncate(is_whole.map_or(before, |_| usize::MAX));
        is_whole == Some(true)
    }

    #[cold]
    pub fn place_of(&self, frame: Running) -> Option<Place> {
        let layout = self.layout;
        let fetch = &|at, buffer: &mut _| Pointer(at).try_copy(buffer);
        Reader { layout, fetch }.place(frame.position)
    }

    /// `None` if the frames make no sense.
    #[inline(always)]
    fn walk(
        &self,
        thread: Word,
        frames: &mut Vec<PathFrame<Running>>,
        word: impl Fn(Word) -> Option<Word>,
    ) -> Option<bool> {
        let layout = self.layout;
        let objects = Objects { layout, word };
        let mut frame = objects.top_frame(thread)?;
        for _ in 0..PATH_DEPTH {
            if frame == 0 {
                break;
            }
            if !objects.is_dummy(frame)? {
                let position = objects.position(frame)?;
                (objects.field(position.code, OBJECT_TYPE)? == self.code_type).then_some(())?;
                let (fields, field) = (&layout.code, |offset| objects.field(position.code, offset));
                let first_line = u64::from(field(fields.first_line)? as u32);
                let parts = [
                    first_line,
                    field(fields.file)?,
                    field(fields.name)?,
                    field(fields.line_table)?,
                ];
                let identity = seal_of(&[position.code, position.offset as u64, seal_of(&parts)]);
                frames.push(PathFrame::Python(Running { position, identity }));
            }
            frame = objects.previous(frame)?;
        }
        Some(frame == 0)
    }
}
