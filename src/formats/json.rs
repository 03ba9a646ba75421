//! The JSON report of a job or a run. The schema is derived from these types, and has their names.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use analyzers::{Situation, Standing};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Serializer;
use snapshot::{Gap, Missing, RankSet, Snapshot};

use super::indented::Indented;
use super::subject::{Options, Subject};
use crate::report::run::{DiagnosedJob, Ending, Outcome, Trigger};
use crate::report::{self, Provenance, SCHEMA};
use crate::wording::run::conclusion;
use crate::wording::{Line, Sentences};

pub const FINISHED: &str = "finished";

/// The diagnosis of a job, with the snapshot that it came from.
#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    #[serde(flatten)]
    origin: &'a Provenance,
    verdict: Verdict<'a>,
    causes: Vec<Cause>,
    /// The ranks to which `groups` was narrowed, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    shown: Option<&'a RankSet>,
    groups: Vec<Group<'a>>,
    gaps: &'a [Gap],
    snapshot: &'a Snapshot,
}

#[derive(Serialize, JsonSchema)]
pub struct Verdict<'a> {
    /// `finished` is for a job of a run whose ranks died, once the command has ended.
    #[schemars(extend("enum" = ["progressing", "deadlock", "stalled", "finished"]))]
    pub kind: &'static str,
    culprits: &'a RankSet,
    victims: &'a RankSet,
    pub summary: String,
}

#[derive(Serialize, JsonSchema)]
struct Cause {
    kind: &'static str,
    explanation: String,
    fix: String,
}

/// Ranks that do the same thing at the same place.
#[derive(Serialize, JsonSchema)]
struct Group<'a> {
    ranks: &'a RankSet,
    standing: Standing,
    call: Option<&'a str>,
    /// The user's call of a library, such as `VecNorm`, if `call` is beneath one.
    #[serde(skip_serializing_if = "Option::is_none")]
    library_call: Option<&'a str>,
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    /// Of ranks that died outside MPI: the call that they had made last, at that place.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_call: Option<String>,
    details: Vec<String>,
}

/// What `run` writes: its gravest diagnosis, the others, and how the command ended.
#[derive(Serialize, JsonSchema)]
pub struct RunReport<'a> {
    #[serde(flatten)]
    main: Main<'a>,
    others: Vec<Diagnosis<'a>>,
    run: Run,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Main<'a> {
    Diagnosis(Diagnosis<'a>),
    /// The fields of a report, for a run in which no diagnosis stands.
    Blank {
        #[schemars(extend("const" = SCHEMA))]
        schema: u32,
        #[serde(flatten)]
        origin: &'a Provenance,
        verdict: NoVerdict,
        causes: [(); 0],
        groups: [(); 0],
        gaps: Vec<Gap>,
        snapshot: Box<Snapshot>,
    },
}

#[derive(Serialize, JsonSchema)]
struct Diagnosis<'a> {
    #[serde(flatten)]
    report: Report<'a>,
    trigger: Trigger,
    after_ms: u64,
}

