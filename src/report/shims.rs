//! SHIM: the fields that `Report` had. Each says what to read instead.

use analyzers::{Situation, VerdictKind};
use snapshot::{Gap, RankSet};

#[derive(Debug)]
pub struct OldFields {
    pub verdict: Verdict,   // SHIM: `report.diagnosis`
    pub causes: Vec<Cause>, // SHIM: `report.diagnosis.causes[i].name()`
    pub groups: Vec<Group>, // SHIM: `report.diagnosis.groups`, by `situation` and `path.last()`
    pub gaps: Vec<Gap>,     // SHIM: `report.snapshot.gaps`
}

#[derive(Debug)]
pub struct Verdict {
    pub kind: VerdictKind,
    pub culprits: RankSet,
    pub victims: RankSet,
}

#[derive(Debug)]
pub struct Cause {
    pub kind: &'static str,
}

#[derive(Debug)]
pub struct Group {
    pub ranks: RankSet,
    pub call: Option<String>,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl std::ops::Deref for super::Report {
    type Target = OldFields;

    fn deref(&self) -> &OldFields {
        let group = |group: &analyzers::Group| {
            let site = group.path.last().cloned().unwrap_or_default();
            Group {
                ranks: group.ranks.clone(),
                call: match &group.situation {
                    Situation::Mpi(name) => Some(name.clone()),
                    _ => None,
                },
                function: site.function,
                file: site.file,
                line: site.line,
            }
        };
        let it = &self.diagnosis;
        self.old.get_or_init(|| OldFields {
            verdict: Verdict {
                kind: it.kind,
                culprits: it.culprits.clone(),
                victims: it.victims.clone(),
            },
            causes: it.causes.iter().map(|c| Cause { kind: c.name() }).collect(),
            groups: it.groups.iter().map(group).collect(),
            gaps: self.snapshot.gaps.clone(),
        })
    }
}
