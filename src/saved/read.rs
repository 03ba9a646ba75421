//! Opens a file that is said to be a report.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use encoding_rs::UTF_8;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::error::Category;
use snapshot::{Rank, RankSet, Snapshot};

use super::Saved;
use super::limits::{self, MOST_GIB, MOST_LEVELS, MOST_RANKS};
use crate::escape::escape;
use crate::formats::json::Run;
use crate::output::tell;
use crate::report::run::{DiagnosedJob, Trigger};
use crate::report::{Provenance, Report, SCHEMA, SingleSample};
use crate::secrets;
use crate::status::UsageError;

/// Enough to tell what sort of file it is.
const HEAD_BYTES: u64 = 4096;
/// The parser's messages quote the file.
const MOST_QUOTED: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is a directory; name a .json report in it")]
    Directory,
    #[error("it is empty")]
    Empty,
    #[error("it is too large: the limit is {MOST_GIB} GiB")]
    TooLarge,
    #[error("it is nested too deeply: the limit is {MOST_LEVELS} levels")]
    TooDeep,
    #[error("it is of more than {MOST_RANKS} ranks, which is the limit")]
    TooManyRanks,
    #[error(
        "it is not an mpiwhy report in JSON, which starts with '{{', not {0:?}; `-o FILE.json` saves one"
    )]
    NotJson(char),
    #[error("it is JSON, but not an mpiwhy report, which has a `schema` number and a `snapshot`")]
    Foreign,
    #[error(
        "it is damaged, or not an mpiwhy report: its `schema` must be a plain number, such as 1"
    )]
    NoVersion,
    #[error("it is from a newer mpiwhy: its schema is {0}, and this one reads {SCHEMA}; upgrade")]
    Newer(u64),
    #[error("it is truncated: the JSON breaks off at line {0}; copy it again")]
    Truncated(usize),
    #[error("it is not valid UTF-8; save it in that encoding, or copy it again")]
    Encoding,
    #[error("it is not valid JSON: {0}")]
    Malformed(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it is damaged: it names rank {0} in a job of {1} ranks")]
    StrayRank(Rank, u32),
}

/// What any version of the format must keep, so that it can be told from other files.
#[derive(Deserialize)]
struct Label {
    schema: Option<serde_json::Value>,
    snapshot: Option<IgnoredAny>,
}

/// The sizes of a report's jobs, which are checked before any is expanded.
#[derive(Deserialize)]
struct Sizes {
    snapshot: SizeOfSnapshot,
    #[serde(default)]
    others: Vec<Sizes>,
}

#[derive(Deserialize)]
struct SizeOfSnapshot {
    job: snapshot::Job,
}

