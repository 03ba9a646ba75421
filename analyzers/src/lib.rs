//! Pure functions of a snapshot: message matching, the wait-for graph, the verdict with its
//! culprits and causes, and the merged stack tree. `docs/verdicts.md` gives the rules.
//!
//! Nothing here knows which MPI library the job ran on, and nothing here words a sentence.

#![forbid(unsafe_code)]

mod binding;
mod causes;
mod collectives;
mod components;
mod congestion;
mod culprits;
mod cycles;
mod diagnosis;
mod divergence;
mod evidence;
mod graph;
mod groups;
mod holders;
mod launch;
mod matching;
mod outside;
mod overview;
mod paths;
mod patterns;
mod presence;
mod recorded;
mod roll_call;
mod rounds;
mod shortfall;
mod streams;
mod strictness;
mod suspicion;
mod tables;
mod traffic;
mod tree;
mod underlying;
mod waits;
mod windows;

pub use causes::{Cause, Hindrance};
pub use collectives::{Gathering, GatheringId};
pub use diagnosis::{Diagnosis, Standing, VerdictKind, diagnose};
pub use divergence::{Disagreement, Divergence};
pub use groups::{Group, Holder, Situation};
pub use matching::{Difference, Direction, NearMiss, Outlook, Pending};
pub use overview::{Actor, Dependency, Obstacle, Overview, overview};
pub use paths::Place;
pub use suspicion::may_be_deadlocked;
pub use traffic::{Spread, Traffic, queues, queues_among, queues_by_rank};
pub use tree::{Branch, StackTree, Step};
pub use windows::WindowWait;
