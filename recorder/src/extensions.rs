//! Stubs for a vendor's `MPIX_` functions, whose names and arguments we can't know beforehand.
//!
//! Such a function may send, receive or end a wait. Its stub says that the ledger proves nothing
//! from here on, and jumps to it with every argument in place.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::arch::{self, SPARE_STUB_BYTES};
use crate::{state, turn};

/// MPICH 5 needs about 90.
const STUBS: usize = 512;

/// How the names of those that touch no message go on. Libraries call several of them themselves.
const LOCAL: [&str; 8] = [
    "Query_",
    "GPU_query_",
    "Type_",
    "Info_",
    "Op_",
    "Delete_error_",
    "Grequest_",
    "Comm_is_revoked",
];

struct Target {
    name: AtomicPtr<c_char>,
    address: AtomicUsize,
}

static TARGETS: [Target; STUBS] = [const {
    Target {
        name: AtomicPtr::new(std::ptr::null_mut()),
        address: AtomicUsize::new(0),
    }
}; STUBS];

/// Without the `P` of a profiling name.
fn plain_name(symbol: &CStr) -> &str {
    let name = symbol.to_str().unwrap_or_default();
    name.strip_prefix('P').unwrap_or(name)
}

pub fn may_communicate(symbol: &CStr) -> bool {
    plain_name(symbol)
        .strip_prefix("MPIX_")
        .is_some_and(|rest| {
            // Variables, and functions for Fortran, are all in capitals.
            let is_function = rest.contains(|letter: char| letter.is_ascii_lowercase());
            is_function && !LOCAL.iter().any(|local| rest.starts_with(local))
        })
}

/// A stub that leads nowhere yet.
pub struct Spare(usize);

pub fn spares() -> impl Iterator<Item = Spare> {
    (0..STUBS).map(Spare)
}

impl Spare {
    /// Leads it to the function at `real`, and gives its own address.
    pub fn assign(self, name: &'static CStr, real: usize) -> usize {
        let target = &TARGETS[self.0];
        target.name.store(name.as_ptr().cast_mut(), Relaxed);
        target.address.store(real, Relaxed);
        stubs as *const () as usize + self.0 * SPARE_STUB_BYTES
    }
}

/// Gives the function of the stub that holds the address `within`.
extern "C" fn enter(within: usize) -> usize {
    let target = &TARGETS[(within - stubs as *const () as usize) / SPARE_STUB_BYTES];
    // SAFETY: the stub was assigned a name, which lasts as long as the library that is being called.
    let name = unsafe { CStr::from_ptr(target.name.load(Relaxed)) };
    // MPICH's thread communicators let threads call MPI at once, whatever the thread level.
    turn::expect_concurrent_calls();
    state::note_unmodelled(plain_name(name));
    target.address.load(Relaxed)
}

#[unsafe(naked)]
extern "C" fn stubs() {
    arch::spare_stubs!(STUBS, enter)
}
