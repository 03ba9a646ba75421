//! What CI systems read, for sketched jobs.

use std::fs;
use std::path::Path;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};

use crate::formats::github::{Step, defuse};
use crate::formats::text::{self, page::colourless};
use crate::formats::{Options, Subject, junit};
use crate::report::Report;
use crate::report::run::{DiagnosedJob, Ending, Outcome, Trigger};
use testkit::sketch::sketch;

const DEADLOCK: &str = "0: Recv from 1 tag 4; at main:20 collect:7
                        1: Recv from 0 tag 5; at main:22
                        2: Barrier; at main:30";
const AWKWARD: &str = "::x\n::error::<a b=\"&\">]]>\0\x1b[\u{ffff} ```` ##[group]%0A,é";

/// The sketch's report, with other names for its source file and its function `collect`.
fn renamed(file: &Path, function: &str) -> Report {
    let quoted = |text| serde_json::to_string(text).unwrap();
    let json = serde_json::to_string(&sketch(DEADLOCK)).unwrap();
    let json = json.replace("\"/src/app.c\"", &quoted(file.to_str().unwrap()));
    let json = json.replace("\"collect\"", &quoted(function));
    let mut snapshot: snapshot::Snapshot = serde_json::from_str(&json).unwrap();
    snapshot.job.program = Some(format!("/bin/{function}"));
    Report::new(snapshot)
}

fn finding(trigger: Trigger, report: Report) -> DiagnosedJob {
    DiagnosedJob {
        trigger,
        after: Default::default(),
        report,
    }
}

