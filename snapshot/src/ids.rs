//! Integers that are easily confused.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! integer_ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

integer_ids! {
    /// A rank in `MPI_COMM_WORLD`. Spawned processes are numbered on from those.
    Rank(u32);
    /// A process, as the collector's PID namespace numbers it.
    Pid(i32);
    /// A thread, as the collector's PID namespace numbers it.
    Tid(i32);
    /// An index into [`Snapshot::frames`](crate::Snapshot::frames).
    FrameId(u32);
    /// An index into [`Snapshot::stacks`](crate::Snapshot::stacks).
    StackId(u32);
    /// An index into [`Snapshot::communicators`](crate::Snapshot::communicators).
    CommId(u32);
    /// An index into the same rank's [`MpiState::requests`](crate::MpiState::requests).
    RequestId(u32);
}

impl Pid {
    /// Of a process that is known only from a text which does not give it.
    pub const UNKNOWN: Self = Self(0);

    /// The thread that the process started with.
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}
