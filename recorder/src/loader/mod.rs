//! Finding the functions that the recorder stands in front of.
#![allow(unsafe_code)]

mod objects;
mod symbols;

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use objects::{Object, count_of_loads};
pub use symbols::Definition;

/// An address in the MPI library.
static LIBRARY: AtomicUsize = AtomicUsize::new(0);

/// A function of the MPI library.
pub struct Real {
    pub symbol: &'static CStr,
    /// Zero until it is set or first needed.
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

    pub fn set(&self, address: usize) {
        self.address.store(address, Relaxed);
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
        find(self.symbol)
            .inspect(|&address| self.set(address))
            .unwrap_or(absent as *const () as usize)
    }
}

pub fn set_library(library: &Object) {
    LIBRARY.store(library.span().start, Relaxed);
}

/// A symbol of the MPI library.
pub fn find(symbol: &CStr) -> Option<usize> {
    Object::holding(LIBRARY.load(Relaxed))?.address_of(symbol)
}

/// A variable of the MPI library.
pub fn find_variable(symbol: &CStr) -> Option<usize> {
    own_copy(symbol).or_else(|| find(symbol))
}

/// The program may hold the one true copy of a library's variable.
pub fn own_copy(symbol: &CStr) -> Option<usize> {
    Object::find(Object::is_executable)?.address_of(symbol)
}
