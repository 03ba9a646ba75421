//! The `mpiwhy` command: its subcommands, reports and renderers.
//!
//! The command line and the JSON report are the stable interfaces. This library exists for the
//! binary and its benchmarks.

// These macros panic on a closed pipe or a full disk; `output` has what to use instead.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod ci;
pub mod cli;
mod commands;
mod duration;
mod included;
mod job;
mod live;
mod locals;
pub mod output;
mod padb;
mod per_rank;
pub mod picture;
mod redact;
pub mod render;
pub mod report;
mod saved;
mod secrets;
pub mod status;
pub mod watchdog;
