//! Whom to blame and why. All of it is a likely reading of the facts: no verdict depends on it.

mod absence;
mod arguments;
mod call_paths;
mod causes;
mod components;
mod context;
mod contrast;
mod culprits;
mod cycles;
mod deaths;
mod explain;
mod libraries;
mod loops;
mod near_misses;
mod needs;
mod neighbours;
mod odd_ones_out;
mod partners;
mod polled;
mod skipped;
mod stall;
mod test_suites;
mod torch;
mod unproved;

pub use absence::{Absence, Unanswered, absences};
pub use causes::{Cause, Misfit, OutOfStep, TorchCause};
pub use context::Context;
pub use contrast::Contrast;
pub use explain::{VerdictKind, explain};
pub use loops::{Loop, LoopStep};
pub use near_misses::{Describer, Difference, NearMiss, Pending, Strays};
pub use polled::PolledCollective;
pub use test_suites::LeftTest;
