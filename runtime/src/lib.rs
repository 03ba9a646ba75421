//! A single-host MPI library with the standard ABI, which keeps its state in a ledger.
//!
//! ```text
//! api → collective → engine → shared
//! ```
//!
//! `api` checks the arguments of the C functions. `collective` plans a collective as sends and
//! receives. `engine` matches and moves messages. `shared` is the memory that the ranks share.
//! The program's pointers are followed only in `memory`, and shared memory only in `shared`.

mod abi;
mod api;
mod attribute;
mod call;
mod caller;
mod collective;
mod comm;
mod construct;
mod datatype;
mod engine;
mod error;
mod group;
mod handler;
mod info;
mod memory;
mod record;
mod reduction;
mod region;
mod shared;
mod streams;
mod system;
mod topology;
mod world;
