//! Pure functions of a snapshot: message matching, the wait-for graph, the verdict with its
//! culprits and causes, and the merged stack tree. `docs/verdicts.md` gives the rules.
//!
//! Each folder uses only those before it: `facts`, `proof`, `blame`, `views`. So only the first two
//! can cause a false deadlock. Nothing here knows which MPI library the job ran on, and nothing
//! here words a sentence.

#![forbid(unsafe_code)]

mod blame;
mod facts;
mod proof;
mod shims; // SHIM
mod tables;
mod views;

pub use blame::absence::Absence;
pub use blame::causes::Cause;
pub use blame::explain::VerdictKind;
pub use blame::near_misses::{Difference, NearMiss, Pending};
pub use facts::collectives::{CollectiveId, CollectiveOp};
pub use facts::divergence::{Disagreement, Divergence};
pub use facts::matching::{Direction, MatchState};
pub use facts::spread::Spread;
pub use facts::stacks::Place;
pub use facts::windows::WindowWait;
pub use proof::doubts::WhyUnproved;
pub use shims::*; // SHIM
pub use views::analysis::Analysis;
pub use views::diagnosis::{Diagnosis, diagnose};
pub use views::groups::{Group, Holder, Situation, Standing};
pub use views::overview::{Actor, Dependency, Obstacle, Overview, overview};
pub use views::traffic::Traffic;
pub use views::tree::{Branch, StackTree, Step};
