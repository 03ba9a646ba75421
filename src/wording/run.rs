//! A run and its end in words.

use std::io::{self, Write};
use std::time::Duration;

use analyzers::VerdictKind;
use itertools::Itertools;
use snapshot::RankSet;

use crate::render::{self, escape};
use crate::report::run::{Ending, Finding, Outcome, Trigger};

pub fn unwatched(reason: &str) -> String {
    format!("A job runs unwatched, so only --timeout can end it: {reason}.")
}

pub fn unchecked(ranks: &RankSet) -> String {
    let fact = match ranks.len() {
        0 => "checked nothing: no rank was seen to start MPI in strict mode".to_owned(),
        1 => format!("did not check rank {ranks}, which was not seen to start MPI in strict mode"),
        _ => {
            format!("did not check ranks {ranks}, which were not seen to start MPI in strict mode")
        }
    };
    format!(
        "--strict {fact}. Every rank needs LD_PRELOAD, MPIWHY_STRICT and MPIWHY_CHECK_IN as mpiwhy \
         sets them, and an MPI that is linked dynamically. If the hosts do not share your home, \
         name them with --hosts."
    )
}

/// Every diagnosis, and how it all ended.
pub fn outcome(outcome: &Outcome, view: &render::Options, out: &mut dyn Write) -> io::Result<()> {
    for each in &outcome.findings {
        finding(outcome, each, view, out)?;
        writeln!(out)?;
    }
    ending(outcome, out)
}

/// What is to be said of a run besides its diagnoses.
pub fn ending(outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    if let Some(reason) = &outcome.unwatched {
        writeln!(out, "{}", escape(&unwatched(reason)))?;
    }
    if let Some(ranks) = &outcome.unchecked {
        writeln!(out, "{}", unchecked(ranks))?;
    }
    writeln!(out, "Command: {}", escape(&outcome.command_line()))?;
    writeln!(out, "{}", conclusion(outcome))
}

pub fn finding(
    outcome: &Outcome,
    finding: &Finding,
    view: &render::Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    event(outcome, finding, out)?;
    render::diagnosis(&finding.report, view, out)
}

/// Why and when a job was diagnosed.
pub fn event(outcome: &Outcome, finding: &Finding, out: &mut dyn Write) -> io::Result<()> {
    let job = &finding.report.snapshot.job;
    let launcher = job.launcher.as_ref().map(|it| &it.name);
    let path = job.program.as_ref().or(launcher);
    let name = path.and_then(|path| path.rsplit('/').next());
    let name = escape(name.unwrap_or("a job"));
    let event = match finding.trigger {
        Trigger::Deadlock => format!("Caught a deadlock in {name}"),
        Trigger::Stall => format!("{name} made no MPI progress for as long as --stall allows"),
        Trigger::Idle => format!("{name} has stalled, and is left running (see --stall)"),
        Trigger::Recovered => format!("{name} stalled for a time and then recovered"),
        Trigger::Timeout => format!("{name} was still running at the time limit"),
        Trigger::Cancellation => format!("{name} was still running when SIGTERM came"),
    };
    let (after, attempt) = (seconds(finding.after), on_try(outcome));
    writeln!(out, "mpiwhy: {event}, {after} into the run{attempt}.\n")
}

/// Whether the command's own output and status say all that there is to say.
pub fn is_uneventful(outcome: &Outcome) -> bool {
    outcome.findings.is_empty() && outcome.ending != Ending::TimedOut && outcome.most_attempts == 1
}

/// The whole run in a sentence or two.
pub fn conclusion(outcome: &Outcome) -> String {
    let count = |trigger, noun| {
        let findings = outcome.findings.iter();
        match findings.filter(|it| it.trigger == trigger).count() {
            0 => None,
            1 => Some(format!("1 {noun}")),
            many => Some(format!("{many} {noun}s")),
        }
    };
    let hangs = [
        count(Trigger::Deadlock, "deadlock"),
        count(Trigger::Stall, "stall"),
    ];
    let hangs = hangs.into_iter().flatten().join(" and ");
    let (ending, attempt) = (outcome.ending.in_words(), on_try(outcome));
    let elapsed = seconds(outcome.elapsed);
    let is_deadlock = |it: &Finding| it.report.verdict.kind == VerdictKind::Deadlock;
    if !hangs.is_empty() {
        let is_strict = outcome.strict && outcome.findings.iter().any(is_deadlock);
        let mode = if is_strict { " in strict mode" } else { "" };
        return format!("Caught {hangs}{mode}{attempt}. After {elapsed}, the command {ending}.");
    }
    let stalls = [
        count(Trigger::Recovered, "job").map(|jobs| format!("{jobs} recovered from a stall. ")),
        count(Trigger::Idle, "job").map(|jobs| format!("Left {jobs} running in a stall. ")),
    ];
    let stalls = stalls.into_iter().flatten().join("");
    let saw_no_job = outcome.findings.is_empty() && outcome.unwatched.is_none();
    match outcome.ending {
        Ending::Exited(0) if outcome.attempt > 1 && outcome.unchecked.is_none() => {
            format!(
                "{stalls}No hang was caught in {} tries, which took {elapsed}.",
                outcome.attempt
            )
        }
        Ending::TimedOut if saw_no_job => {
            format!("After {elapsed}, the command {ending}{attempt}, with no MPI job running.")
        }
        _ => format!("{stalls}After {elapsed}, the command {ending}{attempt}."),
    }
}

fn on_try(outcome: &Outcome) -> String {
    match outcome.most_attempts {
        0 | 1 => String::new(),
        most => format!(" on try {} of {most}", outcome.attempt),
    }
}

fn seconds(duration: Duration) -> String {
    format!("{:.1} s", duration.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watchdog::outcome::whole_millis;

    #[test]
    fn a_time_just_past_a_half_reads_the_same_once_saved() {
        let live = whole_millis(Duration::from_micros(3_050_400));
        assert_eq!(seconds(live), "3.0 s");
        assert_eq!(seconds(Duration::from_millis(3_050)), "3.0 s");
    }
}
