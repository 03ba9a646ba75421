//! Real applications and libraries under `mpiwhy run`. Debian builds them all for its Open MPI.

use std::fs;

use crate::python::{PYTHON, has_mpi4py};
use testkit::*;

const MPI: Mpi = Mpi::OpenMpi4;

/// Runs a job bare and watched, and returns the results, which must be the same.
#[track_caller]
fn same_results(launch: impl Fn() -> Launch, results: impl Fn(&Job) -> String) -> String {
    let [bare, watched] = [launch(), launch().under_watchdog(&[])].map(|launch| {
        let mut job = launch.start();
        job.finish().success();
        results(&job)
    });
    assert_eq!(bare, watched);
    bare
}

fn heat_amg() -> Option<Program> {
    let has_hypre = fs::exists("/usr/include/hypre/HYPRE.h").unwrap();
    let flags = ["-g", "-O2", "-I/usr/include/hypre", "-lHYPRE"];
    (MPI.is_available() && require(has_hypre, "libhypre-dev"))
        .then(|| MPI.build_with("applications/heat_amg.c", &flags))
}

#[test]
fn hpcc_verifies_alike() {
    if !has_hpcc() {
        return;
    }
    // The rest of its summary is times, or comes of inputs that it seeds from the clock.
    let is_repeatable = |line: &&str| {
        let name = line.split_once('=').map_or("", |(name, _)| name);
        let endings = ["Success", "normI", "norm1", "_Errors", "HPL_N"];
        // The residual's rounding follows the timing of messages, in a bare job too.
        name != "HPL_RnormI" && endings.iter().any(|ending| name.ends_with(ending))
    };
    let summary = |job: &Job| {
        let output = job.read("hpccoutf.txt");
        let lines: Vec<_> = output.lines().filter(is_repeatable).collect();
        lines.join("\n")
    };
    let results = same_results(|| hpcc(300), summary);
    let expected = ["Success=1", "HPL_XnormI=", "MPIRandomAccess_Errors=0"];
    assert_mentions(&results, &expected);
}

#[test]
fn an_mpi4py_program_prints_alike() {
    if !has_mpi4py() {
        return;
    }
    let program = MPI.script("applications/survey.py");
    let launch = || program.launch_behind(3, &[PYTHON]);
    let expected = [
        "cancelled_receive [True, True, True]",
        "polled_reduction [6, 6, 6]",
        "shared_counter [6, 0, 0]",
        "refused_send [True, True, True]",
    ];
    assert_mentions(&same_results(launch, |job| job.read("stdout")), &expected);
}

#[test]
fn boomeramg_solves_alike_to_the_last_bit() {
    let Some(program) = heat_amg() else {
        return;
    };
    let results = same_results(|| program.launch(4), |job| job.read("stdout"));
    assert_mentions(&results, &["step 3: ", "cycles, residual 0x1."]);
}

#[test]
fn the_hypre_rank_that_skips_a_solve_is_named() {
    let Some(program) = heat_amg() else {
        return;
    };
    let mut job = program.launch(4).args(["2"]).under_watchdog(&[]).start();
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(123), "{outcome:?}");
    let mut report: Report = serde_json::from_str(&job.read("report.json")).unwrap();
    report.text = outcome.stderr;
    report.assert_culprits("2");
    report.assert_at("2", &program, "MPI_Barrier(");
    let solve = program.line_of("HYPRE_BoomerAMGSolve(");
    let solve = format!("in HYPRE_BoomerAMGSolve at heat_amg.c:{solve}");
    assert_mentions(&report.verdict.summary, &[&solve]);
    assert_omits(&report.text, &["build with -g"]);
}
