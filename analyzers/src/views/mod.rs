//! The one analysis of a snapshot, and the shapes in which it is shown.

mod analysis;
mod diagnosis;
mod groups;
mod overview;
mod parting;
mod traffic;
mod tree;

pub use analysis::Analysis;
pub use diagnosis::{Diagnosis, diagnose};
pub use groups::{Group, Holder, Situation, Standing};
pub use overview::{Actor, Dependency, Obstacle, Overview, overview};
pub use parting::Parting;
pub use traffic::Traffic;
pub use tree::{Branch, StackTree, Step};
