//! Snapshots of other things than MPI jobs.

use crate::{Library, Missing, Snapshot};

const PYTORCH: &str = "PyTorch";

impl Library {
    pub fn pytorch() -> Self {
        Self {
            name: PYTORCH.into(),
            version: None,
            transport: None,
        }
    }
}

impl Snapshot {
    /// Whether the ranks use PyTorch, and have not started MPI.
    pub fn is_pytorch(&self) -> bool {
        (self.job.library.as_ref()).is_some_and(|it| it.name == PYTORCH)
    }

    /// Whether the "ranks" are just the processes under some process, parents first.
    pub fn is_process_tree(&self) -> bool {
        self.gaps.iter().any(|it| it.missing == Missing::NotAJob)
    }
}
