//! What could not be read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RankSet;

/// Something that could not be read, why, and what would supply it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub ranks: RankSet,
    pub kind: GapKind,
    /// A clause without a full stop: "the process ended during the attach".
    pub reason: String,
    /// An instruction without a full stop: "build with -g".
    pub remedy: Option<String>,
}

const NO_PROCESS: &str =
    "no process on this host: it has ended, has not started, or runs elsewhere";

impl Gap {
    /// For ranks of which nothing was found. Any other account of them replaces it in a merge.
    pub fn general(ranks: RankSet) -> Self {
        Self {
            ranks,
            kind: GapKind::Rank,
            reason: NO_PROCESS.to_owned(),
            remedy: None,
        }
    }

    pub fn is_general(&self) -> bool {
        self.kind == GapKind::Rank && self.reason == NO_PROCESS
    }
}

/// The sort of fact that is missing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    /// Everything about the rank.
    Rank,
    /// A thread's stack, or its outer part.
    Stack,
    /// File names and line numbers.
    SourceLines,
    /// Communicators, requests or messages.
    MpiState,
    /// Evidence that a thread stayed in one call.
    Proof,
}
