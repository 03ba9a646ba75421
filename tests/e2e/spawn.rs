//! Jobs of several programs, and of several worlds.

use snapshot::Rank;

use crate::python::{PYTHON, has_mpi4py};
use crate::run::ends_with;
use testkit::*;

const WORKERS: &str = "spawn/workers.c";
const BOTH_RECEIVE: [(&str, &str); 2] = [("0,2", "MPI_Recv"), ("1", "MPI_Finalize")];

fn start(mpi: Mpi, way: &str) -> (Program, Job) {
    let program = mpi.build(WORKERS);
    let job = program.launch(1).args([way]).start();
    (program, job)
}

fn await_stall(job: &Job, calls: &[(&str, &str)], words: &str) -> Report {
    job.attach_until(|it| {
        let text = unwrapped(&it.text);
        it.verdict.kind == "stalled" && it.shows(calls) && text.contains(words)
    })
}

#[track_caller]
fn assert_both_receive(report: &Report, program: &Program) {
    report.assert_culprits("0,2");
    report.assert_at("0", program, "awaits a result");
    report.assert_at("2", program, "awaits a task");
    assert_eq!(report.snapshot.job.spawned, [ranks("1-2")]);
    let needs = ["from spawned rank 1, tag 3", "from rank 0, tag 4"];
    assert_mentions(&report.text, &needs);
}

on_mpis!(a_deadlock_across_worlds_is_proved, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5);
fn a_deadlock_across_worlds_is_proved(mpi: Mpi) {
    let (program, job) = start(mpi, "receive");
    let report = job.await_deadlock(&BOTH_RECEIVE);
    assert_both_receive(&report, &program);
    assert_mentions(&report.text, &["spawned rank 1 has not joined"]);
    let through_a_worker = Report::attach(report.rank(2).pid).unwrap();
    assert_eq!(through_a_worker.snapshot.job.size, 3);
    job.assert_unharmed();
}

