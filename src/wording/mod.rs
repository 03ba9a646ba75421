//! What is said of a report, for any format to lay out.

mod causes;
mod circumstances;
mod collectives;
pub(crate) mod diagram;
mod groups;
pub(crate) mod job;
pub(crate) mod launch;
pub(crate) mod names;
mod network;
pub(crate) mod run;
mod system;
pub(crate) mod traffic;
mod windows;

pub(crate) use groups::Narrator;
