//! Batch jobs that reach their time limit, are cancelled, or lose a rank.

use std::fs;

use serde_json::Value;
use testkit::*;

use super::{RUN, await_output, submit_with};
use crate::run_deaths::assert_all_ranks_are_placed;

const TWO_NODES: &str = "-N2 -n4";

fn start(mpi: Mpi) -> Option<Cluster> {
    let cluster = Cluster::start("root")?;
    cluster.install(mpi, "mortal");
    Some(cluster)
}

fn launchers(mpi: Mpi) -> [String; 2] {
    let interface = match mpi {
        Mpi::OpenMpi4 => "pmix",
        _ => "pmi2",
    };
    let mpiexec = mpi.tool("mpiexec").remove(0);
    [
        format!("srun --kill-on-bad-exit --mpi={interface}"),
        mpiexec,
    ]
}

/// Gives the job's number, once the ledgers of all ranks are held.
fn submit(cluster: &Cluster, options: &str, command: &str) -> String {
    let _ = fs::remove_file(cluster.file("strike"));
    let job = submit_with(cluster, options, &format!("{RUN} -- {command}"));
    await_output(cluster, &job, "ready", 4);
    let count = "for pid in $(pidof mpiwhy); do ls -l /proc/$pid/fd; done | grep -c mpiwhy-ledger";
    for node in ["n1", "n2"] {
        wait_until("the ledgers to be held", || {
            cluster.run(node, count).stdout == "2\n"
        });
    }
    job
}

fn strike(cluster: &Cluster) {
    fs::write(cluster.file("strike"), "").unwrap();
}

/// The report and the output that a job has left.
#[track_caller]
fn await_end(cluster: &Cluster, job: &str, trigger: &str) -> (Value, String) {
    let is_gone = || cluster.run("head", "squeue -h").stdout.is_empty();
    wait_until("the job to end", is_gone);
    // This cluster's Slurm loses track of processes that outlive the batch script.
    await_output(cluster, job, "ranks of mortal on", 1);
    wait_until("mpiwhy to end", || {
        cluster.run("n1", "pidof mpiwhy").stdout.is_empty()
    });
    let output = cluster.read(&format!("{job}.out"));
    let report: Value = serde_json::from_str(&cluster.read("report.json")).expect(&output);
    fs::remove_file(cluster.file("report.json")).unwrap();
    assert_eq!(report["trigger"], trigger, "{output}");
    assert_eq!(report["snapshot"]["setting"]["scheduler_job"]["id"], job);
    assert_eq!(output.matches("ranks of mortal on").count(), 1, "{output}");
    (report, output)
}

fn kill_a_rank(cluster: &Cluster, launcher: &str) {
    let job = submit(cluster, TWO_NODES, &format!("{launcher} mortal kill"));
    strike(cluster);
    let (report, output) = await_end(cluster, &job, "death");
    assert_eq!(report["verdict"]["culprits"], "2", "{output}");
    assert_all_ranks_are_placed(&report, "the record is");
}

fn cancel(cluster: &Cluster, launcher: &str) {
    let job = submit(cluster, TWO_NODES, &format!("{launcher} mortal none"));
    // The other node's agent dies with the job, so it must have sent a record before.
    wait_until("a precaution with every rank's line", || {
        let report: Value = serde_json::from_str(&cluster.read("report.json")).unwrap_or_default();
        (report["groups"].as_array()).is_some_and(|all| all.iter().all(|it| it["line"].is_u64()))
    });
    cluster.run("head", &format!("scancel {job}")).success();
    let (report, _) = await_end(cluster, &job, "cancellation");
    assert_all_ranks_are_placed(&report, "the record is");
}

#[track_caller]
fn assert_stall_was_seen_live(report: &Value) {
    assert_eq!(report["verdict"]["culprits"], "2", "{}", report["verdict"]);
    assert!(report["snapshot"]["job"]["observation"]["evidence"].is_null());
    assert_all_ranks_are_placed(report, "");
}

#[test]
fn a_killed_rank_a_cancellation_and_a_time_limit() {
    let mpi = Mpi::OpenMpi4;
    let Some(cluster) = mpi.is_available().then(|| start(mpi)).flatten() else {
        return;
    };
    let [srun, mpiexec] = launchers(mpi);
    kill_a_rank(&cluster, &srun);
    cancel(&cluster, &mpiexec);

    // Slurm's limits are whole minutes, so its answer is changed once the ranks have stalled.
    let squeue = "mkdir shim; cat > shim/squeue <<'END'\n#!/bin/sh\n\
        case \"$*\" in *%M) until [ -e stalled ]; do sleep 0.1; done; \
        /usr/bin/squeue \"$@\" | sed 's/[^|]*$/9:50/';; *) exec /usr/bin/squeue \"$@\";; esac\n\
        END\nchmod +x shim/squeue";
    cluster.run("head", squeue).success();
    let options = format!("{TWO_NODES} -t 10 --export=ALL,PATH=$PWD/shim:$PATH");
    let job = submit(&cluster, &options, &format!("{srun} mortal stall"));
    strike(&cluster);
    wait_for(|| {
        let attach = format!("mpiwhy attach --slurm {job} 2>&1");
        let text = cluster.run("head", &attach).stdout;
        let has_stalled = text.contains("STALLED") && text.contains("0-1,3  MPI_Allreduce");
        has_stalled.then_some(()).ok_or(text)
    });
    fs::write(cluster.file("stalled"), "").unwrap();
    await_output(&cluster, &job, "time limit", 1);
    cluster.run("head", &format!("scancel {job}")).success();
    assert_stall_was_seen_live(&await_end(&cluster, &job, "time_limit").0);
}

on_mpis!(every_launcher, #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn every_launcher(mpi: Mpi) {
    let Some(cluster) = start(mpi) else {
        return;
    };
    for launcher in launchers(mpi) {
        kill_a_rank(&cluster, &launcher);
        cancel(&cluster, &launcher);
        let options = format!("{TWO_NODES} -t 1");
        let job = submit(&cluster, &options, &format!("{launcher} mortal stall"));
        strike(&cluster);
        await_output(&cluster, &job, "time limit", 1);
        await_output(&cluster, &job, "DUE TO TIME LIMIT", 1);
        assert_stall_was_seen_live(&await_end(&cluster, &job, "time_limit").0);
    }
}