on_mpis!(other_worlds_are_inferred, mpich_5: Mpich5, #[ignore] intel: Intel);
fn other_worlds_are_inferred(mpi: Mpi) {
    let program = mpi.build(WORKERS);
    let launch = program.launch(1).args(["receive"]);
    let job = launch.env("I_MPI_FABRICS", "shm:ofi").start();
    let report = await_stall(&job, &BOTH_RECEIVE, "so we inferred them");
    assert_both_receive(&report, &program);
}

on_mpis!(each_spawn_is_a_world, #[ignore] open_mpi_4: OpenMpi4, mpich_5: Mpich5);
fn each_spawn_is_a_world(mpi: Mpi) {
    let (_program, job) = start(mpi, "twice");
    let calls = [("0-1,3", "MPI_Recv"), ("2,4", "MPI_Finalize")];
    let report = job.attach_to_deadlock_until(|it| it.shows(&calls) && it.is_settled("0-1,3"));
    assert_eq!(report.snapshot.job.spawned, [ranks("1-2"), ranks("3-4")]);
    let expected = [
        "from spawned rank 1 of world 2, tag 3",
        "spawned rank 0 of world 1 has not joined",
    ];
    assert_mentions(&report.text, &expected);
}

on_mpis!(a_merged_communicator_has_all_its_members, open_mpi_4: OpenMpi4);
fn a_merged_communicator_has_all_its_members(mpi: Mpi) {
    let (program, job) = start(mpi, "merged");
    let report = job.await_deadlock(&[("0-1", "MPI_Allreduce"), ("2", "MPI_Recv")]);
    report.assert_culprits("2");
    report.assert_at("2", &program, "strays");
    assert_eq!(report.collective_comm(0).members, ranks("0-2"));
}

on_mpis!(a_disconnect_is_not_blamed_on_the_network, open_mpi_4: OpenMpi4);
fn a_disconnect_is_not_blamed_on_the_network(mpi: Mpi) {
    let (_program, job) = start(mpi, "disconnect");
    let calls = [("0", "MPI_Comm_disconnect"), ("1-2", "MPI_Barrier")];
    let report = await_stall(&job, &calls, "may be waiting for the launcher");
    assert_omits(&report.text, &["network"]);
}

on_mpis!(a_wait_for_a_worker_that_has_ended_is_named, open_mpi_4: OpenMpi4);
fn a_wait_for_a_worker_that_has_ended_is_named(mpi: Mpi) {
    let (_program, job) = start(mpi, "finalize");
    let report = await_stall(&job, &[("0", "MPI_Recv")], "may be ending or have ended");
    report.assert_culprits("0");
}

on_mpis!(a_spawn_waits_for_its_workers_to_start, open_mpi_4: OpenMpi4);
fn a_spawn_waits_for_its_workers_to_start(mpi: Mpi) {
    let (program, job) = start(mpi, "late");
    let report = await_stall(
        &job,
        &[("0", "MPI_Comm_spawn")],
        "spawned ranks 0-1 are not in it",
    );
    report.assert_culprits("1-2");
    report.assert_at("1-2", &program, "never starts");
}

on_mpis!(a_singleton_and_its_workers_are_one_job, open_mpi_4: OpenMpi4);
fn a_singleton_and_its_workers_are_one_job(mpi: Mpi) {
    let program = mpi.build(WORKERS);
    let job = Launch::of([&program.path]).using(&program);
    let job = job.args(["receive"]).start();
    assert_both_receive(&job.await_deadlock(&BOTH_RECEIVE), &program);
}

on_mpis!(the_watchdog_proves_a_deadlock_across_worlds, open_mpi_4: OpenMpi4);
fn the_watchdog_proves_a_deadlock_across_worlds(mpi: Mpi) {
    let program = mpi.build(WORKERS);
    let launch = program.launch(1).args(["receive"]);
    let (_, report) = ends_with(&mut launch.under_watchdog(&[]).start(), 123, "deadlock");
    assert_eq!(report["verdict"]["culprits"], "0,2");
}

#[test]
fn a_barrier_in_one_task_of_a_pool_is_the_culprit() {
    if !has_mpi4py() {
        return;
    }
    let program = Mpi::OpenMpi4.script("spawn/pool.py");
    let job = program.launch_behind(1, &[PYTHON]).start();
    let report = await_stall(&job, &[], "is in MPI_Barrier at pool.py");
    let worker = report.verdict.culprits.first().unwrap();
    assert!(worker > Rank(0) && report.verdict.culprits.len() == 1);
    report.assert_at(&worker.to_string(), &program, "Barrier(");
    let headline = format!("STALLED: spawned rank {} is", worker.0 - 1);
    assert_mentions(&report.text, &[&headline]);
}

#[test]
fn workers_on_other_hosts_are_numbered_alike() {
    let Some(cluster) = Cluster::start("root") else {
        return;
    };
    let program = Mpi::OpenMpi4.build(WORKERS);
    std::fs::copy(&program.path, cluster.file("workers")).unwrap();
    // The parent is beside the launcher, so no rank of its world is missing.
    let command = "mpiexec.openmpi -host head,n1,n2 -n 1 ./workers receive";
    let _job = cluster.launch("job", command);
    let report = cluster.attach_until("", Tries::with_deadlock(), Report::is_deadlock);
    assert_both_receive(&report, &program);
    let hosts = [0, 1, 2].map(|rank| &*report.rank(rank).host);
    assert_eq!(hosts, ["head", "n1", "n2"]);
}

#[test]
fn hydras_workers_are_found_on_other_hosts() {
    let available = Mpi::Mpich5.is_available();
    let Some(cluster) = available.then(|| Cluster::start("root")).flatten() else {
        return;
    };
    let program = Mpi::Mpich5.build(WORKERS);
    std::fs::copy(&program.path, cluster.file("workers")).unwrap();
    let command = "env LD_LIBRARY_PATH=/run/cache/mpich-5/lib /run/cache/mpich-5/bin/mpiexec \
                   -hosts n1,n2 -n 1 ./workers receive";
    let _job = cluster.launch("job", command);
    let is_whole = |it: &Report| it.shows(&BOTH_RECEIVE) && it.verdict.culprits.len() == 2;
    let report = cluster.attach_until("$(cat job.pid)", Tries::without_deadlock(), is_whole);
    assert_both_receive(&report, &program);
}

on_mpis!(each_program_of_a_launch_is_named, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn each_program_of_a_launch_is_named(mpi: Mpi) {
    let program = mpi.build("comm_dup.c");
    let other = program.path.with_file_name("ocean");
    std::fs::copy(&program.path, &other).unwrap();
    let job = program.launch(1).args([":", "-n", "2"]).args([&other]);
    let job = job.start();
    let report = job.attach_to_deadlock_until(|it| it.snapshot.ranks.len() == 3);
    let expected = "3 ranks of comm_dup (rank 0) and ocean (ranks 1-2)";
    assert_mentions(&report.text, &[expected]);
    let listed = format!("comm_dup [0], {} [1-2]", other.display());
    assert_mentions(&mpiwhy(&["jobs"]).success(), &[&listed]);
}
