//! Under the launcher stdout is a pipe, for which C would hold back whole lines: they would not
//! show while the job hangs, and would be lost when it is ended.
#![allow(unsafe_code)]

use ledger::launch::MEMORY_VARIABLE;

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

/// It runs before `main`, so a program's own choice of buffering prevails.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = buffer_by_line;

extern "C" fn buffer_by_line() {
    if std::env::var_os(MEMORY_VARIABLE).is_some() {
        // SAFETY: the C library has set up the stream, and keeps its own buffer for it.
        unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
    }
}
