//! Ranks with several threads, waits in a language's runtime, and tail calls.

use crate::python::{PYTHON, has_mpi4py};
use testkit::*;

/// Attaches until the whole text has all of `words`. No report on the way may be of a deadlock.
#[track_caller]
fn await_stall(job: &Job, words: &[&str]) -> Report {
    job.wait_for(|| {
        let report = Report::attach_with(job.pid(), &["--full", "--interval", "300ms"])?;
        assert!(!report.is_deadlock(), "{}", report.text);
        let text = unwrapped(&report.text);
        match words.iter().all(|it| text.contains(it)) {
            true => Ok(report),
            false => Err(report.text),
        }
    })
}

fn teams(ways: &[&str]) -> Job {
    let program = Mpi::OpenMpi4.build_with("threads/teams.c", &["-g", "-O2", "-fopenmp"]);
    program.launch(ways.len() as u32).args(ways).start()
}

#[test]
fn waits_in_openmp_are_named_even_after_a_tail_call() {
    if !Mpi::OpenMpi4.is_available() {
        return;
    }
    let job = teams(&[
        "critical",
        "main-at-barrier",
        "lock",
        "retry",
        "worker-receives",
        "slow",
        "none",
    ]);
    let words = [
        "in rank 0, a thread is inside a critical section and waiting at an OpenMP barrier",
        "waiting to enter an OpenMP critical section",
        "rank 1 waiting at an OpenMP barrier barrier_by_tail_call teams.c:30",
        "rank 2 waiting for an OpenMP lock lock_twice teams.c:48",
        "its child processes keep ending and being replaced",
        "rank 4 MPI_Recv",
        "rank 5 sleeping slow_worker",
    ];
    await_stall(&job, &words).assert_culprits("0-3,5");
}

#[test]
fn waits_in_pythons_library_are_named() {
    if !has_mpi4py() {
        return;
    }
    let ways = ["lock", "join", "future", "lost_task", "barrier"];
    let program = Mpi::OpenMpi4.script("threads/waits.py");
    let job = program.launch_behind(5, &[PYTHON]).args(ways).start();
    let words = [
        "rank 0 waiting for a Python lock",
        "rank 1 joining a thread",
        "rank 1 waiting for an item from a Python queue",
        "rank 2 waiting for a Python executor's tasks",
        "rank 2 waiting on a Python event",
        "which has replaced a worker that ended",
        "rank 4 MPI_Barrier",
    ];
    await_stall(&job, &words).assert_culprits("0-3");
}

on_mpis!(recursive_io_is_named, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn recursive_io_is_named(mpi: Mpi) {
    let job = mpi
        .build_with("threads/water_budget.f90", &["-g", "-O2"])
        .start(3);
    let text = unwrapped(&job.await_deadlock(&[("0-1", "MPI_Allreduce")]).text);
    assert_mentions(
        &text,
        &[
            "recursive I/O",
            "at water_budget.f90:9",
            "at water_budget.f90:26",
        ],
    );
}

on_mpis!(a_fortran_program_that_ends_in_a_tail_call_shows_that_line,
    #[ignore] open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn a_fortran_program_that_ends_in_a_tail_call_shows_that_line(mpi: Mpi) {
    let program = mpi.build_with("threads/newton_steps.f90", &["-g", "-O2"]);
    let mut job = program.launch(2).under_watchdog(&[]).start();
    let text = unwrapped(&job.finish().stderr);
    assert_mentions(&text, &["→ MPI_Finalize at newton_steps.f90:38"]);
    assert!(!text.contains("newton_steps.f90:27"), "{text}");
}

on_mpis!(a_tail_call_has_its_own_line_or_none, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn a_tail_call_has_its_own_line_or_none(mpi: Mpi) {
    let program = mpi.build_with("threads/tail_calls.cpp", &["-g", "-O2"]);
    let calls = [
        ("0", "MPI_Wait"),
        ("1", "MPI_Ssend"),
        ("2", "MPI_Bcast"),
        ("3", "MPI_Probe"),
    ];
    let report = program.start(4).await_deadlock(&calls);
    report.assert_at("0", &program, "MPI_Wait");
    report.assert_at("1", &program, "MPI_Ssend");
    report.assert_at("3", &program, "MPI_Probe");
    let mut unsure = report.groups_of(snapshot::Rank(2));
    assert!(unsure.all(|it| it.line.is_none()), "{}", report.text);
}
