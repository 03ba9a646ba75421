//! The exported functions, and the way from one of them to its model or straight to MPI.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::frame::{Arguments, Frame};
use crate::loader::{self, Real};
use crate::model::{self, Model};
use crate::{abi, call, state};

/// One MPI function, exported under its `MPI_` and its `PMPI_` name.
#[repr(C)]
pub struct Function {
    /// For each of the two names, zero or where to jump without leaving a frame.
    shortcuts: [AtomicUsize; 2],
    pub real: Real,
    /// The standard's name, without `_c`.
    pub name: &'static str,
    /// Its counts have 64 bits.
    pub large: bool,
    pub model: Model,
}

/// The shortcut of a name whose calls are recorded.
pub const RECORDED: usize = 1;

impl Function {
    pub const fn new(symbol: &'static str, model: Model) -> Self {
        let large = matches!(symbol.as_bytes(), [.., b'_', b'c', 0]);
        let end = symbol.len() - if large { "_c\0".len() } else { 1 };
        Self {
            shortcuts: [const { AtomicUsize::new(0) }; 2],
            real: Real::new(symbol),
            name: symbol.split_at(end).0.split_at(1).1,
            large,
            model,
        }
    }

    pub fn symbols(&self) -> [&'static CStr; 2] {
        [&self.real.symbol[1..], self.real.symbol]
    }

    /// Decides, on the first call by a name, where such calls go.
    #[cold]
    fn route(&self, name: usize) -> usize {
        let symbol = self.symbols()[name];
        let Some(next) = loader::find_anywhere(symbol) else {
            return self.real.address();
        };
        loader::withdraw_what_mpi_lacks();
        let shortcut = if abi::get().is_none() {
            next
        } else if loader::same_object(next, self.real.address()) {
            RECORDED
        } else {
            // A profiling tool. What it asks of MPI comes back here under the `PMPI_` name.
            if !loader::mentions(next, self.real.symbol) {
                state::note_unmodelled(self.name);
            }
            next
        };
        self.shortcuts[name].store(shortcut, Relaxed);
        shortcut
    }
}

/// # Safety
/// `frame` is that of a call to `function`, whose arguments are as the standard requires.
pub unsafe extern "C" fn enter(
    frame: *mut Frame,
    function: &'static Function,
    name: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let arguments = unsafe { Arguments::new(frame) };
    if function.shortcuts[name].load(Relaxed) != RECORDED {
        let shortcut = function.route(name);
        if shortcut != RECORDED {
            return arguments.pass_to(shortcut);
        }
    }
    match (state::running(), function.model) {
        (Some(state), _) => call::record(state, function, arguments),
        (None, Model::Init | Model::SessionInit) => model::initialize(function, arguments),
        (None, _) => arguments.pass_to(function.real.address()),
    }
}

/// Exports one name. Every argument of every function is an integer or a pointer, so saving the
/// six registers beside the caller's stack makes a [`Frame`] for any signature in any ABI.
macro_rules! export {
    ($symbol:expr, $name:literal) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn stub() {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    "mov r11, [rip + {function} + 8 * {name}]",
                    "cmp r11, {recorded}",
                    "ja 2f",
                    "sub rsp, 56",
                    ".cfi_adjust_cfa_offset 56",
                    "mov [rsp], rdi",
                    "mov [rsp + 8], rsi",
                    "mov [rsp + 16], rdx",
                    "mov [rsp + 24], rcx",
                    "mov [rsp + 32], r8",
                    "mov [rsp + 40], r9",
                    "mov [rsp + 48], rbp",
                    "mov rdi, rsp",
                    "lea rsi, [rip + {function}]",
                    "mov edx, {name}",
                    "call {enter}",
                    "add rsp, 56",
                    ".cfi_adjust_cfa_offset -56",
                    "ret",
                    "2: jmp r11",
                    ".cfi_endproc",
                    function = sym FUNCTION,
                    name = const $name,
                    recorded = const $crate::entry::RECORDED,
                    enter = sym $crate::entry::enter,
                )
            }
        };
    };
}

/// Makes a module with a `FUNCTION` for each name, and `ALL`.
macro_rules! functions {
    ($($($name:ident)+ => $model:expr;)*) => {
        $($(
            #[allow(non_snake_case, unsafe_code)]
            pub mod $name {
                use super::prelude::*;

                pub static FUNCTION: Function =
                    Function::new(concat!("PMPI_", stringify!($name), "\0"), $model);
                $crate::entry::export!(concat!("MPI_", stringify!($name)), 0);
                $crate::entry::export!(concat!("PMPI_", stringify!($name)), 1);
            }
        )+)*

        pub static ALL: &[&$crate::entry::Function] = &[$($(&$name::FUNCTION,)+)*];
    };
}

pub(crate) use {export, functions};
