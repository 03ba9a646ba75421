//! The harness cleans up after itself.

use std::panic::{AssertUnwindSafe, catch_unwind};

use snapshot::Pid;

use crate::support::*;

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

on_open_mpi!(a_job_that_ends_gives_its_output);
fn a_job_that_ends_gives_its_output(mpi: Mpi) {
    let outcome = mpi.build("comm_dup.c").start(1).finish();
    assert_eq!(outcome.success(), "rank 0 writes output\n");
}
