//! Parses the JSON of a report.

use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use snapshot::{RankSet, Snapshot, Unexpanded};

use super::Saved;
use super::limits::{self, MOST_RANKS};
use super::refusal::Refusal;
use crate::escape::escape;
use crate::formats::json::Run;
use crate::output::tell;
use crate::report::run::{DiagnosedJob, Trigger};
use crate::report::{Provenance, Report, SCHEMA, SingleSample};
use crate::secrets;

/// What any version of the format must keep, so that it can be told from other files.
#[derive(Deserialize)]
struct Label {
    schema: Option<serde_json::Value>,
    snapshot: Option<IgnoredAny>,
}

/// The fields of all the forms, less those that analysis gives again.
#[derive(Deserialize)]
struct Document {
    mpiwhy_version: Option<String>,
    #[serde(default)]
    redacted: bool,
    verdict: Option<Verdict>,
    snapshot: Unexpanded,
    trigger: Option<Trigger>,
    #[serde(default)]
    after_ms: u64,
    #[serde(default)]
    others: Vec<Document>,
    run: Option<Run>,
}

#[derive(Deserialize)]
struct Verdict {
    kind: serde_json::Value,
    culprits: RankSet,
}

/// `is_intact` says that the file had no bytes that are not text.
pub(super) fn parse(text: &str, is_intact: bool) -> Result<Saved, Refusal> {
    check_label(text)?;
    if !is_intact {
        return Err(Refusal::Encoding);
    }
    let (parsing, most_gib) = (
        limits::weight_of_parsing(text),
        limits::most_gib_of_memory(),
    );
    let most = most_gib << 30;
    if parsing > most {
        return Err(Refusal::TooHeavy(most_gib));
    }
    let document: Document = serde_json::from_str(text)?;
    if document.total(|it| it.size().into()) > MOST_RANKS {
        return Err(Refusal::TooManyRanks);
    }
    // Most of what parsing takes is freed before the analysis.
    if document.total(Unexpanded::weight) > most - parsing / 3 {
        return Err(Refusal::TooHeavy(most_gib));
    }
    document.analyse()
}

fn check_label(text: &str) -> Result<(), Refusal> {
    if limits::is_too_deep(text) {
        return Err(Refusal::TooDeep);
    }
    match text.trim_start().chars().next() {
        None => return Err(Refusal::Empty),
        Some('{') => {}
        Some(_) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            return Err(Refusal::Foreign);
        }
        Some(_) => return Err(Refusal::NotJson),
    }
    let Label { schema, snapshot } = serde_json::from_str(text)?;
    match schema.and_then(|it| it.as_u64()) {
        Some(newer) if newer > SCHEMA.into() => Err(Refusal::Newer(newer)),
        Some(1..) if snapshot.is_some() => Ok(()),
        _ if snapshot.is_some() => Err(Refusal::NoVersion),
        _ => Err(Refusal::Foreign),
    }
}

impl Document {
    /// Over all its jobs.
    fn total(&self, of: fn(&Unexpanded) -> u64) -> u64 {
        let others = self.others.iter().map(|it| it.total(of));
        others.fold(of(&self.snapshot), u64::saturating_add)
    }

    fn origin(&self) -> Provenance {
        Provenance {
            mpiwhy_version: self.mpiwhy_version.clone(),
            redacted: self.redacted,
        }
    }

    fn analyse(mut self) -> Result<Saved, Refusal> {
        let others = std::mem::take(&mut self.others);
        let origin = self.origin();
        Ok(match self.run.take() {
            Some(run) => {
                let documents = [self].into_iter().chain(others);
                let findings = documents.map(Self::finding).flatten_ok();
                let mut findings: Vec<_> = findings.try_collect()?;
                findings.sort_by_key(|finding| finding.after);
                let mut outcome = run.into_outcome(findings, origin);
                secrets::mask_command(&mut outcome.command);
                (outcome.unwatched.iter_mut()).for_each(secrets::mask_in_place);
                Saved::Run(outcome.into())
            }
            None if self.verdict.is_some() => Saved::Diagnosis(self.report()?.into()),
            None => {
                let mut sample = SingleSample::new(expand(self.snapshot)?);
                sample.origin = origin;
                Saved::SingleSample(sample.into())
            }
        })
    }

    fn finding(self) -> Result<Option<DiagnosedJob>, Refusal> {
        let Some(trigger) = self.trigger else {
            return expand(self.snapshot).map(|_| None);
        };
        Ok(Some(DiagnosedJob {
            trigger,
            after: Duration::from_millis(self.after_ms),
            report: self.report()?,
        }))
    }

    fn report(self) -> Result<Report, Refusal> {
        let origin = self.origin();
        let mut report = Report::new(expand(self.snapshot)?);
        report.origin = origin;
        if let Some(Verdict { kind, culprits }) = self.verdict
            && ((kind != report.diagnosis.kind.word() && kind != crate::formats::json::FINISHED)
                || culprits != report.diagnosis.culprits)
        {
            let kind = escape(&kind.to_string());
            tell(&format!(
                "mpiwhy: the file gives the verdict {kind} with the culprits [{culprits}], but \
                 this version reads its snapshot as follows"
            ));
        }
        Ok(report)
    }
}

fn expand(saved: Unexpanded) -> Result<Snapshot, Refusal> {
    let snapshot = saved
        .expand()
        .map_err(<serde_json::Error as serde::de::Error>::custom)?;
    match limits::stray_rank(&snapshot) {
        Some(rank) => Err(Refusal::StrayRank(rank, snapshot.job.size)),
        None => Ok(snapshot),
    }
}
