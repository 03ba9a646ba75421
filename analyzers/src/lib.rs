//! Pure functions of a snapshot: message matching, the wait-for graph, the verdict with its
//! culprits and causes, and the merged stack tree. `docs/verdicts.md` gives the rules.
//!
//! Nothing here knows which MPI library the job ran on, and nothing here words a sentence.

#![forbid(unsafe_code)]

mod blame;
mod facts;
mod proof;
mod tables;
mod views;

pub use blame::causes::{Cause, Hindrance};
pub use facts::collectives::{Gathering, GatheringId};
pub use facts::divergence::{Disagreement, Divergence};
pub use facts::matching::{Difference, Direction, NearMiss, Outlook, Pending};
pub use facts::stacks::Place;
pub use facts::windows::WindowWait;
pub use proof::recorded::worst_case::may_be_deadlocked;
pub use views::diagnosis::{Diagnosis, Standing, VerdictKind, diagnose};
pub use views::groups::{Group, Holder, Situation};
pub use views::overview::{Actor, Dependency, Obstacle, Overview, overview};
pub use views::traffic::{Spread, Traffic, queues, queues_among, queues_by_rank};
pub use views::tree::{Branch, StackTree, Step};
