//! Text for people. It carries colour codes, which the caller strips where they don't fit.

mod causes;
mod circumstances;
mod collectives;
mod diagnosis;
mod difference;
pub(crate) mod launch;
mod narrator;
mod narrow;
mod network;
pub(crate) mod page;
pub(crate) mod plain;
pub(crate) mod queues;
mod recorded;
mod setting;
mod sources;
mod system;
pub(crate) mod terms;
#[cfg(test)]
mod tests;
pub(crate) mod traffic;
pub(crate) mod tree;
mod variables;

pub use diagnosis::diagnosis;
pub(crate) use difference::difference;
pub(crate) use narrator::Narrator;
pub use narrow::narrowed;
pub use queues::{queues, queues_of};
pub(crate) use setting::facts;
pub use setting::setting;
pub use sources::sources;
pub(crate) use terms::escape;
pub use tree::stacks;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Show library internals and helper threads, and cut no list short.
    pub full: bool,
}

impl Options {
    /// How many items of a list to show.
    pub(crate) fn limit(self, usual: usize) -> usize {
        if self.full { usize::MAX } else { usual }
    }
}
