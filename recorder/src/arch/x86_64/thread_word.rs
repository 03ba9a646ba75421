//! A thread-local word that takes two instructions to read.
//!
//! In a shared library, Rust calls the loader to find its own. A preloaded library's thread-local
//! storage is at a fixed distance from the thread's, and needs no call.
#![allow(unsafe_code)]

use std::arch::{asm, global_asm};

global_asm!(
    ".pushsection .tbss.mpiwhy_thread_word, \"awT\", @nobits",
    ".globl mpiwhy_thread_word; .hidden mpiwhy_thread_word",
    ".balign 8",
    "mpiwhy_thread_word: .zero 8",
    ".popsection",
);

/// Null in a new thread.
#[inline(always)]
pub fn thread_word() -> *const () {
    let word;
    // SAFETY: it reads the running thread's copy of the variable.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + mpiwhy_thread_word@gottpoff]",
            "mov {0}, qword ptr fs:[{0}]",
            out(reg) word,
            options(nostack, preserves_flags, readonly),
        );
    }
    word
}

pub fn set_thread_word(word: *const ()) {
    // SAFETY: it writes the running thread's copy of the variable.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + mpiwhy_thread_word@gottpoff]",
            "mov qword ptr fs:[{0}], {1}",
            out(reg) _,
            in(reg) word,
            options(nostack, preserves_flags),
        );
    }
}
