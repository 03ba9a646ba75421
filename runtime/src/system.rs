//! The few system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::atomic::AtomicU32;

/// Sleeps unless `word` has changed from `expected`. It may return early.
pub fn futex_wait(word: &AtomicU32, expected: u32) {
    let forever = ptr::null::<libc::timespec>();
    // SAFETY: the kernel only reads the word, which outlives the call.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            expected,
            forever,
        )
    };
}

pub fn futex_wake(word: &AtomicU32, sleepers: c_int) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, sleepers) };
}

pub fn thread_id() -> u32 {
    // SAFETY: it takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The launcher does this for its children. A rank behind a wrapper script must ask for itself.
pub fn die_with_parent() {
    // SAFETY: this request takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length given leaves the buffer's last NUL in place.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Seconds on a clock that all processes of the host share.
pub fn seconds() -> f64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as f64 + now.tv_nsec as f64 * 1e-9
}

/// Flushes C's streams and exits. Exit handlers are skipped, as they might call MPI and block.
pub fn exit_now(status: c_int) -> ! {
    // SAFETY: a null stream means every stream.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(status)
    }
}
