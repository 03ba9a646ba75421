//! Whether some ranks can never go on. Only this folder and `facts` can cause a false deadlock.
//!
//! Start at `deadlock`. `graph` has the fixed point, and `waits` builds the graph.

mod buffers;
mod collectives;
mod congestion;
mod deadlock;
mod doubts;
mod graph;
mod hidden_members;
mod partners;
mod recorded;
mod rest;
mod threads;
mod waits;

pub use collectives::CollectiveWait;
pub use deadlock::Proof;
pub use doubts::{Doubts, WhyUnproved};
pub use graph::{Graph, Link, Party};
pub use recorded::restate::restate;
pub use recorded::worst_case::is_deadlocked_at_worst;
pub use rest::index_of;
