//! What was found out about a job or a run, as data. It holds no sentences.

pub(crate) mod locals;
mod narrow;
pub(crate) mod one_rank;
pub mod run;

use analyzers::Diagnosis;
use schemars::JsonSchema;
use serde::Serialize;
use snapshot::{RankSet, Snapshot};

use crate::secrets;
pub use narrow::narrowed;

/// The version of the JSON that reports are saved in.
pub(crate) const SCHEMA: u32 = 1;

/// Where a report comes from.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Provenance {
    /// The version that took the snapshot.
    pub mpiwhy_version: Option<String>,
    /// Hosts, users, directories and arguments have been replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

/// One sample of a job. It has no verdict, since nothing was watched.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Glance")]
pub struct SingleSample {
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    #[serde(flatten)]
    pub origin: Provenance,
    pub snapshot: Snapshot,
}

/// The diagnosis of a job, with the snapshot that it came from.
#[derive(Debug)]
pub struct Report {
    pub origin: Provenance,
    pub snapshot: Snapshot,
    pub diagnosis: Diagnosis,
    /// The ranks to which the diagnosis's groups were narrowed, if they were.
    pub shown: Option<RankSet>,
}

impl Default for Provenance {
    fn default() -> Self {
        Self {
            mpiwhy_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            redacted: false,
        }
    }
}

impl SingleSample {
    pub fn new(mut snapshot: Snapshot) -> Self {
        secrets::mask_snapshot(&mut snapshot);
        Self {
            schema: SCHEMA,
            origin: Provenance::default(),
            snapshot,
        }
    }
}

impl Report {
    pub fn new(mut snapshot: Snapshot) -> Self {
        secrets::mask_snapshot(&mut snapshot);
        Self {
            origin: Provenance::default(),
            diagnosis: analyzers::diagnose(&snapshot),
            snapshot,
            shown: None,
        }
    }

    /// Diagnoses the snapshot afresh, after a change to it.
    pub fn diagnose_again(&mut self) {
        // The two analyses of a large job would not fit side by side.
        self.diagnosis = analyzers::diagnose(&Snapshot::default());
        secrets::mask_snapshot(&mut self.snapshot);
        (self.diagnosis, self.shown) = (analyzers::diagnose(&self.snapshot), None);
    }

    /// Leaves only these ranks in the groups. The verdict, causes and snapshot stay the whole job's.
    pub fn narrow(&mut self, ranks: &RankSet) {
        self.diagnosis.narrow(&self.snapshot, ranks);
        self.shown = Some(ranks.clone());
    }
}
