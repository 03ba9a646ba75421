//! Ranks in containers, seen from outside.

use std::fs;

use super::await_deadlock_of;
use super::solver::Solver;
use testkit::*;

on_newer_mpis!(ranks_with_their_own_pids_and_files);
fn ranks_with_their_own_pids_and_files(mpi: Mpi) {
    if !has_namespaces() {
        return announce_skip("namespaces");
    }
    // Each rank is PID 1, and finds its files at paths where we see those of another build.
    let (solver, edited) = (Solver::build(mpi), Solver::edited(mpi));
    let mut script = String::new();
    for (ours, decoy) in [
        (&solver.program.path, &edited.program.path),
        (&solver.library.path, &edited.library.path),
    ] {
        let hidden = ours.with_extension("hidden");
        fs::rename(ours, &hidden).unwrap();
        fs::rename(decoy, ours).unwrap();
        script += &format!("mount --bind {} {} && ", hidden.display(), ours.display());
    }
    script += r#"exec "$0""#;
    let container = [
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        &script,
    ];
    let launch = solver.program.launch_behind(2, &container);
    // UCX would open a peer's memory through /proc.
    let job = launch.env("UCX_POSIX_USE_PROC_LINK", "n").start();
    solver.assert_explained(&await_deadlock_of("0-1", &job, job.pid()));
    job.assert_unharmed();
}

#[test]
fn a_whole_job_in_a_container_is_reported_by_our_pids() {
    if !has_namespaces() {
        return announce_skip("namespaces");
    }
    let solver = Solver::build(Mpi::Included);
    let job = solver.program.launch(2).with_private_pids().start();
    let report = await_deadlock_of("0-1", &job, job.ancestor());
    solver.assert_explained(&report);
    let family = descendants(job.ancestor());
    assert!((0..2).all(|rank| family.contains(&report.rank(rank).pid)));
}
