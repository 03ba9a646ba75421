//! Intel MPI, whose ranks share no argument with their launcher.

use testkit::*;

use super::{PROCESSES, RUN, assert_ring, attach_from, attach_to_ring, await_output};
use super::{await_status, cancel, submit_with};

/// The cluster has the tests' cache at this place.
const SETTINGS: &str = "env I_MPI_ROOT=/run/cache/intel I_MPI_PIN=off PATH=/run/cache/intel/bin:$PATH \
    LD_LIBRARY_PATH=/run/cache/intel/lib FI_PROVIDER=tcp FI_PROVIDER_PATH=/run/cache/intel/lib";

/// Each proxy then starts the next, as they do for more than 16 hosts.
const AS_A_TREE: &str = "I_MPI_HYDRA_BRANCH_COUNT=1";

fn start() -> Option<(Cluster, Program)> {
    let cluster = Mpi::Intel
        .is_available()
        .then(|| Cluster::start("root"))??;
    let ring = cluster.install(Mpi::Intel, "ring");
    Some((cluster, ring))
}

#[test]
fn attach_under_slurm() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let script = format!("echo $$ > script.pid; {SETTINGS} {AS_A_TREE} mpirun ring");
    let job = submit_with(&cluster, "-N3 -n3", &script);
    await_output(&cluster, &job, "connected", 3);
    attach_to_ring(&cluster, &format!("--slurm {job}"), &ring);
    attach_from(&cluster, "n1", "$(cat script.pid)", &ring);
    attach_from(&cluster, "n3", "", &ring);
    let jobs = cluster.run("n1", "mpiwhy jobs").success();
    assert_eq!(jobs.matches(" of 3").count(), 1, "{jobs}");
    assert!(!jobs.contains("mpiexec"), "{jobs}");
    cancel(&cluster, &job);
}

#[test]
fn on_one_node_under_slurm() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let script = format!("echo $$ > mpiexec.pid; exec {SETTINGS} mpiexec ring");
    let job = submit_with(&cluster, "-N1 -n2", &script);
    await_output(&cluster, &job, "connected", 2);
    let (target, tries) = ("$(cat mpiexec.pid)", Tries::with_deadlock());
    let report = cluster.attach_on("n1", target, tries, Report::is_deadlock);
    report.assert_at("0-1", &ring, "too soon");
    cancel(&cluster, &job);

    let script = format!("{SETTINGS} {RUN} -- mpiexec ring; echo ended with $?; sleep 100");
    let job = submit_with(&cluster, "-N1 -n2", &script);
    let (status, output) = await_status(&cluster, &job);
    assert_eq!(status, "123", "{output}");
    let report = cluster.take_report().unwrap();
    report.assert_at("0-1", &ring, "too soon");
    cluster.await_none_of(&PROCESSES);
}

#[test]
fn run_under_slurm() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    let script = format!("{SETTINGS} {RUN} -- mpirun ring; echo ended with $?; sleep 100");
    let job = submit_with(&cluster, "-N3 -n3", &script);
    let (status, output) = await_status(&cluster, &job);
    assert_eq!(status, "123", "{output}");
    assert_ring(&cluster.take_report().unwrap(), &ring, "too soon");
    cluster.await_none_of(&PROCESSES);
}

#[test]
fn run_over_ssh_beside_another_job() {
    let Some((cluster, ring)) = start() else {
        return;
    };
    cluster.install(Mpi::Intel, "exchange");
    let mpiexec = "mpiexec -hosts n1,n2,n3 -ppn 1";
    let other = format!("{SETTINGS} {mpiexec} -n 1 /home/bin/exchange");
    let mut other = cluster.launch("other", &other);
    other.wait_for_output("exchanging", 1);
    let command = format!("{SETTINGS} {AS_A_TREE} {RUN} -- {mpiexec} -n 3 /home/bin/ring");
    let outcome = cluster.launch("run", &command).finish();
    assert_eq!(outcome.status, Some(123), "{}", outcome.stderr);
    assert_ring(&cluster.take_report().unwrap(), &ring, "too soon");
    std::fs::write(cluster.file("stop"), "").unwrap();
    assert_mentions(&other.finish().success(), &["finished"]);
    cluster.await_none_of(&PROCESSES);
}
