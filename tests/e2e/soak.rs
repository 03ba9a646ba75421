//! Attaches again and again to healthy jobs. `MPIWHY_SOAK` sets how often.

use std::time::Duration;

use testkit::*;

const TIME_LIMIT: Duration = Duration::from_secs(3600);

const SELF_CHECK: &str = "harmless/self_check.c";

fn attaches_wanted(usually: usize) -> usize {
    std::env::var("MPIWHY_SOAK").map_or(usually, |count| count.parse().unwrap())
}

fn attach_briefly(job: &Job, niceness: &str) -> Outcome {
    let mut command = limited("env");
    command.args(job.wrapper()).args([
        "nice",
        "-n",
        niceness,
        mpiwhy_path(),
        "attach",
        "--interval",
        "20ms",
    ]);
    Outcome::of(command.arg(job.pid().to_string()))
}

/// Attaches until the job ends or `wanted` reports were made, and gives their number.
fn pester(job: &Job, wanted: usize) -> usize {
    let mut reports = 0;
    while reports < wanted && job.is_running() {
        let outcome = attach_briefly(job, "0");
        assert!(matches!(outcome.status, Some(0 | 124 | 125)), "{outcome:?}");
        reports += usize::from(outcome.status != Some(125) && !outcome.stdout.contains("launch"));
    }
    reports
}

/// Spinning processes of the job's own priority, four for each core.
fn overload() -> Job {
    let count = 4 * std::thread::available_parallelism().unwrap().get();
    let script = r#"for _ in $(seq "$1"); do (echo up; while :; do :; done) & done; wait"#;
    let launch = Launch::script(script).args([count.to_string()]);
    let job = launch.with_time_limit(TIME_LIMIT).start();
    job.wait_for_output("up", count);
    job
}

/// Each attach must give a verdict that lets the job live, and the job's result must be right.
fn soak(mpi: Mpi, attaches: usize) {
    soak_job(mpi, start(&mpi.build(SELF_CHECK)), attaches);
}

fn start(program: &Program) -> Job {
    program.launch(3).with_time_limit(TIME_LIMIT).start()
}

fn soak_job(mpi: Mpi, mut job: Job, attaches: usize) {
    job.wait_for_output("running", 3);
    let attach = |count: usize, machine: &str, niceness: &str| {
        let outcomes = (0..count).map(|_| attach_briefly(&job, niceness));
        let checked = outcomes.inspect(|it| assert!(matches!(it.status, Some(0 | 124)), "{it:?}"));
        let stalled = checked.filter(|it| it.status == Some(124)).count();
        let progressing = count - stalled;
        println!("{mpi:?}, {machine}: {progressing} progressing, {stalled} stalled");
    };
    let overloaded = attaches / 5;
    attach(attaches - overloaded, "as it is", "0");
    let load = overload();
    // Niced, so that the load interrupts mpiwhy too.
    attach(overloaded, "overloaded", "10");
    drop(load);
    job.assert_unharmed();
    let output = job.stop();
    assert_eq!(output.matches("verified").count(), 3, "{output}");
    let totals = output.lines().filter(|line| line.contains("verified"));
    totals.take(1).for_each(|line| println!("{mpi:?}: {line}"));
}

on_older_mpis!(a_self_checking_job_is_never_accused_and_verifies);
fn a_self_checking_job_is_never_accused_and_verifies(mpi: Mpi) {
    soak(mpi, attaches_wanted(5));
}

on_mpis!(a_thousand_attaches, #[ignore] included: Included,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5,
    #[ignore] mpich_4: Mpich4, #[ignore] mpich_5: Mpich5);
fn a_thousand_attaches(mpi: Mpi) {
    soak(mpi, attaches_wanted(200));
}

on_mpis!(without_a_table, #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_5: Mpich5,
    #[ignore] intel: Intel);
fn without_a_table(mpi: Mpi) {
    let (program, half) = (mpi.build_without_table(SELF_CHECK), attaches_wanted(40) / 2);
    soak_job(mpi, start(&program), half);
    soak_job(mpi, start(&program).refusing("perf_event_open"), half);
}

#[test]
#[ignore = "a soak"]
fn hpcc_is_never_accused_and_verifies() {
    if !has_hpcc() {
        return;
    }
    let mut left = attaches_wanted(10);
    while left > 0 {
        let mut job = hpcc(600).start();
        left -= pester(&job, left);
        job.finish().success();
        assert_mentions(
            &job.read("hpccoutf.txt"),
            &["\nSuccess=1\n", "HPL_N=600", "MPIRandomAccess_Errors=0"],
        );
    }
}
