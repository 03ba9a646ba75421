//! Finding the functions that the recorder stands in front of.
#![allow(unsafe_code)]

mod objects;
mod withdraw;

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

pub use objects::Object;
pub use withdraw::withdraw_what_mpi_lacks;

/// The object that brought MPI in, where that is not in the global scope, as under Python.
static SCOPE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// A function of the MPI library, found when it is first needed.
pub struct Real {
    pub symbol: &'static CStr,
    address: AtomicUsize,
}

impl Real {
    pub const fn new(symbol: &'static str) -> Self {
        let Ok(symbol) = CStr::from_bytes_with_nul(symbol.as_bytes()) else {
            panic!("a symbol ends with a zero");
        };
        Self {
            symbol,
            address: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            0 => self.resolve(),
            address => address,
        }
    }

    #[cold]
    fn resolve(&self) -> usize {
        extern "C" fn absent() -> c_int {
            crate::abi::known().map_or(1, |abi| abi.unsupported)
        }
        let found = find_anywhere(self.symbol);
        found
            .inspect(|&address| self.address.store(address, Relaxed))
            .unwrap_or(absent as *const () as usize)
    }
}

/// A definition other than the recorder's.
fn look_up(handle: *mut c_void, symbol: &CStr) -> Option<usize> {
    // SAFETY: handles are the loader's own and stay open.
    let address = unsafe { libc::dlsym(handle, symbol.as_ptr()) } as usize;
    if address == 0 {
        // SAFETY: it has no precondition. The program must not find our error there.
        unsafe { libc::dlerror() };
    }
    (address != 0 && !is_own(address)).then_some(address)
}

fn in_scope(symbol: &CStr) -> Option<usize> {
    let scope = SCOPE.load(Relaxed);
    (!scope.is_null()).then(|| look_up(scope, symbol))?
}

/// The function that the program would have called without the recorder.
pub fn find(symbol: &CStr) -> Option<usize> {
    look_up(libc::RTLD_NEXT, symbol).or_else(|| in_scope(symbol))
}

/// The program may hold the one true copy of a library's variable.
pub fn find_variable(symbol: &CStr) -> Option<usize> {
    look_up(libc::RTLD_DEFAULT, symbol).or_else(|| in_scope(symbol))
}

/// As [`find`], and then in libraries that were opened privately.
pub fn find_anywhere(symbol: &CStr) -> Option<usize> {
    find(symbol).or_else(|| {
        Object::all().iter().find_map(|object| {
            let handle = object.open()?;
            let found = look_up(handle, symbol);
            if found.is_none() {
                // SAFETY: it was opened just now.
                unsafe { libc::dlclose(handle) };
            } else if SCOPE.load(Relaxed).is_null() {
                SCOPE.store(handle, Relaxed);
            }
            found
        })
    })
}

fn is_own(address: usize) -> bool {
    static OWN: std::sync::OnceLock<Option<Object>> = std::sync::OnceLock::new();
    let own = OWN.get_or_init(|| Object::holding(is_own as *const () as usize));
    own.as_ref()
        .is_some_and(|own| own.span().contains(&address))
}

pub fn same_object(one: usize, other: usize) -> bool {
    one == other || Object::holding(one).is_some_and(|object| object.span().contains(&other))
}

/// Whether the object that holds `address` imports or defines `symbol`.
pub fn mentions(address: usize, symbol: &CStr) -> bool {
    let symbol = symbol.to_bytes_with_nul();
    Object::holding(address)
        .is_some_and(|it| it.strings().windows(symbol.len()).any(|it| it == symbol))
}
