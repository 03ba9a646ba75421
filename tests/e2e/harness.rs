//! The harness cleans up after itself, and hides no skipped test.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use snapshot::Pid;

use testkit::*;

#[test]
fn a_panic_leaves_no_orphan_and_no_file() {
    let job = Launch::script("(setsid sleep 100 & echo $! started); exec sleep 100").start();
    let printed = job.wait_for_output("started", 1);
    let orphan = Pid(printed.split(' ').next().unwrap().parse().unwrap());
    let (command, folder) = (job.pid(), job.folder().to_owned());
    assert!(is_alive(orphan) && is_alive(command));

    let failing_test = AssertUnwindSafe(move || {
        let _job = job;
        panic!("on purpose");
    });
    assert!(catch_unwind(failing_test).is_err());
    assert!(!is_alive(orphan) && !is_alive(command) && !folder.exists());
}

#[test]
fn a_job_and_the_sessions_within_it_are_held_back_but_not_the_tests() {
    let group_of = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/autogroup"));
    // A kernel without such groups goes by niceness alone.
    let Ok(ours) = group_of("self") else { return };
    let job = Launch::script("setsid sleep 100 & echo $! started; wait").start();
    let printed = job.wait_for_output("started", 1);
    let (command, rank) = (job.pid().to_string(), printed.split(' ').next().unwrap());
    for (pid, niceness) in [(&*command, " nice 5\n"), (rank, " nice 12\n")] {
        wait_until(niceness, || group_of(pid).unwrap().ends_with(niceness));
    }
    assert_eq!(group_of("self").unwrap(), ours);
}

on_open_mpi!(a_job_that_ends_gives_its_output);
fn a_job_that_ends_gives_its_output(mpi: Mpi) {
    let outcome = mpi.build("comm_dup.c").start(1).finish();
    assert_eq!(outcome.success(), "rank 0 writes output\n");
}

#[test]
fn a_cluster_test_that_cannot_run_fails_under_ci_and_is_named_elsewhere() {
    let list = tempfile::NamedTempFile::new().unwrap();
    let run = |ci: &str| {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        // With no `unshare` to be found, there are no namespaces.
        tests.env("PATH", "/nonexistent").env("CI", ci);
        tests.env("MPIWHY_TEST_SKIPS", list.path());
        Outcome::of(tests.arg("cluster::"))
    };
    let under_ci = run("true");
    assert_mentions(&under_ci.stdout, &["FAILED. 0 passed", "CI skips no test"]);
    let elsewhere = run("");
    assert_eq!(elsewhere.status, Some(0), "{elsewhere:?}");
    for text in [elsewhere.stderr, std::fs::read_to_string(&list).unwrap()] {
        assert_mentions(&text, &["SKIPPED cluster::"]);
    }
}

#[test]
fn a_wrong_deadlock_fails_a_test_at_any_try() {
    let report = |kind: &str, culprits: &str| {
        let mut report: Report =
            serde_json::from_str(include_str!("../saved/schema-1.json")).unwrap();
        (report.verdict.kind, report.verdict.culprits) = (kind.into(), ranks(culprits));
        report
    };
    let passes = |mut tries: Tries, first, last| {
        let both = AssertUnwindSafe(|| {
            assert!(tries.take(first, |_| false).is_err());
            assert!(tries.take(last, |_| true).is_ok());
        });
        catch_unwind(both).is_ok()
    };
    let (healthy, hung) = (Tries::without_deadlock, Tries::with_deadlock);
    assert!(passes(
        healthy(),
        report("progressing", ""),
        report("stalled", "1")
    ));
    assert!(!passes(
        healthy(),
        report("deadlock", "1"),
        report("stalled", "1")
    ));
    assert!(passes(
        hung(),
        report("deadlock", "1"),
        report("deadlock", "1")
    ));
    assert!(!passes(
        hung(),
        report("deadlock", "0-1"),
        report("deadlock", "1")
    ));
    assert!(!passes(
        hung(),
        report("deadlock", "1"),
        report("stalled", "1")
    ));
}
