//! Whether some ranks can never go on. Only this folder and `facts` can cause a false deadlock.
//!
//! Start at `deadlock`, then read `graph` for the fixed point and `waits` for how the graph is built.

pub mod collectives;
pub mod congestion;
pub mod deadlock;
pub mod doubts;
pub mod graph;
pub mod hidden_members;
pub mod recorded;
pub mod waits;
