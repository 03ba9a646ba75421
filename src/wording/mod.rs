//! What is said of a report, for any format to lay out.

mod causes;
mod circumstances;
mod collectives;
pub(crate) mod diagram;
pub(crate) mod facts;
pub(crate) mod headings;
pub(crate) mod launch;
mod narrator;
mod network;
mod recorded;
pub(crate) mod run;
mod system;
pub(crate) mod terms;
pub(crate) mod traffic;

pub(crate) use narrator::Narrator;
