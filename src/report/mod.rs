//! The diagnosis of a job in words, with the snapshot that it came from. Serialized, this is the
//! JSON report that `docs/report.md` describes.

pub(crate) mod locals;
mod narrow;
pub(crate) mod one_rank;
pub mod run;

use std::io::{self, Write};

use analyzers::{Diagnosis, Situation, Standing, VerdictKind};
use schemars::JsonSchema;
use serde::Serialize;
use snapshot::{Gap, RankSet, Snapshot};

use crate::output::{DiagnosisFormat, write_json};
use crate::render::{self, Narrator};
use crate::{formats, secrets};
pub use narrow::narrowed;

pub(crate) const SCHEMA: u32 = 1;

/// Where a report comes from.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Origin {
    /// The version that took the snapshot.
    pub mpiwhy_version: Option<String>,
    /// Hosts, users, directories and arguments have been replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

/// One sample of a job. It has no verdict, since nothing was watched.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Glance {
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    #[serde(flatten)]
    pub origin: Origin,
    pub snapshot: Snapshot,
}

/// The diagnosis of a job, with the snapshot that it came from.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    #[schemars(extend("const" = SCHEMA))]
    pub schema: u32,
    #[serde(flatten)]
    pub origin: Origin,
    pub verdict: Verdict,
    pub causes: Vec<Cause>,
    /// The ranks to which `groups` was narrowed, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<RankSet>,
    pub groups: Vec<Group>,
    pub gaps: Vec<Gap>,
    pub snapshot: Snapshot,
    #[serde(skip)]
    pub(crate) diagnosis: Diagnosis,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Verdict {
    pub kind: VerdictKind,
    pub culprits: RankSet,
    pub victims: RankSet,
    pub summary: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cause {
    pub kind: &'static str,
    pub explanation: String,
    pub fix: String,
}

/// Ranks that do the same thing at the same place.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Group {
    pub ranks: RankSet,
    pub standing: Standing,
    pub call: Option<String>,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub details: Vec<String>,
}

impl Default for Origin {
    fn default() -> Self {
        Self {
            mpiwhy_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            redacted: false,
        }
    }
}

impl Glance {
    pub fn new(mut snapshot: Snapshot) -> Self {
        secrets::mask_snapshot(&mut snapshot);
        Self {
            schema: SCHEMA,
            origin: Origin::default(),
            snapshot,
        }
    }
}

impl Report {
    pub fn new(mut snapshot: Snapshot) -> Self {
        secrets::mask_snapshot(&mut snapshot);
        let diagnosis = analyzers::diagnose(&snapshot);
        let narrator = Narrator::new(&snapshot, &diagnosis, false);
        Self {
            schema: SCHEMA,
            origin: Origin::default(),
            verdict: Verdict {
                kind: diagnosis.kind,
                culprits: diagnosis.culprits.clone(),
                victims: diagnosis.victims.clone(),
                summary: narrator.summary(),
            },
            causes: diagnosis.causes.iter().map(|c| narrator.cause(c)).collect(),
            shown: None,
            groups: groups(&snapshot, &diagnosis),
            gaps: snapshot.gaps.clone(),
            snapshot,
            diagnosis,
        }
    }

    /// Leaves only these ranks in the groups. The verdict, causes and snapshot stay the whole job's.
    pub fn narrow(&mut self, ranks: &RankSet) {
        self.diagnosis.narrow(&self.snapshot, ranks);
        self.groups = groups(&self.snapshot, &self.diagnosis);
        self.shown = Some(ranks.clone());
    }

    pub fn write(
        &self,
        format: DiagnosisFormat,
        options: &render::Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match format {
            DiagnosisFormat::Text => render::diagnosis(self, options, out),
            DiagnosisFormat::Json => write_json(self, out),
            DiagnosisFormat::Junit => formats::junit::of_report(self, out),
            DiagnosisFormat::Html => formats::html::write(self, options, out),
            DiagnosisFormat::Dot => formats::dot::graph(self, *options, out),
            DiagnosisFormat::Markdown => formats::markdown::write(self, *options, out),
        }
    }
}

fn groups(snapshot: &Snapshot, diagnosis: &Diagnosis) -> Vec<Group> {
    let narrator = Narrator::new(snapshot, diagnosis, false);
    let group = |group: &analyzers::Group| {
        let site = group.path.last().cloned().unwrap_or_default();
        Group {
            ranks: group.ranks.clone(),
            standing: group.standing,
            call: match &group.situation {
                Situation::Mpi(name) => Some(name.clone()),
                _ => None,
            },
            function: site.function,
            file: site.file,
            line: site.line,
            details: narrator.details(group),
        }
    };
    diagnosis.groups.iter().map(group).collect()
}
