//! Text for people. It carries colour codes, which the caller strips where they don't fit.

mod diagnosis;
pub(crate) mod page;
pub(crate) mod queues;
mod sources;
pub(crate) mod tree;
mod variables;

pub use crate::report::narrowed;
pub(crate) use crate::wording::Narrator;
pub(crate) use crate::wording::job::facts;
pub use crate::wording::job::setting;
pub(crate) use crate::{
    formats::plain,
    wording::{launch, names, traffic},
};
pub use diagnosis::diagnosis;
pub(crate) use names::escape;
pub use queues::{queues, queues_of};
pub use sources::sources;
pub use tree::stacks; // SHIM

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
