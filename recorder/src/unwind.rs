//! Steps from a frame of the running thread to its caller.
//!
//! To read an unwind table costs microseconds. So it is done once for each return address.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use crate::arch::{Caller, Rule};
use crate::loader::Object;
use crate::pointer::Word;
use crate::state::Map;

#[derive(Default)]
pub struct Unwinder {
    rules: Map<Word, Rule>,
}

impl Unwinder {
    #[inline(always)]
    pub fn rule_for(&mut self, frame: Caller) -> Rule {
        match self.rules.get(&frame.address) {
            Some(&rule) => rule,
            None => self.learn(frame.address),
        }
    }

    #[cold]
    fn learn(&mut self, address: Word) -> Rule {
        let rule = look_up(address.wrapping_sub(1)).unwrap_or(Rule::Unknown);
        self.rules.insert(address, rule);
        rule
    }
}

/// The table is read on the program's stack, for which the usual storage can be too large.
struct Small;

impl UnwindContextStorage<usize> for Small {
    type Rules = [(Register, RegisterRule<usize>); 8];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

fn look_up(address: Word) -> Option<Rule> {
    let object = Object::holding(address as usize)?;
    let header = object.bytes_from(object.unwind_header()?)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.as_ptr() as Word);
    let header = EhFrameHdr::new(header, NativeEndian)
        .parse(&bases, 8)
        .ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let section = EhFrame::new(object.bytes_from(start as usize)?, NativeEndian);
    let (bases, mut context) = (
        bases.set_eh_frame(start),
        UnwindContext::<usize, Small>::new_in(),
    );
    let row = (header.table()?).unwind_info_for_address(
        &section,
        &bases,
        &mut context,
        address,
        EhFrame::cie_from_offset,
    );
    Rule::of(row.ok()?, &section)
}

/// The addresses of the running thread's stack. Empty if they are not known.
#[cold]
pub fn own_stack() -> Range<Word> {
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they are filled in, and are destroyed after.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    start as Word..start as Word + size as Word
}
