//! What is known of the end of a job whose ranks have died.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RankSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LastRecords {
    /// The rank that went first, or those of which any may have. Empty if no order shows.
    pub first: RankSet,
    /// At least how long `first` had ended before any other rank did, if one did.
    pub lead_us: Option<u64>,
    /// The launcher killed the ranks of a moving job at once, and failed as after an error in MPI.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_error: bool,
    /// Each rank that was read is in one of these.
    pub ages: Vec<RecordAge>,
}

/// How old the facts of some ranks were when the snapshot was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordAge {
    pub ranks: RankSet,
    /// Since the record was true. It equals `ended_ms` if the record is the ranks' very last.
    pub record_ms: u64,
    /// Since they ended, if they are known to have.
    pub ended_ms: Option<u64>,
    /// For how long before the record they had been seen to make no progress.
    pub idle_ms: u64,
}

impl RecordAge {
    /// A shorter time without progress says nothing.
    pub fn was_long_idle(&self) -> bool {
        self.idle_ms >= 3000
    }
}

impl LastRecords {
    /// Whether the whole job had long made no progress when its ranks died.
    pub fn had_stalled(&self) -> bool {
        !self.ages.is_empty() && self.ages.iter().all(RecordAge::was_long_idle)
    }

    /// Otherwise one command may have killed all ranks.
    pub fn has_clear_lead(&self) -> bool {
        self.lead_us.is_none_or(|it| it >= 100_000)
    }

    pub fn sets(&self) -> impl Iterator<Item = &RankSet> {
        self.ages.iter().map(|it| &it.ranks).chain([&self.first])
    }
}
