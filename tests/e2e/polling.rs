//! Loops that poll a window or a nonblocking collective, and their look-alikes that work.

use crate::run::ends_with;
use testkit::*;

const POLLS: [&str; 8] = [
    "fetch",
    "nap",
    "locked_get",
    "two_flags",
    "swap",
    "request",
    "sync",
    "load",
];
const WORKS: [&str; 7] = [
    "count",
    "sweep",
    "put",
    "changing",
    "compute",
    "take_turns",
    "strided",
];

fn window_loop(mpi: Mpi, way: &str) -> Launch {
    mpi.build("polling/window_loops.c").launch(2).args([way])
}

fn attach_until_it_says(launch: Launch, words: &str) -> Report {
    let job = launch.start();
    let report = job.attach_until(|it| unwrapped(&it.text).contains(words));
    job.assert_unharmed();
    report
}

fn assert_is_polling(mpi: Mpi, way: &str) {
    let words = "STALLED: rank 0 polls a window at window_loops.c:";
    attach_until_it_says(window_loop(mpi, way), words).assert_culprits("0");
    let mut job = window_loop(mpi, way)
        .under_watchdog(&["--stall", "1s"])
        .start();
    assert_mentions(&ends_with(&mut job, 124, "stalled").0.stderr, &[words]);
}

fn assert_is_spared(mpi: Mpi, way: &str) {
    let job = window_loop(mpi, way)
        .under_watchdog(&["--stall", "1s"])
        .start();
    // That is said only of a job that moves after the limit has passed.
    job.wait_for(|| match job.read("stderr") {
        text if text.contains("Rank 1 of a job has been blocked") => Ok(()),
        text => Err(text),
    });
    assert!(job.is_running());
}

on_mpis!(a_loop_that_polls_a_window_is_a_stall, mpich_4: Mpich4, #[ignore] open_mpi_4: OpenMpi4);
fn a_loop_that_polls_a_window_is_a_stall(mpi: Mpi) {
    assert_is_polling(mpi, "fetch");
}

on_mpis!(one_sided_work_is_progress, mpich_4: Mpich4, #[ignore] open_mpi_4: OpenMpi4);
fn one_sided_work_is_progress(mpi: Mpi) {
    assert_is_spared(mpi, "take_turns");
}

on_mpis!(every_way_to_poll_is_told_from_work, #[ignore] mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_5: Mpich5, #[ignore] open_mpi_5: OpenMpi5);
fn every_way_to_poll_is_told_from_work(mpi: Mpi) {
    POLLS.iter().for_each(|way| assert_is_polling(mpi, way));
    WORKS.iter().for_each(|way| assert_is_spared(mpi, way));
}

on_mpis!(a_job_that_moves_shows_its_loop, mpich_4: Mpich4, #[ignore] open_mpi_4: OpenMpi4);
fn a_job_that_moves_shows_its_loop(mpi: Mpi) {
    let job = window_loop(mpi, "count").start();
    job.wait_for_output("ready", 1);
    let words = [
        "PROGRESSING",
        "was blocked there throughout",
        "found rank 0 in one_round",
    ];
    job.attach_until(|report| words.iter().all(|it| unwrapped(&report.text).contains(it)));
    job.assert_unharmed();
}

on_mpis!(the_rank_that_has_not_joined_an_ibarrier_is_blamed, #[ignore] mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn the_rank_that_has_not_joined_an_ibarrier_is_blamed(mpi: Mpi) {
    let launch = mpi.build("polling/find_owners.c").launch(4);
    let report = attach_until_it_says(launch, "not joined MPI_Ibarrier");
    assert_omits(&report.text, &["look deadlocked"]);
}
