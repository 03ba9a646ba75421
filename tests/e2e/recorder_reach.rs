//! The recorder sees every call, or says that its counts prove nothing.

use snapshot::Flow;

use testkit::*;

pub fn recorded(program: &Program, ranks: u32) -> Launch {
    let preload = concat!("LD_PRELOAD=", env!("RECORDER_LIBRARY"));
    program.launch_behind(ranks, &["env", preload])
}

/// The first report in which these ranks have settled in these calls. None may be a deadlock.
#[track_caller]
fn await_healthy(job: &Job, calls: &[(&str, &str)]) -> Report {
    job.attach_until(|report| {
        assert_ne!(report.verdict.kind, "deadlock", "{}", report.text);
        report.shows(calls) && calls.iter().all(|(ranks, _)| report.is_settled(ranks))
    })
}

on_mpis!(calls_through_plugins_and_handles_are_seen, open_mpi_4: OpenMpi4, mpich_5: Mpich5,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4, #[ignore] intel: Intel);
fn calls_through_plugins_and_handles_are_seen(mpi: Mpi) {
    let [linked, early, late] =
        [(); 3].map(|()| mpi.build_with("recorder/plugin.c", &["-shared", "-fPIC"]));
    let flags = ["-w", "-ldl", linked.path.to_str().unwrap()];
    let program = mpi.build_with("recorder/hidden_calls.c", &flags);
    let mut job = recorded(&program, 3)
        .args([&early.path, &late.path])
        .start();
    let report = await_healthy(&job, &[("0", "MPI_Recv"), ("1", "MPI_Wait")]);
    let history = |rank| report.mpi(rank).history.as_deref().unwrap();
    let counts = |flows: &[Flow]| flows.iter().map(|it| it.sums.count).collect::<Vec<_>>();
    assert!(history(0).is_counted, "{}", report.text);
    assert_eq!(counts(&history(0).sent), [7]);
    assert_eq!(counts(&history(1).received), [7]);
    let collectives = history(0).collectives.iter().map(|it| &*it.name);
    assert_eq!(collectives.collect::<Vec<_>>(), ["MPI_Ibarrier"]);
    job.stop();
}

on_mpis!(a_program_built_for_gprof_is_recorded, open_mpi_4: OpenMpi4);
fn a_program_built_for_gprof_is_recorded(mpi: Mpi) {
    let program = mpi.build_with("recorder/unsafe_order.c", &["-pg"]);
    let mut job = program.launch(2).under_watchdog(&["--strict"]).start();
    assert_eq!(job.finish().status, Some(123));
}

on_mpis!(a_waitall_may_wait_for_an_unknown_request, mpich_5: Mpich5);
fn a_waitall_may_wait_for_an_unknown_request(mpi: Mpi) {
    let mut job = recorded(&mpi.build("recorder/unknown_request.c"), 3).start();
    let report = await_healthy(&job, &[("0", "MPI_Waitall"), ("1", "MPI_Recv")]);
    assert!(report.mpi(0).history.as_ref().unwrap().is_counted);
    job.stop();
}

#[track_caller]
fn assert_counts_are_lost(mpi: Mpi, way: &str, output: &str, call: &str) {
    let program = mpi.build("recorder/lost_counts.c");
    let mut job = recorded(&program, 1).args([way]).start();
    assert_eq!(job.wait_for_output("\n", 1), output);
    let report = job.attach_until(|_| true);
    assert!(!report.mpi(0).history.as_ref().unwrap().is_counted);
    assert_mentions(&report.json, &[&format!("could not follow {call}")]);
    job.stop();
}

on_mpis!(a_vendors_function_works_and_ends_the_counts, open_mpi_4: OpenMpi4);
fn a_vendors_function_works_and_ends_the_counts(mpi: Mpi) {
    assert_counts_are_lost(mpi, "extension", "got 7\n", "MPIX_Gather_init");
}

on_mpis!(freeing_a_cancelled_receive_ends_the_counts, open_mpi_4: OpenMpi4);
fn freeing_a_cancelled_receive_ends_the_counts(mpi: Mpi) {
    assert_counts_are_lost(mpi, "cancel", "got 7\n", "MPI_Request_free");
}

on_mpis!(a_handler_that_may_hide_errors_ends_the_counts, mpich_5: Mpich5);
fn a_handler_that_may_hide_errors_ends_the_counts(mpi: Mpi) {
    assert_counts_are_lost(mpi, "handler", "got 0\n", "MPI_Comm_create_errhandler");
}
