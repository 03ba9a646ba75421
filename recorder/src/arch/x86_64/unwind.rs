//! How a frame leads to its caller's.

use gimli::{
    CfaRule, EhFrame, Encoding, Format, Operation, Reader, RegisterRule, UnwindTableRow, X86_64,
};

use crate::pointer::Word;

/// A frame that is making a call.
#[derive(Clone, Copy)]
pub struct Caller {
    /// Where that call returns to.
    pub address: Word,
    pub stack_pointer: Word,
    /// Where its `rbp` is saved. That is read only if a rule needs it, since it may be any data.
    pub frame_pointer_at: Word,
}

#[derive(Clone, Copy)]
pub enum Rule {
    /// With the distance from the frame's top at which it has saved `rbp`, or zero.
    Step(Top, i32),
    Outermost,
    Unknown,
}

/// Where a frame ends, just above its return address.
#[derive(Clone, Copy)]
pub enum Top {
    FromStackPointer(i32),
    FromFramePointer(i32),
    /// A frame that realigns the stack keeps its top this far from `rbp`, which points to the old.
    Saved(i32),
}

const ENCODING: Encoding = Encoding {
    address_size: 8,
    format: Format::Dwarf32,
    version: 4,
};

impl Rule {
    pub fn of<R: Reader<Offset = usize>>(
        row: &UnwindTableRow<usize, impl gimli::UnwindContextStorage<usize>>,
        section: &EhFrame<R>,
    ) -> Option<Self> {
        if row.register(X86_64::RA) != Some(RegisterRule::Offset(-8)) {
            let is_lost = matches!(
                row.register(X86_64::RA),
                None | Some(RegisterRule::Undefined)
            );
            return is_lost.then_some(Self::Outermost);
        }
        let top = match *row.cfa() {
            CfaRule::RegisterAndOffset {
                register: X86_64::RSP,
                offset,
            } => Top::FromStackPointer(offset.try_into().ok()?),
            CfaRule::RegisterAndOffset {
                register: X86_64::RBP,
                offset,
            } => Top::FromFramePointer(offset.try_into().ok()?),
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => {
                let mut operations = expression.get(section).ok()?.operations(ENCODING);
                let mut next = || operations.next().ok().flatten();
                let (
                    Some(Operation::RegisterOffset {
                        register: X86_64::RBP,
                        offset,
                        ..
                    }),
                    Some(Operation::Deref { .. }),
                    None,
                ) = (next(), next(), next())
                else {
                    return None;
                };
                return Some(Self::Step(Top::Saved(offset.try_into().ok()?), 0));
            }
        };
        match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => Some(Self::Step(top, offset.try_into().ok()?)),
            None | Some(RegisterRule::SameValue) => Some(Self::Step(top, 0)),
            _ => None,
        }
    }

    /// It gives `read` only addresses between the frame and `limit`, or one that an earlier step has
    /// checked, since a library may have taken the place of the one that the rule was learned from.
    #[inline(always)]
    pub fn caller_of(
        self,
        frame: Caller,
        limit: Word,
        mut read: impl FnMut(Word) -> Word,
    ) -> Option<Caller> {
        let Self::Step(top, saved) = self else {
            return None;
        };
        let from = |base: Word, offset: i32| base.wrapping_add_signed(offset.into());
        let checked = |at: Word| {
            (frame.stack_pointer..=limit - 8)
                .contains(&at)
                .then_some(at)
        };
        let mut frame_pointer_at = frame.frame_pointer_at;
        let stack_pointer = match top {
            Top::FromStackPointer(offset) => from(frame.stack_pointer, offset),
            Top::FromFramePointer(offset) => from(read(frame_pointer_at), offset),
            Top::Saved(offset) => {
                frame_pointer_at = checked(read(frame_pointer_at))?;
                read(checked(from(frame_pointer_at, offset))?)
            }
        };
        if saved != 0 {
            frame_pointer_at = checked(from(stack_pointer, saved))?;
        }
        Some(Caller {
            address: read(checked(from(stack_pointer, -8))?),
            stack_pointer,
            frame_pointer_at,
        })
    }
}