/// The fields of all the forms, less those that analysis gives again.
#[derive(Deserialize)]
struct Document {
    mpiwhy_version: Option<String>,
    #[serde(default)]
    redacted: bool,
    verdict: Option<Verdict>,
    snapshot: Snapshot,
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

/// `-` stands for stdin.
pub fn open(path: &Path) -> Result<Saved, UsageError> {
    let (name, bytes) = match path == "-" {
        true => ("the standard input".to_owned(), read(io::stdin().lock())),
        false => (format!("{path:?}"), read_file(path)),
    };
    let saved = bytes.and_then(|bytes| parse(&bytes));
    saved.map_err(|refusal| UsageError(format!("cannot open {name}: {refusal}")))
}

fn read_file(path: &Path) -> Result<Vec<u8>, Refusal> {
    let file = File::open(path)?;
    match file.metadata()? {
        it if it.is_dir() => Err(Refusal::Directory),
        it if it.len() > MOST_GIB << 30 => Err(Refusal::TooLarge),
        _ => read(file),
    }
}

fn read(source: impl Read) -> Result<Vec<u8>, Refusal> {
    let mut source = source.take((MOST_GIB << 30) + 1);
    let mut bytes = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let first = UTF_8.decode(&bytes).0.trim_start().chars().next();
    if let Some(first) = first.filter(|it| !matches!(it, '{' | '[')) {
        return Err(Refusal::NotJson(first));
    }
    source.read_to_end(&mut bytes)?;
    match source.limit() {
        0 => Err(Refusal::TooLarge),
        _ => Ok(bytes),
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Saved, Refusal> {
    let (text, _, has_bad_bytes) = UTF_8.decode(bytes);
    check_label(&text)?;
    if has_bad_bytes {
        return Err(Refusal::Encoding);
    }
    if serde_json::from_str::<Sizes>(&text)?.total() > MOST_RANKS {
        return Err(Refusal::TooManyRanks);
    }
    serde_json::from_str::<Document>(&text)?.analyse()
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
        Some(first) => return Err(Refusal::NotJson(first)),
    }
    let Label { schema, snapshot } = serde_json::from_str(text)?;
    match schema.and_then(|it| it.as_u64()) {
        Some(newer) if newer > SCHEMA.into() => Err(Refusal::Newer(newer)),
        Some(1..) if snapshot.is_some() => Ok(()),
        _ if snapshot.is_some() => Err(Refusal::NoVersion),
        _ => Err(Refusal::Foreign),
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        let mut words = error.to_string();
        if let Some((end, _)) = words.char_indices().nth(MOST_QUOTED) {
            words.replace_range(end.., &format!("… at line {}", error.line()));
        }
        match error.classify() {
            Category::Eof => Self::Truncated(error.line()),
            Category::Syntax | Category::Io => Self::Malformed(escape(&words)),
            Category::Data => Self::Damaged(escape(&words)),
        }
    }
}

impl Sizes {
    fn total(&self) -> u64 {
        u64::from(self.snapshot.job.size) + self.others.iter().map(Self::total).sum::<u64>()
    }
}

impl Document {
    fn origin(&self) -> Provenance {
        Provenance {
            mpiwhy_version: self.mpiwhy_version.clone(),
            redacted: self.redacted,
        }
    }

    fn analyse(mut self) -> Result<Saved, Refusal> {
        let others = std::mem::take(&mut self.others);
        for Self { snapshot, .. } in others.iter().chain([&self]) {
            if let Some(rank) = limits::stray_rank(snapshot) {
                return Err(Refusal::StrayRank(rank, snapshot.job.size));
            }
        }
        let origin = self.origin();
        Ok(match self.run.take() {
            Some(run) => {
                let documents = [self].into_iter().chain(others);
                let mut findings: Vec<_> = documents.filter_map(Self::finding).collect();
                findings.sort_by_key(|finding| finding.after);
                let mut outcome = run.into_outcome(findings, origin);
                secrets::mask_command(&mut outcome.command);
                (outcome.unwatched.iter_mut()).for_each(secrets::mask_in_place);
                Saved::Run(outcome.into())
            }
            None if self.verdict.is_some() => Saved::Diagnosis(self.report().into()),
            None => {
                let mut sample = SingleSample::new(self.snapshot);
                sample.origin = origin;
                Saved::SingleSample(sample.into())
            }
        })
    }

    fn finding(self) -> Option<DiagnosedJob> {
        Some(DiagnosedJob {
            trigger: self.trigger?,
            after: Duration::from_millis(self.after_ms),
            report: self.report(),
        })
    }

    fn report(self) -> Report {
        let origin = self.origin();
        let mut report = Report::new(self.snapshot);
        report.origin = origin;
        if let Some(Verdict { kind, culprits }) = self.verdict
            && (kind != report.diagnosis.kind.word() || culprits != report.diagnosis.culprits)
        {
            let kind = escape(&kind.to_string());
            tell(&format!(
                "mpiwhy: the file gives the verdict {kind} with the culprits [{culprits}], but \
                 this version reads its snapshot as follows"
            ));
        }
        report
    }
}
