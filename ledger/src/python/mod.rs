//! CPython's frames, which the recorder notes from inside a rank and collectors read from outside.

mod code;
pub mod layout;
mod lines;

pub use code::{Place, Reader};
use layout::{Entries, Layout, LineFormat, TopFrame};

/// `FRAME_OWNED_BY_CSTACK`, and in 3.14 `FRAME_OWNED_BY_INTERPRETER`. Real frames have less.
const DUMMY_OWNER: u8 = 3;

/// From 3.14, a frame's reference to its code has flags in these bits.
const REFERENCE_TAGS: u64 = 3;

/// `PyObject.ob_type`
pub const OBJECT_TYPE: u64 = 8;
/// `PyVarObject.ob_size`, and the length of a string.
pub const LENGTH: u64 = 16;
/// `PyTypeObject.tp_name`
pub const TYPE_NAME: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub code: u64,
    /// In bytes from the first instruction. Negative before the frame has started.
    pub offset: i64,
}

/// An interpreter's memory. `word` gives the aligned word at an address.
pub struct Objects<'a, F> {
    pub layout: &'a Layout,
    pub word: F,
}

impl<F: Fn(u64) -> Option<u64>> Objects<'_, F> {
    /// A field of any size, in the low bits.
    #[inline(always)]
    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        Some((self.word)(object.wrapping_add(offset & !7))? >> (offset % 8 * 8))
    }

    #[inline(always)]
    pub fn top_frame(&self, thread: u64) -> Option<u64> {
        match self.layout.top_frame {
            TopFrame::InThread(offset) => self.field(thread, offset),
            TopFrame::InCFrame(cframe, offset) => self.field(self.field(thread, cframe)?, offset),
        }
    }

    #[inline(always)]
    pub fn previous(&self, frame: u64) -> Option<u64> {
        self.field(frame, self.layout.frame.previous)
    }

    /// Whether the frame only marks a native call of the evaluation loop.
    #[inline(always)]
    pub fn is_dummy(&self, frame: u64) -> Option<bool> {
        Some(match self.layout.entries {
            Entries::Dummies { owner } => self.field(frame, owner)? as u8 >= DUMMY_OWNER,
            _ => false,
        })
    }

    #[inline(always)]
    pub fn position(&self, frame: u64) -> Option<Position> {
        let code = self.field(frame, self.layout.frame.code)? & !REFERENCE_TAGS;
        let instruction = self.field(frame, self.layout.frame.instruction)?;
        let offset = match self.layout.code.format {
            LineFormat::Steps => (instruction as i32).into(),
            LineFormat::Ranges => i64::from(instruction as i32) * 2,
            LineFormat::Locations(start) => {
                instruction.wrapping_sub(code).wrapping_sub(start) as i64
            }
        };
        Some(Position { code, offset })
    }
}
