//! The stubs that stand for MPI's functions, and the way from one to its model or straight to MPI.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ledger::Trait;

use crate::arch::Arguments;
use crate::call::{Arrival, SUCCESS};
use crate::loader::Real;
use crate::local::Local;
use crate::model::{self, Form, Model, Quorum};
use crate::state::{self, State};
use crate::turn::{self, Turn};
use crate::{signals, startup};

type Handler = extern "C" fn(Arguments, &'static Function) -> c_int;

/// One MPI function. Its stub stands for both its `MPI_` and its `PMPI_` name.
#[repr(C)]
pub struct Function {
    /// Zero, or where the stub jumps without leaving a frame.
    shortcut: AtomicUsize,
    /// What the stub calls otherwise.
    handler: Handler,
    pub real: Real,
    pub stub: extern "C" fn(),
    /// The standard's name, without `_c`.
    pub name: &'static str,
    /// Alike in every process.
    pub name_hash: u64,
    /// Its counts have 64 bits.
    pub large: bool,
    pub model: Model,
}

impl Function {
    pub const fn new(symbol: &'static str, stub: extern "C" fn(), model: Model) -> Self {
        let large = matches!(symbol.as_bytes(), [.., b'_', b'c', 0]);
        let end = symbol.len() - if large { "_c\0".len() } else { 1 };
        let name = symbol.split_at(end).0.split_at(1).1;
        Self {
            shortcut: AtomicUsize::new(0),
            handler: handler_for(model),
            real: Real::new(symbol),
            stub,
            name,
            name_hash: hash_of(name.as_bytes()),
            large,
            model,
        }
    }

    pub fn symbols(&self) -> [&'static CStr; 2] {
        [&self.real.symbol[1..], self.real.symbol]
    }

    /// Records calls, and passes them to the function at `real`.
    pub fn stand_before(&self, real: usize) {
        self.real.set(real);
        self.shortcut.store(0, Relaxed);
    }

    /// Only passes calls on.
    pub fn stand_aside(&self) {
        self.shortcut.store(self.real.address(), Relaxed);
    }
}

const fn hash_of(bytes: &[u8]) -> u64 {
    match bytes {
        [earlier @ .., last] => state::mix(hash_of(earlier), *last as u64),
        [] => 0,
    }
}

/// Every call takes the same way, through [`enter`]. The compiler makes a copy of that for each of the
/// most frequent models, in which nothing is left of the others.
const fn handler_for(model: Model) -> Handler {
    use Form::*;
    use Model::*;
    // Each item is both a pattern and an expression.
    macro_rules! copies {
        ($([$($model:tt)+])+) => {
            match model {
                $(#[allow(unused_variables)]
                $($model)+ => {
                    extern "C" fn copy(arguments: Arguments, function: &'static Function) -> c_int {
                        let $($model)+ = function.model else {
                            // SAFETY: it is the handler only of functions with this model.
                            unsafe { std::hint::unreachable_unchecked() }
                        };
                        enter(arguments, function, $($model)+)
                    }
                    copy
                })+
                _ => any,
            }
        };
    }
    extern "C" fn any(arguments: Arguments, function: &'static Function) -> c_int {
        enter(arguments, function, function.model)
    }
    copies! {
        [Send(Blocking, mode)] [Send(Immediate, mode)] [Receive(Blocking)] [Receive(Immediate)]
        [Sendrecv] [Start] [Startall] [Probe { blocks: false, takes }] [Collective(Blocking, shape)]
        [Wait(Quorum::One)] [Wait(Quorum::All)] [Wait(Quorum::Any)]
        [Test(Quorum::One)] [Test(Quorum::Any)]
    }
}

#[inline(always)]
fn enter(arguments: Arguments, function: &'static Function, model: Model) -> c_int {
    let Some(state) = state::running() else {
        return enter_early(arguments, function);
    };
    // That is not the rank's own doing, and its record is to show where the signal found it.
    if matches!(model, Model::Abort) && signals::is_handling_sigterm() {
        state::LEDGER.note_trait(Trait::Terminated);
        return arguments.pass_to(function.real.address());
    }
    Local::with(
        #[inline(always)]
        |local| {
            let Some(local) = local else {
                return enter_first(arguments, function);
            };
            if let Some(outer) = local.inside.get() {
                return enter_within(outer, local, state, arguments, function);
            }
            local.inside.set(Some(function));
            let code = model.run(Arrival {
                state,
                function,
                arguments,
                local,
            });
            local.inside.set(None);
            checked(code, local, function)
        },
    )
}

/// What seemed to be MPI's own call may have been the tail call of an error handler.
#[inline(always)]
fn checked(code: c_int, local: &Local, function: &'static Function) -> c_int {
    if code != SUCCESS && local.has_passed_on.get() {
        state::note_unmodelled(function.name);
    }
    code
}

/// MPI has not been initialized, or has been finalized.
#[cold]
fn enter_early(arguments: Arguments, function: &'static Function) -> c_int {
    match function.model {
        Model::Init => startup::initialize(function, arguments),
        Model::SessionInit => model::initialize(function, arguments),
        _ => arguments.pass_to(function.real.address()),
    }
}

#[cold]
fn enter_first(arguments: Arguments, function: &'static Function) -> c_int {
    turn::admit_thread(state::thread_id());
    Local::start(|| (function.handler)(arguments, function))
}

/// MPI's calls to itself are part of the outer call. Those of the program's callbacks are not.
#[cold]
fn enter_within(
    outer: &'static Function,
    local: &Local,
    state: &'static State,
    arguments: Arguments,
    function: &'static Function,
) -> c_int {
    // Signal handlers call it, and the outer call may be halfway through a change of our state.
    if matches!(function.model, Model::Abort) {
        return arguments.pass_to(function.real.address());
    }
    // So it may be for any other call from a handler, unless the signal found the thread in MPI.
    let is_halfway = || turn::is_held() || (!local.log.is_in_call() && signals::is_handling_any());
    // Whoever frees a datatype, MPI may give its handle to another.
    if matches!(function.model, Model::FreeDatatype) && !is_halfway() {
        let datatype = state.abi.handle_in(arguments.pointer(0), 0);
        Turn::take(|_| state.forget_datatype(datatype));
    }
    if !outer.model.runs_callbacks() {
        let is_io = outer.name.starts_with("MPI_File_");
        // A callback's tail call seems to come from the library.
        if is_io || state.callers.is_library(arguments) {
            local.has_passed_on.update(|earlier| earlier || !is_io);
            return checked(arguments.pass_to(function.real.address()), local, function);
        }
        // An error handler, say, which may have left the outer call by an exception.
        state::note_unmodelled(function.name);
    }
    if is_halfway() {
        state::note_unmodelled(function.name);
        return arguments.pass_to(function.real.address());
    }
    local.inside.set(None);
    let record = || (function.handler)(arguments, function);
    let code = local.scratch.set_aside(|| local.log.interrupt(record));
    local.inside.set(Some(outer));
    code
}

/// Makes a module with a `FUNCTION` for each name, and `ALL`.
macro_rules! functions {
    ($($($name:ident)+ => $model:expr;)*) => {
        $($(
            #[allow(non_snake_case, unsafe_code)]
            pub mod $name {
                use super::prelude::*;

                pub static FUNCTION: Function =
                    Function::new(concat!("PMPI_", stringify!($name), "\0"), stub, $model);
                $crate::arch::stub!($name, FUNCTION);
            }
        )+)*

        pub static ALL: &[&$crate::entry::Function] = &[$($(&$name::FUNCTION,)+)*];
    };
}

pub(crate) use functions;
