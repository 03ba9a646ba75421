//! JUnit XML: a test case for each job that was diagnosed.

use std::collections::HashMap;
use std::io::{self, Write};

use analyzers::VerdictKind;
use quick_junit::{NonSuccessKind, Property, TestCase, TestCaseStatus, TestSuite};

use super::ci::{diagnosis_text, finding_text, job_name, verdict_word};
use crate::render::escape;
use crate::report::Report;
use crate::watchdog::outcome::{Ending, Finding, Outcome, Trigger};
use crate::watchdog::text;

const SUITE: &str = "mpiwhy";

/// One look at a job, which passes if the job is progressing.
pub fn of_report(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let text = diagnosis_text(report);
    let case = if report.verdict.kind == VerdictKind::Progressing {
        passed(job_name(report), text)
    } else {
        let mut status = failure(verdict_word(report), &report.verdict.summary);
        status.set_description(text);
        TestCase::new(job_name(report), status)
    };
    write(TestSuite::new(SUITE), [case], out)
}

/// The cases are about hangs: a command that fails in another way has its own status to say so.
pub fn of_run(outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    let findings = outcome.findings.iter();
    let mut cases: Vec<_> = findings.map(|it| of_finding(outcome, it)).collect();
    if outcome.worst().is_none() || outcome.unwatched.is_some() {
        cases.push(of_command(outcome));
    }
    if let Some(ranks) = &outcome.unchecked {
        let status = unsuccessful(NonSuccessKind::Error, "unchecked", &text::unchecked(ranks));
        cases.push(TestCase::new("--strict", status));
    }
    let mut suite = TestSuite::new(SUITE);
    suite.set_time(outcome.elapsed).add_properties([
        Property::new("command", escape(&outcome.command_line())),
        Property::new("try", outcome.attempt.to_string()),
        Property::new("strict", outcome.strict.to_string()),
    ]);
    write(suite, cases, out)
}

fn of_finding(outcome: &Outcome, finding: &Finding) -> TestCase {
    let report = &finding.report;
    let summary = &report.verdict.summary;
    let mut status = match finding.trigger {
        _ if outcome.is_past(finding) => {
            return passed(job_name(report), finding_text(outcome, finding));
        }
        Trigger::Deadlock => failure("deadlock", summary),
        Trigger::Stall | Trigger::Idle | Trigger::Recovered => failure("stalled", summary),
        Trigger::Timeout => failure("timeout", summary),
        Trigger::Cancellation => cancelled(summary),
    };
    status.set_description(finding_text(outcome, finding));
    TestCase::new(job_name(report), status)
}

fn of_command(outcome: &Outcome) -> TestCase {
    let name = escape(&outcome.command_line());
    let ending = format!("The command {}.", outcome.ending.in_words());
    let mut case = match (outcome.ending, &outcome.unwatched) {
        (Ending::TimedOut, _) => TestCase::new(name, failure("timeout", &ending)),
        (Ending::Cancelled(_), _) => TestCase::new(name, cancelled(&ending)),
        (_, Some(reason)) => {
            let mut status = TestCaseStatus::skipped();
            status.set_message(escape(reason));
            TestCase::new(name, status)
        }
        (_, None) => passed(name, format!("No job hung. {ending}")),
    };
    case.set_time(outcome.elapsed);
    case
}

fn passed(name: String, text: String) -> TestCase {
    let mut case = TestCase::new(name, TestCaseStatus::success());
    case.set_system_out(text);
    case
}

fn failure(kind: &str, message: &str) -> TestCaseStatus {
    unsuccessful(NonSuccessKind::Failure, kind, message)
}

/// An error rather than a failure, since nothing says that the job was at fault.
fn cancelled(message: &str) -> TestCaseStatus {
    unsuccessful(NonSuccessKind::Error, "cancelled", message)
}

fn unsuccessful(how: NonSuccessKind, kind: &str, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(how);
    status.set_type(kind).set_message(escape(message));
    status
}

fn write(
    mut suite: TestSuite,
    cases: impl IntoIterator<Item = TestCase>,
    out: &mut dyn Write,
) -> io::Result<()> {
    // GitLab shows only one of the cases that share a name.
    let mut uses = HashMap::new();
    for mut case in cases {
        let count = uses.entry(case.name.to_string()).or_insert(0);
        *count += 1;
        if *count > 1 {
            case.name = format!("{} #{count}", case.name.as_str()).into();
        }
        case.set_classname(SUITE);
        suite.add_test_case(case);
    }
    let mut document = quick_junit::Report::new(SUITE);
    document.add_test_suite(suite);
    document.serialize(out).map_err(io::Error::other)
}
