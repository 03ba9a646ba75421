//! Waits outside MPI, and how a rank got where it is.

use std::fs;

use nix::sys::signal::{Signal, kill};
use snapshot::{Circumstance, Pid};

use testkit::*;

pub fn outside() -> Program {
    Mpi::Included.build_with("system_waits/outside.c", &["-g", "-O2", "-w", "-fopenmp"])
}

/// A rank for each of `ways`, which `outside.c` lists.
fn start(ways: &[&str]) -> Job {
    outside().launch(ways.len() as u32).args(ways).start()
}

/// Attaches until the text has all of `words`. No report on the way may be of a deadlock.
#[track_caller]
fn await_stall(job: &Job, words: &[&str]) -> Report {
    job.attach_until(|report| {
        report.verdict.kind == "stalled" && words.iter().all(|it| report.text.contains(it))
    })
}

#[test]
fn the_file_or_process_that_a_rank_waits_for_is_named() {
    let job = start(&[
        "stdin", "socket", "child", "fifo", "sleep", "vfork", "barrier",
    ]);
    let address = job.wait_for_output("\n", 1);
    let words = [
        "reading stdin",
        address.trim(),
        "waits for the end of sleep (PID",
        "no process has opened the other end of results.fifo",
        "sleeping",
        "in uninterruptible I/O",
    ];
    await_stall(&job, &words).assert_culprits("0-5");
    job.assert_unharmed();
}

#[test]
fn a_lone_descriptor_is_seen_through_poll_and_select() {
    let job = start(&["poll", "select"]);
    job.attach_until(|report| {
        report
            .text
            .matches("its other end is held by this rank itself")
            .count()
            == 2
    });
}

#[test]
fn a_blocked_write_does_not_return_short() {
    let mut job = start(&["write", "barrier"]);
    await_stall(&job, &["writing to a full pipe", "held by outside (PID"]).assert_culprits("0");
    fs::write(job.folder().join("go"), "").unwrap();
    assert_eq!(job.finish().success(), format!("wrote {}\n", 1 << 20));
}

#[test]
fn the_chain_ends_at_the_holder_of_a_file_lock() {
    let job = start(&["flock", "holder", "barrier"]);
    await_stall(&job, &["table is locked by rank 1"]).assert_culprits("1");
}

#[test]
fn waits_for_threads_that_may_yet_end_are_no_deadlock() {
    let job = start(&["condition", "join", "timed-cycle", "background-cycle"]);
    await_stall(
        &job,
        &[
            "on a condition variable",
            "which is sleeping",
            "waits for a mutex",
        ],
    );
}

#[test]
fn a_mutex_that_a_third_thread_may_unlock_is_no_deadlock() {
    let program = Mpi::Included.build_with("system_waits/gate.c", &["-g", "-pthread"]);
    await_stall(&program.start(1), &["holds while joining a thread"]);
}

#[test]
fn a_cycle_of_mutexes_is_a_deadlock() {
    let report = start(&["barrier", "cycle"]).await_deadlock(&[("0", "MPI_Barrier")]);
    report.assert_culprits("1");
    assert_mentions(
        &report.text,
        &["lock_forwards", "lock_backwards", "in one order"],
    );
}

on_open_mpi!(a_mutex_held_inside_a_collective_closes_a_cycle);
fn a_mutex_held_inside_a_collective_closes_a_cycle(mpi: Mpi) {
    let job = start_cpp(mpi, "two_streams.cpp", "-O2", 3);
    let report = job.await_deadlock(&[("0-2", "MPI_Allreduce")]);
    report.assert_culprits("1");
    assert_mentions(
        &report.text,
        &["holds in MPI_Allreduce at two_streams.cpp:14"],
    );
}

fn start_cpp(mpi: Mpi, file: &str, level: &str, size: u32) -> Job {
    mpi.build_with(format!("system_waits/{file}"), &["-g", level])
        .start(size)
}

on_mpis!(a_destructor_that_runs_for_an_exception_is_told_from_a_plain_call, open_mpi_4: OpenMpi4,
    #[ignore] open_mpi_5: OpenMpi5);
fn a_destructor_that_runs_for_an_exception_is_told_from_a_plain_call(mpi: Mpi) {
    for level in ["-O0", "-O2"] {
        let job = start_cpp(mpi, "timed_solver.cpp", level, 4);
        let report = job.await_deadlock(&[("0-1", "MPI_Barrier"), ("2", "MPI_Allreduce")]);
        let of = |rank| &report.rank(rank).threads[0].circumstances;
        assert_eq!(
            of(2),
            &[Circumstance::Unwinding, Circumstance::Destructor],
            "{level}"
        );
        assert!(
            [0, 1, 3].into_iter().all(|rank| of(rank).is_empty()),
            "{}",
            report.text
        );
    }
}

#[test]
fn handlers_and_stops_are_named() {
    let job = start(&["crash", "signal", "exit", "stop", "barrier"]);
    let words = [
        "crashing with SIGSEGV",
        "in a handler for SIGUSR1",
        "in an exit handler",
        "rank 3 was stopped",
        "MPI_Barrier",
    ];
    await_stall(&job, &words).assert_culprits("0-3");
}

#[test]
fn a_rank_that_was_not_collected_shows_how_it_ended() {
    let job = start(&["barrier", "sleep"]);
    let rank = await_stall(&job, &["sleeping"]).rank(1).pid;
    let send = |pid: Pid, signal| kill(nix::unistd::Pid::from_raw(pid.0), signal).unwrap();
    send(job.pid(), Signal::SIGSTOP);
    send(rank, Signal::SIGKILL);
    await_stall(&job, &["killed by SIGKILL"]).assert_culprits("1");
}

#[test]
fn a_polling_loop_shows_what_it_polls_for_and_proves_nothing() {
    let job = start(&["barrier", "iprobe"]);
    await_stall(&job, &["MPI_Iprobe", "polls", "tag 42"]);
}

#[test]
fn a_loop_that_sleeps_between_tests_is_seen_to_poll() {
    let job = start(&["sleep", "test"]);
    let words = [
        "rank 0 is sleeping",
        "between two polls with MPI_Test",
        "tag 41",
    ];
    await_stall(&job, &words).assert_culprits("0");
}

#[test]
fn a_lock_that_records_no_holder_is_named_by_its_kind() {
    let job = start(&["semaphore", "rwlock", "omp"]);
    await_stall(
        &job,
        &["a semaphore", "a read-write lock", "an OpenMP lock"],
    );
}
