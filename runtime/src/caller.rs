//! Finds where an exported function returns to, without unwinding.
//!
//! The function declares one parameter more than C passes. It is too large for registers, so the
//! ABI gives it the place after the arguments on the stack, which follow the return address.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use ledger::Site;

const ARGUMENTS_IN_REGISTERS: usize = 6;

/// Its bytes are the caller's, and are never touched.
#[repr(C)]
pub struct PastArguments(MaybeUninit<[usize; 3]>);

impl PastArguments {
    /// For the last parameter of a function, after so many integers and pointers.
    #[inline(always)]
    pub fn site(&self, arguments: usize) -> Option<Site> {
        let words = 1 + arguments.saturating_sub(ARGUMENTS_IN_REGISTERS);
        let place = std::ptr::from_ref(self).addr() - words * size_of::<usize>();
        let address: u64;
        // SAFETY: it reads a word of this thread's stack, between two parts that are in use.
        unsafe {
            std::arch::asm!("mov {}, [{}]", lateout(reg) address, in(reg) place,
                options(nostack, readonly, preserves_flags));
        }
        Site::new(address)
    }
}
