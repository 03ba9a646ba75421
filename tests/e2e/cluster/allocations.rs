//! Slurm jobs with GPUs, with several components, or with no environment.

use testkit::*;

use super::{PROCESSES, RUN, assert_caught_strictly, attach_from, attach_to_ring, await_output};
use super::{await_status, cancel, run_strictly, submit_with};

const COMPONENTS: &str = "-N1 -n1 : -N2 -n2";

/// The cache is the first node's alone, so the recorder must be sent to the others.
const RUN_UNSHARED: &str = "XDG_CACHE_HOME=/tmp/cache /home/bin/mpiwhy run --strict \
    -o report.json -o report.txt --";

fn start() -> Option<(Cluster, Program)> {
    let mpi = Mpi::OpenMpi4;
    let cluster = mpi.is_available().then(|| Cluster::start("root"))??;
    let ring = cluster.install(mpi, "ring");
    Some((cluster, ring))
}

fn run_in_batch_job(cluster: &Cluster, ring: &Program, options: &str, launch: &str) {
    let script = format!(
        "{RUN_UNSHARED} {launch}; status=$?; rm -r /tmp/cache; echo ended with $status; sleep 100"
    );
    let (status, output) = await_status(cluster, &submit_with(cluster, options, &script));
    assert_caught_strictly(cluster, ring, &status, &output);
    cluster.await_none_of(&PROCESSES);
}

#[test]
fn a_job_with_gpus() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let script = "echo $$ > srun.pid; exec srun --mpi=pmix ring";
    let job = submit_with(&cluster, "-N3 -n3 --gpus=3", script);
    await_output(&cluster, &job, "connected", 3);
    // From here the step is on two nodes, which have two of the three GPUs.
    attach_from(&cluster, "n1", "$(cat srun.pid)", &ring);

    let refused = cluster.run_as("tester", "head", &format!("mpiwhy attach --slurm {job}"));
    assert_eq!(refused.status, Some(125));
    let words = ["Slurm would not add a step", "denied", "--rsh ssh"];
    assert_mentions(&refused.stderr, &words);
    assert!(!refused.stderr.contains("host"), "{}", refused.stderr);
}

#[test]
fn a_job_that_exports_nothing() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let launch = "srun --mpi=pmix /home/bin/ring buffered";
    run_in_batch_job(&cluster, &ring, "-N3 -n3 --export=NONE", launch);
}

#[test]
fn attach_to_a_heterogeneous_job() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let job = submit_with(&cluster, COMPONENTS, "srun --mpi=pmix ring : ring");
    await_output(&cluster, &job, "connected", 3);
    let jobs = cluster.run("head", "mpiwhy jobs").success();
    let rows: Vec<Vec<_>> = (jobs.lines().map(|it| it.split_whitespace().collect())).collect();
    let step = format!("{job}.0");
    let expected = [
        [&*job, "root", "n1,n[2-3]", "-", "wrap"],
        [&*step, "root", "n1,n[2-3]", "3", "ring"],
    ];
    assert_eq!(rows[1..], expected);
    attach_to_ring(&cluster, &format!("--slurm {job}+1"), &ring);
    attach_from(&cluster, "n2", "", &ring);
    cancel(&cluster, &job);
}

#[test]
fn run_in_a_heterogeneous_job() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let launch = "srun --mpi=pmix ring buffered : ring buffered";
    run_in_batch_job(&cluster, &ring, COMPONENTS, launch);
}

#[test]
#[ignore]
fn run_a_heterogeneous_step_in_an_ordinary_job() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let run = format!("salloc -N3 -n3 {RUN}");
    run_strictly(
        &cluster,
        &ring,
        &run,
        "srun --mpi=pmix -N1 -n1 ring buffered : -N2 -n2",
    );
    cluster.await_none_of(&PROCESSES);
}
