//! Hangs of the kinds that people meet, and healthy jobs that look like them.

use std::fs;

use snapshot::Rank;

use testkit::*;

/// Checks a deadlock's culprits and the words that explain it.
#[track_caller]
fn check(mpi: Mpi, file: &str, calls: &[(&str, &str)], culprits: &str, words: &[&str]) {
    let size = calls.iter().map(|(set, _)| ranks(set).len() as u32).sum();
    let job = mpi.build(format!("cases/{file}")).start(size);
    let report = job.await_deadlock(calls);
    report.assert_culprits(culprits);
    assert_mentions(&report.text, &[file]);
    assert_mentions(&report.text, words);
    job.assert_unharmed();
}

/// Attaches until `seen` has held `times` times, never with a deadlock, then lets the job finish.
#[track_caller]
fn check_healthy(mpi: Mpi, file: &str, size: u32, times: u32, seen: impl Fn(&Report) -> bool) {
    let mut job = mpi.build(format!("cases/{file}")).start(size);
    for _ in 0..times {
        job.attach_until(&seen);
    }
    job.assert_unharmed();
    fs::write(job.folder().join("stop"), "").unwrap();
    job.finish().success();
}

on_older_mpis!(halo_exchange);
fn halo_exchange(mpi: Mpi) {
    check(
        mpi,
        "halo_exchange.c",
        &[("0-3", "MPI_Send")],
        "0-3",
        &["tag 11"],
    );
}

on_newer_mpis!(periodic_boundary);
fn periodic_boundary(mpi: Mpi) {
    let calls = [("0,3", "MPI_Waitall"), ("1-2", "MPI_Allreduce")];
    check(
        mpi,
        "periodic_boundary.c",
        &calls,
        "0,3",
        &["499", "504", "505", "500"],
    );
}

on_newer_mpis!(running_histogram);
fn running_histogram(mpi: Mpi) {
    let calls = [("0", "MPI_Reduce"), ("1-3", "MPI_Finalize")];
    check(mpi, "running_histogram.c", &calls, "0", &["MPI_Finalize"]);
}

on_older_mpis!(well_rates);
fn well_rates(mpi: Mpi) {
    check(
        mpi,
        "well_rates.c",
        &[("0-5", "MPI_Allreduce")],
        "1,3-4",
        &["order"],
    );
}

on_mpis!(write_snapshot, open_mpi_4: OpenMpi4, mpich_5: Mpich5, #[ignore] open_mpi_5: OpenMpi5,
    #[ignore] mpich_4: Mpich4);
fn write_snapshot(mpi: Mpi) {
    let calls = [("0,2-3", "MPI_File_write_at_all"), ("1", "MPI_Allreduce")];
    check(mpi, "write_snapshot.c", &calls, "1", &["write_rows"]);
}

// conda-forge's Fortran modules are for another version of gfortran.
on_mpis!(shared_table, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn shared_table(mpi: Mpi) {
    let calls = [("0-1,3", "MPI_Win_fence"), ("2", "MPI_Barrier")];
    check(mpi, "shared_table.f90", &calls, "2", &["window"]);
}

// Eight ranks of MPICH, which never yields, starve a small machine.
on_mpis!(wrap_positions, included: Included, open_mpi_5: OpenMpi5, #[ignore] open_mpi_4: OpenMpi4,
    #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn wrap_positions(mpi: Mpi) {
    let program = mpi.build("cases/wrap_positions.c");
    let job = program.start(8);
    let first = program.line_of("while (*x >= BOX)");
    let report = job.attach_until(|report| {
        let is_in_loop = |group: &Group| group.line == Some(first) || group.line == Some(first + 1);
        report.verdict.kind == "stalled"
            && report.shows(&[("0-4,6-7", "MPI_Allreduce")])
            && report.groups_of(Rank(5)).any(is_in_loop)
    });
    report.assert_culprits("5");
    assert!(report.groups_of(Rank(5)).all(|group| group.call.is_none()));
    job.assert_unharmed();
}

on_older_mpis!(build_mesh);
fn build_mesh(mpi: Mpi) {
    check_healthy(mpi, "build_mesh.c", 4, 1, |report| {
        report.shows(&[("0-1,3", "MPI_Barrier")])
    });
}

on_newer_mpis!(first_answer);
fn first_answer(mpi: Mpi) {
    check_healthy(mpi, "first_answer.c", 3, 1, |report| {
        report.shows(&[("0", "MPI_Waitany"), ("1", "MPI_Recv")])
    });
}

on_mpis!(relay_ring, included: Included, open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5,
    #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn relay_ring(mpi: Mpi) {
    check_healthy(mpi, "relay_ring.c", 4, 5, |report| {
        let is_receiving = |group: &Group| group.call.as_deref() == Some("MPI_Recv");
        report.verdict.kind == "progressing" && report.groups.iter().any(is_receiving)
    });
}
