//! A preload library that stands between a program and its MPI, and keeps a ledger of the calls.
//!
//! `table` lists the functions, `entry` exports them, and `model` says what each means. Nothing
//! runs until the process calls one. The recorder sends no message of its own, outside strict mode.

mod abi;
mod call;
mod context;
mod entry;
mod frame;
mod loader;
mod model;
mod requests;
mod routes;
mod sites;
mod state;
mod table;
