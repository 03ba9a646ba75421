//! Whom to blame and why. All of it is a likely reading of the facts: no verdict depends on it.

pub mod absence;
pub mod causes;
pub mod components;
pub mod context;
pub mod culprits;
pub mod cycles;
pub mod explain;
pub mod near_misses;
pub mod stall;
pub mod unproved;
