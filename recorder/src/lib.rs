//! A preload library that stands between a program and its MPI, and keeps a ledger of the calls.
//!
//! `table` lists the functions, `redirect` leads their calls to the stubs of `entry`, and `model`
//! says what each means. Outside strict mode, MPI gets each of the program's calls once and whole.

mod abi;
mod arch;
mod call;
mod coexistence;
mod context;
mod entry;
mod extensions;
mod loader;
mod local;
mod messages;
mod model;
mod paths;
mod pointer;
mod python;
mod redirect;
mod requests;
mod signals;
mod sites;
mod startup;
mod state;
mod table;
mod turn;
mod unwind;
mod walks;
mod window_polls;
mod word_map;
mod work;

/// Leak checkers and heap profilers watch `malloc`, and would charge the program with our memory.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