fn cases(outcome: &Outcome) -> Vec<TestCase> {
    let mut bytes = Vec::new();
    junit::write(Subject::Run(outcome), &Options::default(), &mut bytes).unwrap();
    let xml = String::from_utf8(bytes).unwrap();
    let is_forbidden = |it| matches!(it, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    assert!(!xml.contains(is_forbidden), "{xml:?}");
    let mut document = quick_junit::Report::deserialize_from_str(&xml).unwrap();
    document.test_suites.remove(0).test_cases
}

fn result(case: &TestCase) -> String {
    match &case.status {
        TestCaseStatus::Success { .. } => "passed".to_owned(),
        TestCaseStatus::Skipped { .. } => "skipped".to_owned(),
        TestCaseStatus::NonSuccess { kind, ty, .. } => {
            let is_error = *kind == NonSuccessKind::Error;
            let how = if is_error { "error" } else { "failure" };
            format!("{how}: {}", ty.as_deref().unwrap())
        }
    }
}

#[test]
fn each_finding_is_a_case_with_a_name_of_its_own() {
    let triggers = [Trigger::Deadlock, Trigger::Stall, Trigger::Cancellation];
    let findings = triggers.map(|it| finding(it, renamed("app.c".as_ref(), "solver")));
    let outcome = Outcome {
        findings: findings.into(),
        ..Outcome::default()
    };
    let cases = cases(&outcome);
    let seen = cases.iter().map(|it| (it.name.as_str(), result(it)));
    let expected = [
        ("solver", "failure: deadlock"),
        ("solver #2", "failure: stalled"),
        ("solver #3", "error: cancelled"),
    ];
    itertools::assert_equal(seen, expected.map(|(name, it)| (name, it.to_owned())));
}

#[test]
fn without_findings_the_command_is_the_case() {
    for (ending, unwatched, expected) in [
        (Ending::Exited(0), None, "passed"),
        (Ending::Exited(0), Some("no leave to trace"), "skipped"),
        (Ending::TimedOut, None, "failure: timeout"),
        (Ending::Cancelled(143), None, "error: cancelled"),
    ] {
        let outcome = Outcome {
            command: vec!["ctest".to_owned(), "-j2".to_owned()],
            ending,
            unwatched: unwatched.map(str::to_owned),
            ..Outcome::default()
        };
        let [case] = &cases(&outcome)[..] else {
            panic!("not one case");
        };
        assert_eq!(
            (case.name.as_str(), &*result(case)),
            ("ctest -j2", expected)
        );
    }
}

#[test]
fn one_look_fails_unless_the_job_progresses() {
    let xml = |job| {
        let report = Report::new(sketch(job));
        colourless(|out| junit::write(Subject::Job(&report), &Options::default(), out))
    };
    assert!(xml(DEADLOCK).contains(r#"type="deadlock">DEADLOCK: ranks 0 and 1"#));
    assert!(xml("0-1: Barrier; moved").contains(r#"tests="1" skipped="0" failures="0""#));
}

#[test]
fn any_name_gives_valid_xml() {
    let outcome = Outcome {
        command: vec![AWKWARD.to_owned()],
        unwatched: Some(AWKWARD.to_owned()),
        findings: vec![finding(
            Trigger::Deadlock,
            renamed(AWKWARD.as_ref(), AWKWARD),
        )],
        ..Outcome::default()
    };
    let cases = cases(&outcome);
    assert_eq!(cases.len(), 2);
    for case in cases {
        assert!(case.name.contains(r#"<a b="&">]]>\0"#), "{:?}", case.name);
    }
}

fn step_in(folder: &Path) -> Step {
    Step {
        workspace: Some(folder.canonicalize().unwrap()),
        summary: Some(folder.join("summary.md")),
    }
}

#[test]
fn the_culprits_lines_are_annotated_by_their_paths_in_the_workspace() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("build")).unwrap();
    fs::write(folder.path().join("a,b:100%.c"), "").unwrap();
    let absolute = folder.path().join("build/../a,b:100%.c");
    for file in [absolute.as_path(), "./a,b:100%.c".as_ref()] {
        let text = step_in(folder.path()).annotations(&renamed(file, "solver"));
        let (heads, messages): (Vec<_>, Vec<_>) =
            text.lines().filter_map(|it| it.rsplit_once("::")).unzip();
        let head = |line| {
            let title = "title=mpiwhy%3A deadlock%2C solver";
            format!("::error file=a%2Cb%3A100%25.c,line={line},{title}")
        };
        assert_eq!(heads, [head(7), head(22)]);
        assert!(messages[0].contains("%0ARank 0, in MPI_Recv%0A  needs a message from rank 1"));
    }
}

#[test]
fn a_file_outside_the_workspace_gives_one_annotation_with_no_place() {
    let folder = tempfile::tempdir().unwrap();
    let text = step_in(folder.path()).annotations(&renamed(file!().as_ref(), AWKWARD));
    assert!(text.starts_with("::error title=mpiwhy%3A deadlock%2C %3A%3Ax\\n"));
    assert!(text.lines().count() == 1 && !text.contains("##["), "{text}");
}

#[test]
fn no_text_starts_a_command() {
    let text = "a::b\n  ::error::x\n\x1b[1m::y\x1b[0m\nz ##[group]\n";
    let expected = "a::b\n  \\::error::x\n\x1b[1m\\::y\x1b[0m\nz ##\\u005bgroup]\n";
    assert_eq!(defuse(text), expected);
}

#[test]
fn the_summary_grows_by_fenced_diagnoses_up_to_its_limit() {
    let folder = tempfile::tempdir().unwrap();
    let (step, path) = (step_in(folder.path()), folder.path().join("summary.md"));
    let report = renamed("app.c".as_ref(), "a````<b>");
    fs::write(&path, "earlier").unwrap();
    let text = colourless(|out| text::diagnosis(&report, &Options::default(), out));
    step.summarize(&report, &text).unwrap();
    let summary = fs::read_to_string(&path).unwrap();
    let start = "earlier\n### mpiwhy: deadlock, ````` a````<b> `````\n\n`````text\nDEADLOCK: ";
    assert!(summary.starts_with(start), "{summary}");
    assert!(summary.ends_with("\n`````\n"), "{summary}");

    assert!(step.summarize(&report, &"x".repeat(1 << 20)).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), summary);
}
