//! The one analysis of a snapshot, and the shapes in which it is shown.

pub mod analysis;
pub mod diagnosis;
pub mod groups;
pub mod overview;
pub mod traffic;
pub mod tree;
