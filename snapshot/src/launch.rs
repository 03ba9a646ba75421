//! The launcher's side of a job that has not finished starting.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Activity, Pid, StackId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    /// The launcher, then its descendants other than ranks, parents first.
    pub processes: Vec<LaunchProcess>,
    /// The hosts to which it has a remote shell running. Their names may be unknown.
    pub remote_hosts: Vec<Option<String>>,
    /// How many other hosts have connected back to it.
    pub answered: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LaunchProcess {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    /// Of its main thread.
    pub stack: Option<StackId>,
    pub activity: Activity,
}

impl Launch {
    /// How many remote shells have yet to bring up a daemon.
    pub fn unanswered(&self) -> usize {
        self.remote_hosts
            .len()
            .saturating_sub(self.answered as usize)
    }
}
