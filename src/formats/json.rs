//! The JSON report of a run, which `docs/watchdog.md` describes.

use std::io::{self, Write};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use snapshot::{Gap, Missing};
use snapshot::{RankSet, Snapshot};

use crate::output::write_json;
use crate::report::run::{Ending, Finding, Outcome, Trigger};
use crate::report::{Origin, Report, SCHEMA};
use crate::watchdog::text;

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
        origin: &'a Origin,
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
    report: &'a Report,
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
    summary: String,
}

impl Run {
    pub fn into_outcome(self, findings: Vec<Finding>, origin: Origin) -> Outcome {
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
        }
    }
}

pub(super) fn write(outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    let worst = outcome.worst();
    let is_other = |finding: &&Finding| !worst.is_some_and(|it| std::ptr::eq(it, *finding));
    let others = outcome.findings.iter().filter(is_other);
    let document = RunReport {
        main: worst.map_or_else(|| blank(outcome), |it| Main::Diagnosis(diagnosis(it))),
        others: others.map(diagnosis).collect(),
        run: run(outcome),
    };
    write_json(&document, out)
}

fn diagnosis(finding: &Finding) -> Diagnosis<'_> {
    Diagnosis {
        report: &finding.report,
        trigger: finding.trigger,
        after_ms: finding.after.as_millis() as u64,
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
                Ending::Exited(_) | Ending::Killed(_) => "finished",
            },
            culprits: RankSet::default(),
            victims: RankSet::default(),
            summary: text::conclusion(outcome),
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
        summary: text::conclusion(outcome),
    }
}
