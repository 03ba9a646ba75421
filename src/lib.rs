//! The `mpiwhy` command: its subcommands, reports and formats.
//!
//! The command line and the JSON report are the stable interfaces. This library exists for the
//! binary and its benchmarks.

// These macros panic on a closed pipe or a full disk; `output` has what to use instead.
#![warn(clippy::print_stdout, clippy::print_stderr)]

pub mod cli;
mod commands;
mod duration;
mod escape;
pub mod formats;
mod included;
mod job;
mod live;
pub mod output;
mod own_code;
mod padb;
mod redact;
pub mod report;
mod saved;
mod secrets;
pub mod status;
pub mod watchdog;
mod wording;