#[derive(Serialize, JsonSchema)]
struct NoVerdict {
    #[schemars(extend("enum" = ["finished", "stalled", "cancelled", "progressing"]))]
    kind: &'static str,
    culprits: RankSet,
    victims: RankSet,
    summary: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EndingKind {
    Running,
    Exited,
    Killed,
    TimedOut,
    Cancelled,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Run {
    command: Vec<String>,
    ending: EndingKind,
    command_status: Option<u8>,
    status: Option<u8>,
    elapsed_ms: u64,
    r#try: u32,
    tries: u32,
    strict: bool,
    unwatched: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unchecked: Option<RankSet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scheduler_job: Option<snapshot::SchedulerJob>,
    summary: String,
}

impl<'a> Report<'a> {
    pub fn of(report: &'a report::Report) -> Self {
        let (sentences, diagnosis) = (Sentences::new(report, false), &report.diagnosis);
        let causes = diagnosis.causes.iter().zip(sentences.causes());
        let causes = causes.map(|(cause, [explanation, fix])| Cause {
            kind: cause.name(),
            explanation: explanation.text,
            fix: fix.text,
        });
        let groups = diagnosis.groups.iter().map(|group| {
            let (site, details) = (group.path.last(), sentences.details(group));
            Group {
                ranks: &group.ranks,
                standing: group.standing,
                call: match &group.situation {
                    Situation::Mpi(name) => Some(name),
                    _ => None,
                },
                library_call: group.library_call.as_ref().map(|it| &*it.name),
                function: site.and_then(|it| it.function.as_deref()),
                file: site.and_then(|it| it.file.as_deref()),
                line: site.and_then(|it| it.line),
                last_call: sentences.last_call(group),
                details: details.iter().map(Line::to_string).collect(),
            }
        });
        Self {
            schema: SCHEMA,
            origin: &report.origin,
            verdict: Verdict::of(report),
            causes: causes.collect(),
            shown: report.shown.as_ref(),
            groups: groups.collect(),
            gaps: &report.snapshot.gaps,
            snapshot: &report.snapshot,
        }
    }
}

impl<'a> Verdict<'a> {
    pub fn of(report: &'a report::Report) -> Self {
        Self {
            kind: report.diagnosis.kind.word(),
            culprits: &report.diagnosis.culprits,
            victims: &report.diagnosis.victims,
            summary: Sentences::new(report, false).summary(),
        }
    }
}

impl Run {
    pub fn into_outcome(self, findings: Vec<DiagnosedJob>, origin: Provenance) -> Outcome {
        let status = self.command_status.unwrap_or_default();
        Outcome {
            origin,
            command: self.command,
            ending: match self.ending {
                EndingKind::Running => Ending::Running,
                EndingKind::Exited => Ending::Exited(status),
                EndingKind::Killed => Ending::Killed(status.saturating_sub(128).into()),
                EndingKind::TimedOut => Ending::TimedOut,
                EndingKind::Cancelled => Ending::Cancelled(status),
            },
            elapsed: Duration::from_millis(self.elapsed_ms),
            attempt: self.r#try,
            most_attempts: self.tries,
            strict: self.strict,
            findings,
            unwatched: self.unwatched,
            unchecked: self.unchecked,
            scheduler_job: self.scheduler_job,
        }
    }
}

pub(super) fn write(subject: Subject, _: &Options, out: &mut dyn Write) -> io::Result<()> {
    match subject {
        Subject::Job(report) => write_json(&Report::of(report), out),
        Subject::Run(outcome) => write_json(&run_report(outcome), out),
    }
}

pub fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    value.serialize(&mut Serializer::with_formatter(
        &mut out,
        Indented::default(),
    ))?;
    writeln!(out)?;
    out.into_inner()
        .map(drop)
        .map_err(io::IntoInnerError::into_error)
}

fn run_report(outcome: &Outcome) -> RunReport<'_> {
    let worst = outcome.worst();
    let is_other = |job: &&DiagnosedJob| !worst.is_some_and(|it| std::ptr::eq(it, *job));
    let others = outcome.findings.iter().filter(is_other);
    RunReport {
        main: worst.map_or_else(
            || blank(outcome),
            |it| Main::Diagnosis(diagnosis(outcome, it)),
        ),
        others: others.map(|it| diagnosis(outcome, it)).collect(),
        run: run(outcome),
    }
}

fn diagnosis<'a>(outcome: &Outcome, job: &'a DiagnosedJob) -> Diagnosis<'a> {
    let mut report = Report::of(&job.report);
    let has_ended = matches!(outcome.ending, Ending::Exited(_) | Ending::Killed(_));
    if job.trigger == Trigger::Death && has_ended {
        report.verdict.kind = FINISHED;
    }
    Diagnosis {
        report,
        trigger: job.trigger,
        after_ms: job.after.as_millis() as u64,
    }
}

fn blank(outcome: &Outcome) -> Main<'_> {
    let gap = |reason| Gap::new(RankSet::new(), Missing::error(reason));
    Main::Blank {
        schema: SCHEMA,
        origin: &outcome.origin,
        verdict: NoVerdict {
            kind: match outcome.ending {
                Ending::TimedOut => "stalled",
                Ending::Running if !outcome.findings.is_empty() => "progressing",
                // With no diagnosis, only SIGTERM has a report written before the end.
                Ending::Running | Ending::Cancelled(_) => "cancelled",
                Ending::Exited(_) | Ending::Killed(_) => FINISHED,
            },
            culprits: RankSet::default(),
            victims: RankSet::default(),
            summary: conclusion(outcome),
        },
        causes: [],
        groups: [],
        gaps: outcome.unwatched.iter().map(gap).collect(),
        snapshot: Box::default(),
    }
}

fn run(outcome: &Outcome) -> Run {
    Run {
        command: outcome.command.clone(),
        ending: match outcome.ending {
            Ending::Running => EndingKind::Running,
            Ending::Exited(_) => EndingKind::Exited,
            Ending::Killed(_) => EndingKind::Killed,
            Ending::TimedOut => EndingKind::TimedOut,
            Ending::Cancelled(_) => EndingKind::Cancelled,
        },
        command_status: outcome.ending.status(),
        status: outcome.status(),
        elapsed_ms: outcome.elapsed.as_millis() as u64,
        r#try: outcome.attempt,
        tries: outcome.most_attempts,
        strict: outcome.strict,
        unwatched: outcome.unwatched.clone(),
        unchecked: outcome.unchecked.clone(),
        scheduler_job: outcome.scheduler_job.clone(),
        summary: conclusion(outcome),
    }
}
