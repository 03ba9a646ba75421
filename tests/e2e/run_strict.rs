//! `run --strict` must not pass a job that it did not check.

use crate::run::ends_with;
use testkit::*;

/// Two ranks of `moods.c`, each behind a shell that first runs `wrapper`.
fn wrapped(mpi: Mpi, wrapper: &str, mood: &str) -> Launch {
    let program = mpi.build("run/moods.c");
    let script = format!(r#"{wrapper}; exec "$0" {mood}"#);
    let launch = Launch::of(mpi.tool("mpiexec")).args(["-n", "2", "sh", "-c", &script]);
    launch.args([&program.path]).using(&program)
}

#[track_caller]
fn assert_unchecked(launch: Launch, ranks: &str) -> Outcome {
    let mut job = launch.under_watchdog(&["--strict"]).start();
    let (outcome, report) = ends_with(&mut job, 125, "finished");
    assert_eq!(report["run"]["unchecked"], ranks, "{outcome:?}");
    outcome
}

on_mpis!(a_job_that_was_checked_passes, included: Included, mpich_4: Mpich4, open_mpi_4: OpenMpi4);
fn a_job_that_was_checked_passes(mpi: Mpi) {
    let launch = wrapped(mpi, ":", "well");
    let mut job = launch
        .under_watchdog(&["--strict", "--repeat", "2"])
        .start();
    let (outcome, _) = ends_with(&mut job, 0, "finished");
    assert!(!outcome.stderr.contains("--strict"));
}

on_mpis!(ranks_that_lost_the_recorder_are_named, mpich_4: Mpich4, open_mpi_4: OpenMpi4);
fn ranks_that_lost_the_recorder_are_named(mpi: Mpi) {
    let outcome = assert_unchecked(wrapped(mpi, "unset LD_PRELOAD", "well"), "0-1");
    assert_mentions(&outcome.stderr, &["did not check ranks 0-1", "LD_PRELOAD"]);
}

#[test]
fn one_rank_that_lost_its_setting_is_named_however_short_the_job() {
    let wrapper = "[ $MPIWHY_RANK = 0 ] || unset MPIWHY_STRICT";
    assert_unchecked(wrapped(Mpi::Included, wrapper, "well"), "1");
}

#[test]
fn a_helper_that_never_starts_mpi_needs_no_strict_mode() {
    let launch = wrapped(Mpi::Included, r#"env -u MPIWHY_STRICT "$0" helper"#, "well");
    let mut job = launch.under_watchdog(&["--strict"]).start();
    ends_with(&mut job, 0, "finished");
}

on_mpis!(a_job_that_is_strict_in_part_is_given_up_and_not_accused, mpich_4: Mpich4);
fn a_job_that_is_strict_in_part_is_given_up_and_not_accused(mpi: Mpi) {
    let wrapper = "[ $PMI_RANK = 0 ] || unset LD_PRELOAD";
    let outcome = assert_unchecked(wrapped(mpi, wrapper, "busy"), "1");
    assert!(!outcome.stderr.contains("DEADLOCK"));
}

#[test]
fn a_command_with_no_rank_cannot_pass_but_keeps_its_own_failure() {
    let outcome = assert_unchecked(Launch::of(["true"]), "");
    assert_mentions(&outcome.stderr, &["checked nothing"]);
    let mut job = Launch::script("exit 9")
        .under_watchdog(&["--strict"])
        .start();
    ends_with(&mut job, 9, "finished");
}
