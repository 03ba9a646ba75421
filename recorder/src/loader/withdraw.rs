//! Taking back the exports that the MPI library has no function for.
//!
//! Programs such as mpi4py test whether `MPI_Bcast_c` exists, and use it if so. What exists is
//! known only once MPI is loaded, by when their references are already bound to the recorder.

use std::collections::HashSet;
use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::sync::Once;

use super::{Object, find, find_anywhere, is_own};
use crate::frame::Pointer;
use crate::table;

const RTLD_DL_SYMENT: c_int = 1;

pub fn withdraw_what_mpi_lacks() {
    static ONCE: Once = Once::new();
    // A serial stand-in for MPI has no profiling names, and a real one may yet be loaded.
    if !ONCE.is_completed() && find_anywhere(c"PMPI_Init").is_some() {
        ONCE.call_once(withdraw);
    }
}

fn withdraw() {
    let symbols = table::ALL.iter().flat_map(|function| function.symbols());
    let lacking: HashSet<&CStr> = symbols.filter(|symbol| find(symbol).is_none()).collect();
    for object in Object::all() {
        let Some(handle) = object.open() else {
            continue;
        };
        if is_own(object.span().start) {
            lacking
                .iter()
                .for_each(|symbol| undefine(&object, handle, symbol));
        }
        for (symbol, place) in object.weak_references() {
            if lacking.contains(symbol) && is_own(Pointer(place as u64).word(0) as usize) {
                // SAFETY: without the recorder the loader would have left zero there.
                unsafe { object.clear(place) };
            }
        }
        // SAFETY: it was opened above.
        unsafe { libc::dlclose(handle) };
    }
}

/// Hides an export from `dlsym` and from libraries that are loaded later.
fn undefine(recorder: &Object, handle: *mut c_void, symbol: &CStr) {
    let mut info = MaybeUninit::uninit();
    let mut entry = std::ptr::null_mut();
    // SAFETY: the handle is open, and the loader passes over a symbol whose value is zero.
    unsafe {
        let address = libc::dlsym(handle, symbol.as_ptr());
        let found = libc::dladdr1(address, info.as_mut_ptr(), &mut entry, RTLD_DL_SYMENT);
        if found != 0 && !entry.is_null() {
            recorder.clear(entry as usize + offset_of!(libc::Elf64_Sym, st_value));
        }
    }
}
