//! Jobs that mpiwhy may not trace. A seccomp filter stands in for Yama, which `scripts/test-yama` has.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;
use snapshot::Missing;

use crate::run::{ends_with, in_mood, ready};
use testkit::*;

fn watched(launch: Launch, options: &[&str]) -> Job {
    let job = launch.under_watchdog(options).refusing("tracing").start();
    job.refusing("tracing")
}

fn has_gap(report: &Report, missing: Missing) -> bool {
    report.snapshot.gaps.iter().any(|it| it.missing == missing)
}

on_mpis!(run_proves_a_deadlock_with_its_lines, included: Included, open_mpi_4: OpenMpi4,
    mpich_5: Mpich5, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4,
    #[ignore] intel: Intel);
fn run_proves_a_deadlock_with_its_lines(mpi: Mpi) {
    let program = mpi.build("untraced/standoff.c");
    let mut job = watched(program.launch(2), &[]);
    let (outcome, _) = ends_with(&mut job, 123, "deadlock");
    let report: Report = serde_json::from_str(&job.read("report.json")).unwrap();
    report.assert_at("0", &program, "MPI_Sendrecv_replace(");
    report.assert_at("1", &program, "MPI_Finalize(");
    assert_eq!(report.snapshot.gaps.len(), 1, "{}", outcome.stderr);
    assert!(has_gap(&report, Missing::Untraced), "{}", outcome.stderr);
    let library = report.snapshot.job.library.unwrap();
    assert!(library.version.is_some_and(|it| it.contains('.')));
}

#[test]
fn children_leave_the_ledger_alone_and_reading_it_takes_no_memory() {
    let program = Mpi::Included.build_with("untraced/standoff.c", &["-g", "-DFORK"]);
    let job = program.start(2).refusing("tracing");
    let ledger = format!("/proc/{}/fd/256", ready(&job, 2)[0]);
    let report = job.await_deadlock(&[("0", "MPI_Sendrecv_replace"), ("1", "MPI_Finalize")]);
    report.assert_at("0", &program, "MPI_Sendrecv_replace(");
    assert!(has_gap(&report, Missing::Untraced), "{}", report.text);
    let file = fs::metadata(ledger).unwrap();
    assert!(file.len() > 10 << 20 && file.blocks() * 512 < 100 << 10);
}

#[test]
fn a_working_job_is_progressing_and_finishes() {
    let mut job = watched(in_mood(Mpi::Mpich5, "busy"), &["--stall", "20s"]);
    ready(&job, 2);
    let report = job.attach_until(|it| it.verdict.kind == "progressing");
    assert!(has_gap(&report, Missing::Untraced), "{}", report.text);
    fs::write(job.folder().join("finish"), "").unwrap();
    let (outcome, _) = ends_with(&mut job, 0, "finished");
    assert_omits(&outcome.stderr, &["forbidden"]);
}

/// Both ranks seem to wait for each other in these calls.
#[track_caller]
fn check_is_only_stalled(program: &Program, first: &str, gap: Missing) {
    let mut job = watched(program.launch(2), &[]);
    job.wait_for_output("paused", 1);
    let calls = [("0", first), ("1", "MPI_Recv")];
    let report = job.attach_until(|it| it.verdict.kind == "stalled" && it.shows(&calls));
    assert!(has_gap(&report, gap), "{}", report.text);
    fs::write(job.folder().join("stop"), "").unwrap();
    assert_ne!(job.finish().status, Some(123));
}

#[test]
fn a_callback_in_finalize_is_no_deadlock() {
    let program = Mpi::Mpich5.build("correct/finalize_callback.c");
    check_is_only_stalled(&program, "MPI_Finalize", Missing::UnseenCallback);
}

#[test]
fn an_error_handler_is_no_deadlock() {
    let program = Mpi::OpenMpi4.build_with("untraced/detours.c", &["-g", "-DHANDLER"]);
    check_is_only_stalled(&program, "MPI_Recv", Missing::UnseenCallback);
}

#[test]
fn a_signal_handler_is_no_deadlock() {
    for flag in ["-g", "-DFLAGS=SA_NODEFER|SA_RESETHAND"] {
        let program = Mpi::Included.build_with("untraced/detours.c", &[flag]);
        let job = program.start(2).refusing("tracing");
        job.wait_for_output("paused", 1);
        let report = job.attach_until(|it| it.verdict.kind == "stalled");
        assert!(has_gap(&report, Missing::UnseenSignalHandler), "{flag}");
    }
}

#[test]
fn a_jump_out_of_a_call_is_no_deadlock() {
    let job = Mpi::Included.build("jumps_out.c").start(2);
    let job = job.refusing("tracing");
    job.wait_for_output("gave up", 2);
    let report = job.attach_until(|it| it.verdict.kind == "stalled");
    assert!(has_gap(&report, Missing::UnseenJump), "{}", report.text);
}

#[test]
fn a_thread_of_the_programs_is_not_taken_for_the_librarys() {
    let notifier = fixture("correct/notifier.c");
    let flags = ["-g", "-pthread", notifier.to_str().unwrap()];
    let program = Mpi::OpenMpi4.build_with("correct/library_thread.c", &flags);
    check_is_only_stalled(&program, "MPI_Recv", Missing::Untraced);
}

#[test]
fn a_ledger_that_is_refused_or_closed_costs_the_job_nothing() {
    let program = Mpi::Included.build("untraced/descriptors.c");
    let alone = || Launch::of([&program.path]);
    let limited = |limit| alone().within_script(&format!(r#"ulimit {limit}; exec "$@""#));
    for (launch, expected) in [
        (alone(), "shared"),
        (limited("-f 100"), "private"),
        (limited("-n 16"), "private"),
        (alone().refusing("memfd_create"), "private"),
    ] {
        let stdout = launch.start().finish().success();
        assert_eq!(stdout, format!("{expected}\nsum 1\n"));
    }
}

#[test]
fn a_rank_without_a_shared_ledger_says_why() {
    let launch = in_mood(Mpi::Included, "deadlock").within_script(r#"ulimit -n 99; exec "$@""#);
    let job = launch.start().refusing("tracing");
    ready(&job, 2);
    let complaint = job.attach().err().unwrap();
    assert_mentions(&complaint, &["shares no record", "ulimit -n"]);
}

#[test]
fn doctor_tells_what_it_tried() {
    let (us, json) = (mpiwhy_path(), "--format=json");
    let (mpicc, mpiexec) = (format!("{us} mpicc"), format!("{us} mpiexec"));
    let doctor = || Launch::of([us, "doctor", json, "--mpicc", &mpicc, "--mpiexec", &mpiexec]);
    for (launch, traces) in [(doctor(), true), (doctor().refusing("tracing"), false)] {
        let found: Value = serde_json::from_str(&launch.start().finish().success()).unwrap();
        assert_eq!(found["traces_child"], traces, "{found:#}");
        assert_eq!(found["ledger_obstacle"], Value::Null, "{found:#}");
        if !traces {
            assert_eq!(found["traces_unrelated"], false);
            assert_mentions(&found["tracing_obstacle"].to_string(), &["seccomp"]);
        }
        for check in found["checks"].as_array().unwrap() {
            let is_read = traces || check["name"] != "stacks";
            assert_eq!(check["answer"] == "yes", is_read, "{found:#}");
        }
    }
}
