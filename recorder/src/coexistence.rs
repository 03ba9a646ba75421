//! What keeps the recorder's presence from changing a process, whether or not it uses MPI.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use libc::Dl_info;

use crate::loader::Object;
use crate::table;

/// Programs find their MPI library by asking where one of its functions lies. For a stub, the
/// answer is that of the function which it stands for.
///
/// # Safety
/// As the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn dladdr(address: *const c_void, info: *mut Dl_info) -> c_int {
    type Dladdr = unsafe extern "C" fn(*const c_void, *mut Dl_info) -> c_int;
    let (own, mut is_past_us, mut next) =
        (crate::state::thread_id as *const () as usize, false, None);
    Object::find(|object| {
        next = is_past_us.then(|| object.address_of(c"dladdr")).flatten();
        is_past_us |= object.span().contains(&own);
        next.is_some()
    });
    let function = table::ALL
        .iter()
        .find(|it| it.stub as usize == address as usize);
    let Some(next) = next else { return 0 };
    // SAFETY: it is the next definition of this very function, and gets the caller's arguments.
    let ask = |address| unsafe { std::mem::transmute::<usize, Dladdr>(next)(address, info) };
    let Some(function) = function else {
        return ask(address);
    };
    let found = ask(function.real.address() as _);
    // SAFETY: the caller's promise. No symbol of the library names that address any more.
    if let Some(info) = unsafe { info.as_mut() }.filter(|_| found != 0) {
        (info.dli_sname, info.dli_saddr) = (function.symbols()[0].as_ptr(), address.cast_mut());
    }
    found
}

/// AddressSanitizer refuses to start behind a preloaded library. `run` tells it not to, but many
/// tests set `ASAN_OPTIONS` afresh.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
