//! Correct programs whose waits form a cycle, as far as a careless reading goes.

use crate::run::ends_with;
use crate::transports::{OFI, with};
use testkit::*;

/// Checks a job that pauses in these calls until it is told to stop, with a recorder and without.
#[track_caller]
fn check_pause(launch: impl Fn() -> Launch, calls: &[(&str, &str)]) {
    for launch in [launch(), launch().under_watchdog(&[])] {
        let mut job = launch.start();
        job.wait_for_output("paused", 1);
        job.attach_until(|it| it.verdict.kind == "stalled" && it.shows(calls));
        job.stop();
    }
}

/// Attaches to a watched job for as long as its long transfer lasts.
#[track_caller]
fn check_transfer(program: &Program, size: u32, settings: &[(&str, &str)]) {
    let launch = program.launch(size).under_watchdog(&[]);
    let mut job = (settings.iter())
        .fold(launch, |it, (name, value)| it.env(name, value))
        .start();
    job.wait_for_output("started", 1);
    while job.is_running() {
        if let Ok(report) = Report::attach_with(job.pid(), &["--interval=200ms"]) {
            assert!(!report.is_deadlock(), "{}", report.text);
        }
    }
    ends_with(&mut job, 0, "finished");
}

/// One build by default, and all four with `MPIWHY_TEST_ALL`.
macro_rules! first_on {
    ($name:ident, $test:ident: $mpi:ident, $($other_test:ident: $other:ident),*) => {
        on_mpis!($name, $test: $mpi $(, #[ignore] $other_test: $other)*);
    };
}

first_on!(a_task_that_ends_in_a_tail_call_is_not_idle, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5,
    mpich_4: Mpich4, mpich_5: Mpich5);
fn a_task_that_ends_in_a_tail_call_is_not_idle(mpi: Mpi) {
    let program = mpi.build_with("correct/tool_task.c", &["-g", "-O2", "-fopenmp"]);
    check_pause(|| program.launch(2), &[("0-1", "MPI_Recv")]);
}

first_on!(a_library_with_the_name_of_a_transport_is_still_the_users, open_mpi_5: OpenMpi5,
    open_mpi_4: OpenMpi4, mpich_4: Mpich4, mpich_5: Mpich5);
fn a_library_with_the_name_of_a_transport_is_still_the_users(mpi: Mpi) {
    let library = mpi.build_with("correct/notifier.c", &["-O2", "-shared", "-fPIC"]);
    let renamed = library.path.with_file_name("libshm.so");
    std::fs::rename(&library.path, &renamed).unwrap();
    let program = mpi.build_with(
        "correct/library_thread.c",
        &["-O2", renamed.to_str().unwrap()],
    );
    check_pause(|| program.launch(2), &[("0-1", "MPI_Recv")]);
}

first_on!(a_callback_that_ends_in_a_tail_call_is_no_wait, mpich_5: Mpich5, open_mpi_4: OpenMpi4,
    open_mpi_5: OpenMpi5, mpich_4: Mpich4);
fn a_callback_that_ends_in_a_tail_call_is_no_wait(mpi: Mpi) {
    let program = mpi.build("correct/finalize_callback.c");
    check_pause(
        || program.launch(2),
        &[("0", "MPI_Finalize"), ("1", "MPI_Recv")],
    );
}

first_on!(a_send_behind_a_full_queue_waits_for_no_receive, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5,
    mpich_5: Mpich5);
fn a_send_behind_a_full_queue_waits_for_no_receive(mpi: Mpi) {
    let program = mpi.build("correct/busy_bystander.c");
    let launch = || {
        program
            .launch(3)
            .env("OMPI_MCA_btl_vader_free_list_max", "64")
            .env("OMPI_MCA_btl_sm_free_list_max", "64")
    };
    check_pause(launch, &[("0", "MPI_Send"), ("1", "MPI_Recv")]);
}

on_mpis!(a_running_rank_may_revoke_the_communicator, open_mpi_5: OpenMpi5);
fn a_running_rank_may_revoke_the_communicator(mpi: Mpi) {
    let program = mpi.build("correct/revoked.c");
    let launch = || program.launch_behind(3, &["--with-ft", "ulfm"]);
    check_pause(launch, &[("0-1", "MPI_Recv")]);
}

first_on!(a_request_that_may_fail_may_end_a_waitall, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5);
fn a_request_that_may_fail_may_end_a_waitall(mpi: Mpi) {
    let program = mpi.build("correct/late_failure.c");
    check_pause(
        || program.launch(3),
        &[("0", "MPI_Waitall"), ("1", "MPI_Recv")],
    );
}

first_on!(a_message_outlives_its_communicator, mpich_4: Mpich4, open_mpi_4: OpenMpi4,
    open_mpi_5: OpenMpi5, mpich_5: Mpich5);
fn a_message_outlives_its_communicator(mpi: Mpi) {
    check_transfer(&mpi.build("correct/freed_communicator.c"), 2, &[]);
}

first_on!(a_cancel_may_come_too_late, open_mpi_5: OpenMpi5, open_mpi_4: OpenMpi4, mpich_4: Mpich4,
    mpich_5: Mpich5);
fn a_cancel_may_come_too_late(mpi: Mpi) {
    check_transfer(&mpi.build("correct/late_cancel.c"), 2, &[]);
}

first_on!(a_broadcast_need_not_wait_for_every_member, open_mpi_4: OpenMpi4,);
fn a_broadcast_need_not_wait_for_every_member(mpi: Mpi) {
    check_transfer(&mpi.build("correct/slow_broadcast.c"), 3, &[]);
}

on_mpis!(a_long_send_may_be_buffered, mpich_4: Mpich4);
fn a_long_send_may_be_buffered(mpi: Mpi) {
    check_transfer(
        &mpi.build("correct/buffered_exchange.c"),
        2,
        &[("UCX_RNDV_THRESH", "inf")],
    );
}

on_mpis!(a_buffered_send_is_not_the_isend_that_it_resembles, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn a_buffered_send_is_not_the_isend_that_it_resembles(mpi: Mpi) {
    let program = mpi.build_with("correct/buffered_twin.c", &["-g", "-w"]);
    check_pause(
        || program.launch(3),
        &[("0", "MPI_Waitall"), ("1", "MPI_Recv")],
    );
}

on_mpis!(the_launcher_may_make_errors_return, open_mpi_5: OpenMpi5);
fn the_launcher_may_make_errors_return(mpi: Mpi) {
    let program = mpi.build_with("correct/late_failure.c", &["-O2", "-DSET_BY_LAUNCHER"]);
    let launch = || program.launch_behind(3, &["--initial-errhandler", "mpi_errors_return"]);
    check_pause(launch, &[("0", "MPI_Waitall"), ("1", "MPI_Recv")]);
}

first_on!(a_function_with_a_name_like_the_librarys_is_still_the_users, open_mpi_4: OpenMpi4, mpich_5: Mpich5);
fn a_function_with_a_name_like_the_librarys_is_still_the_users(mpi: Mpi) {
    let notifier = fixture("correct/notifier.c");
    let program = mpi.build_with(
        "correct/library_thread.c",
        &[
            "-g",
            "-O2",
            "-Dnotify_later=mca_worker",
            notifier.to_str().unwrap(),
        ],
    );
    check_pause(|| program.launch(2), &[("0-1", "MPI_Recv")]);
}

first_on!(a_profiling_wrapper_waits_in_the_call_that_it_makes, mpich_4: Mpich4, open_mpi_4: OpenMpi4);
fn a_profiling_wrapper_waits_in_the_call_that_it_makes(mpi: Mpi) {
    let program = mpi.build("correct/wrapped_barrier.c");
    check_pause(|| program.launch(3), &[("0-1", "MPI_Recv")]);
}

on_mpis!(a_finished_neighbourhood_collective_holds_nobody, open_mpi_4: OpenMpi4);
fn a_finished_neighbourhood_collective_holds_nobody(mpi: Mpi) {
    let program = mpi.build("correct/finished_neighbour.c");
    let mut job = with(program.launch(3), OFI).under_watchdog(&[]).start();
    job.wait_for_output("paused", 1);
    job.attach_until(|it| it.is_settled("0-1") && it.shows(&[("0", "MPI_Waitall")]));
    job.stop();
}
