//! The `mpiwhy` command: its subcommands, reports and renderers.
//!
//! The command line and the JSON report are the stable interfaces. This library exists for the
//! binary and its benchmarks.

// These macros panic on a closed pipe or a full disk; `output` has what to use instead.
#![warn(clippy::print_stdout, clippy::print_stderr)]

pub mod cli;
mod commands;
mod duration;
pub mod formats;
mod included;
mod job;
mod live;
pub mod output;
mod padb;
mod redact;
pub mod report;
mod saved;
mod secrets;
pub mod status;
pub mod watchdog;
pub mod wording;

pub use formats::text as render; // SHIM
use report::{locals, one_rank as per_rank}; // SHIM
// SHIM
mod ci {
    pub use crate::formats::github;
}
// SHIM
pub mod picture {
    pub use crate::formats::dot::tree as tree_dot;
    pub use crate::formats::html::write as html;
}
