//! What `run` and `attach` hand to CI systems.

use std::fs;

use quick_junit::{TestCase, TestCaseStatus};

use testkit::*;

fn cases(xml: &str) -> Vec<TestCase> {
    let mut document = quick_junit::Report::deserialize_from_str(xml).unwrap();
    document.test_suites.remove(0).test_cases
}

#[track_caller]
fn assert_deadlock_of_recv_send(case: &TestCase) {
    let TestCaseStatus::NonSuccess {
        ty, description, ..
    } = &case.status
    else {
        panic!("no failure: {case:?}");
    };
    assert_eq!(ty.as_deref(), Some("deadlock"));
    assert_mentions(description.as_ref().unwrap(), &["recv_send.c:", "tag 41"]);
}

#[test]
fn a_suite_under_github_actions_gets_cases_annotations_and_a_summary() {
    let program = Mpi::Included.build("recv_send.c");
    let suite = r#"exec "$MPIWHY" run -o junit.xml -- sh -c '"$@"; "$@"; true' sh "$@""#;
    let launch = program.launch(2).within_script(suite);
    let mut job = (launch
        .env("MPIWHY", mpiwhy_path())
        .env("GITHUB_ACTIONS", "true"))
    .env("GITHUB_WORKSPACE", env!("CARGO_MANIFEST_DIR"))
    .env("GITHUB_STEP_SUMMARY", "summary.md")
    .start();
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(123), "{outcome:?}");

    let cases = cases(&job.read("junit.xml"));
    let names: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
    assert_eq!(names, ["recv_send", "recv_send #2"]);
    cases.iter().for_each(assert_deadlock_of_recv_send);

    for call in ["MPI_Recv(", "MPI_Send("] {
        let line = program.line_of(call);
        let annotation = format!("\n::error file=fixtures/recv_send.c,line={line},title=");
        assert_eq!(
            outcome.stderr.matches(&annotation).count(),
            2,
            "{outcome:?}"
        );
    }
    assert_eq!(job.read("summary.md").matches("\nDEADLOCK: ").count(), 2);
}

#[test]
fn a_run_without_a_hang_is_one_passing_case_and_no_annotation() {
    let launch = Launch::of([mpiwhy_path(), "run", "-o", "junit.XML", "--", "true"]);
    let launch = launch.env("GITHUB_ACTIONS", "true");
    let mut job = launch.env("GITHUB_STEP_SUMMARY", "summary.md").start();
    let outcome = job.finish();
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
    let cases = cases(&job.read("junit.XML"));
    assert_eq!(cases.len(), 1);
    assert!(matches!(cases[0].status, TestCaseStatus::Success { .. }));
    assert_eq!(job.read("summary.md"), "");
}

#[test]
fn a_programs_name_is_no_workflow_command() {
    let mut program = Mpi::Included.build("recv_send.c");
    let renamed = program.path.with_file_name("##[group]a\n::notice::b");
    fs::rename(&program.path, &renamed).unwrap();
    program.path = renamed;
    let launch = program.launch(2).under_watchdog(&[]);
    let launch = launch.env("GITHUB_ACTIONS", "true");
    let log = launch
        .env("GITHUB_STEP_SUMMARY", "")
        .start()
        .finish()
        .stderr;
    assert_mentions(&log, &[r"group]a\n::notice::b", "\n::error "]);
    let is_foreign = |line: &str| line.trim_start().starts_with("::notice");
    assert!(
        !log.contains("##[") && !log.lines().any(is_foreign),
        "{log}"
    );
}

#[test]
fn attach_writes_junit_and_commands_without_a_verdict_refuse_to() {
    let job = Mpi::Included.build("recv_send.c").start(2);
    job.await_deadlock(&[("0", "MPI_Recv"), ("1", "MPI_Send")]);
    let (pid, file) = (job.pid().to_string(), job.folder().join("junit.xml"));
    let run = |command| mpiwhy(&[command, &pid, "-o", file.to_str().unwrap()]).status;
    assert_eq!(run("stacks"), Some(2));
    assert_eq!(run("attach"), Some(123));
    assert_deadlock_of_recv_send(&cases(&job.read("junit.xml"))[0]);
}
