//! Reaches a job's other hosts through ssh or Slurm, with this binary as the agent on each.

mod agents;
pub(crate) mod bootstrap;
pub mod commands;
mod connection;
pub mod frame;
mod link;
pub mod protocol;

pub(crate) use agents::{Agents, Timeouts};
pub use agents::{ConnectError, Progress};
