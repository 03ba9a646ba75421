//! Whether the thread is in a signal's handler. The kernel blocks a signal while that runs.
#![allow(unsafe_code)]

use std::ffi::c_int;

#[cold]
pub fn is_handling_sigterm() -> bool {
    is_handling_one_of([libc::SIGTERM])
}

#[cold]
pub fn is_handling_any() -> bool {
    is_handling_one_of(1..=libc::SIGRTMAX())
}

fn is_handling_one_of(signals: impl IntoIterator<Item = c_int>) -> bool {
    // SAFETY: all zeros is valid for both structures, which the calls only fill.
    unsafe {
        let (mut blocked, mut action): (libc::sigset_t, libc::sigaction) = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        signals.into_iter().any(|signal| {
            libc::sigismember(&blocked, signal) == 1
                && libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
        })
    }
}
