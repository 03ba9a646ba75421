//! Keeps SIGPIPE ignored in the command if it was in our parent, as it is under systemd.
//!
//! Rust ignores that signal before `main`, and gives every child the default, which is to die.

#![expect(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigHandler, Signal, signal};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the C library calls what this section lists, and the function needs no part of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        WAS_IGNORED.store(
            matches!(ignore(), Ok(SigHandler::SigIgn)),
            Ordering::Relaxed,
        );
    }
    note
};

pub(super) fn pass_on(command: &mut Command) {
    if WAS_IGNORED.load(Ordering::Relaxed) {
        // SAFETY: between fork and exec it makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(ignore().map(drop)?)) };
    }
}

/// Gives what was set before.
fn ignore() -> nix::Result<SigHandler> {
    // SAFETY: no handler is installed, and the former one is never called.
    unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }
}
