//! Whom to blame and why. All of it is a likely reading of the facts: no verdict depends on it.

mod absence;
mod call_paths;
mod causes;
mod components;
mod context;
mod culprits;
mod cycles;
mod explain;
mod libraries;
mod near_misses;
mod neighbours;
mod partners;
mod stall;
mod torch;
mod unproved;

pub use absence::{Absence, absences};
pub use causes::OutOfStep;
pub use causes::{Cause, TorchCause};
pub use context::Context;
pub use explain::{VerdictKind, explain};
pub use near_misses::{Describer, Difference, NearMiss, Pending, Strays};
