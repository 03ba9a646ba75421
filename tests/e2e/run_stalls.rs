//! Stalls that the watchdog must not end: unasked, or where it cannot see progress.

use std::fs;
use std::time::Duration;

use crate::run::{ends_with, in_mood, open_gate, ready, report};
use testkit::*;

const UNSEEN: &str = "progress of a job cannot be seen";

fn await_stderr(job: &Job, words: &str) {
    job.wait_for(|| match job.read("stderr") {
        text if text.contains(words) => Ok(()),
        text => Err(text),
    });
}

/// The job must wait at the FIFO `gate`.
#[track_caller]
fn assert_spared(launch: Launch, reason: &str) {
    let mut job = launch.under_watchdog(&["--stall", "1s"]).start();
    await_stderr(&job, reason);
    let _gate = open_gate(&job);
    let (outcome, _) = ends_with(&mut job, 0, "finished");
    assert_eq!(outcome.stderr.matches(reason).count(), 1, "{outcome:?}");
    assert_mentions(&outcome.stderr, &[UNSEEN]);
}

on_mpis!(ranks_past_finalize_are_spared, included: Included, #[ignore] mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn ranks_past_finalize_are_spared(mpi: Mpi) {
    assert_spared(in_mood(mpi, "lingering"), "past MPI_Finalize");
}

on_mpis!(a_job_that_uses_no_mpi_is_spared, mpich_4: Mpich4);
fn a_job_that_uses_no_mpi_is_spared(mpi: Mpi) {
    let launch = Launch::of(mpi.tool("mpiexec")).args(["-n", "2", "sh", "-c", ": < gate"]);
    let launch = launch.within_script(r#"mkfifo gate; exec "$@""#);
    assert_spared(launch, "is seen to use MPI");
}

#[test]
fn worlds_of_one_are_spared() {
    if !Mpi::Mpich4.is_available() {
        return;
    }
    // MPICH does not understand the included launcher.
    let program = Mpi::Mpich4.build("run/moods.c");
    let script = r#"mkfifo gate; exec "$1" mpiexec -n 2 "$2" slow"#;
    let launch = Launch::script(script)
        .args([mpiwhy_path()])
        .args([&program.path]);
    assert_spared(launch.using(&program), "launcher of another MPI");
}

#[test]
fn a_launcher_whose_ranks_are_not_its_descendants_is_spared() {
    // As Intel's does under Slurm, it only waits for srun.
    let script = r#"mkfifo gate; cp /bin/sh mpiexec; cp /bin/sh srun
        exec ./mpiexec -c "./srun -c ': < gate' -N 1 hydra_bstrap_proxy; exit""#;
    assert_spared(Launch::script(script), "none of its ranks can be found");
}

on_mpis!(a_parent_is_spared_while_its_workers_work, open_mpi_4: OpenMpi4);
fn a_parent_is_spared_while_its_workers_work(mpi: Mpi) {
    let launch = mpi.build("run/team.c").launch(1);
    let mut job = launch.under_watchdog(&["--stall", "3s"]).start();
    job.wait_for_output("worked", 2);
    assert!(!job.read("stderr").contains("STALLED"));
    fs::write(job.folder().join("rest"), "").unwrap();
    ends_with(&mut job, 123, "deadlock");
}

on_mpis!(unasked_a_stall_is_reported_and_the_job_goes_on, #[ignore] included: Included,
    #[ignore] open_mpi_4: OpenMpi4);
/// It takes over a minute.
fn unasked_a_stall_is_reported_and_the_job_goes_on(mpi: Mpi) {
    let launch = in_mood(mpi, "slow").under_watchdog(&[]);
    let mut job = launch.with_time_limit(Duration::from_secs(200)).start();
    ready(&job, 2);
    // No stall is reported sooner, and the wait for a condition is not this patient.
    std::thread::sleep(Duration::from_secs(60));
    job.wait_for(|| match job.folder().join("report.json").exists() {
        true => Ok(()),
        false => Err(job.read("stderr")),
    });
    let so_far = report(&job);
    assert_reproducible(&job.read("report.json"));
    assert_eq!(so_far["verdict"]["kind"], "stalled");
    assert_eq!(so_far["verdict"]["culprits"], "0");
    assert_eq!(so_far["run"]["ending"], "running");
    assert_eq!(so_far["snapshot"]["job"]["observation"]["held_us"], 0);

    let _gate = open_gate(&job);
    let (outcome, report) = ends_with(&mut job, 0, "finished");
    let expected = ["left running", "MPI_Barrier", "moods.c:", "recovered"];
    assert_mentions(&outcome.stderr, &expected);
    assert_eq!(report["others"][0]["trigger"], "recovered");
}
