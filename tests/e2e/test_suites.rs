//! Jobs of CTest and pytest: their names in JUnit, and the failures that a hang would hide.

use std::path::Path;

use crate::python::{PYTHON, has_mpi4py};
use testkit::*;

const FAILURE: &str = "at test_totals.py:29: AssertionError: lost https://carol:***@";

/// What `run` prints, and its JUnit report.
fn suite(way: &str) -> Option<(Outcome, String)> {
    let is_installed = Path::new("/usr/lib/python3/dist-packages/pytest").exists();
    (has_mpi4py() && require(is_installed, "python3-pytest")).then(|| {
        let pytest = [PYTHON, "-B", "-m", "pytest", "-p", "no:cacheprovider"];
        let launch = Mpi::OpenMpi4
            .script("suites/test_totals.py")
            .launch_behind(2, &pytest);
        let launch = launch
            .env("WAY", way)
            .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
        let mut job = launch.under_watchdog(&["-o", "report.xml"]).start();
        let mut outcome = job.finish();
        assert_omits(&job.read("report.json"), &["hunter2", "AUTOLOAD"]);
        outcome.stderr = unwrapped(&outcome.stderr);
        (outcome, job.read("report.xml"))
    })
}

#[test]
fn the_failure_of_a_rank_that_has_gone_on_to_a_later_test_is_kept() {
    let Some((outcome, junit)) = suite("later") else {
        return;
    };
    let others = "test_totals.py::test_everywhere at test_totals.py:21: KeyError";
    assert_mentions(
        &outcome.stderr,
        &["test_total, and left it early", FAILURE, others],
    );
    assert_mentions(&junit, &["test_totals.py::test_total\" classname"]);
}

#[test]
#[ignore]
fn every_way_to_leave_a_test_is_told() {
    for (way, words) in [
        ("skip", ["Rank 1 skipped it", "no cells here"]),
        ("teardown", ["is in its teardown", FAILURE]),
        ("finally", ["rank 1 is handling one", FAILURE]),
        ("exit", ["has left it and is exiting", "own output"]),
    ] {
        if let Some((outcome, _)) = suite(way) {
            assert_mentions(&outcome.stderr, &words);
            assert!(way != "exit" || outcome.stdout.contains("AssertionError: lost"));
        }
    }
}

#[test]
fn cases_are_named_after_the_tests_of_ctest() {
    if !require(which::which("cmake").is_ok(), "cmake") {
        return;
    }
    let program = Mpi::Included.build("recv_send.c");
    let script = r#"cmake -DMPIWHY="$1" -DPROGRAM="$2" -S "$3" -B build
        ctest --test-dir build -R alone &
        "$1" run -o report.xml -o report.json -- ctest --test-dir build -R halo; wait"#;
    let launch = Launch::script(script).using(&program).args([mpiwhy_path()]);
    let mut job = launch.args([&program.path, &fixture("suites")]).start();
    job.finish();
    assert_mentions(
        &job.read("report.xml"),
        &["<testcase name=\"halo exchange\""],
    );
    assert_mentions(
        &job.read("build/own.xml"),
        &["<testcase name=\"watched_alone\""],
    );
    assert_omits(&job.read("report.json"), &["private_value"]);
}
