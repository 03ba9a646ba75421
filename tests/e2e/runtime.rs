//! The included runtime as an MPI: its results, its errors and its scale.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use procfs::process::Process;
use snapshot::Pid;

use testkit::*;

/// Every program in a folder checks itself. The size 1 is started without a launcher.
fn all_pass(mpi: Mpi, folder: &str, sizes: impl Fn(&Path) -> Vec<u32>) {
    let files = fs::read_dir(fixture(folder)).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let is_source = |path: &Path| path.extension().is_some_and(|it| it == "c");
    let sources = files.filter(|path| is_source(path)).sorted().collect_vec();
    assert!(!sources.is_empty());
    let mut failures = Vec::new();
    for source in sources {
        let program = mpi.build_with(&source, &["-O1", "-Wall", "-Werror", "-lm"]);
        for size in sizes(&source) {
            let launch = match size {
                1 => Launch::of([&program.path]).using(&program),
                _ => program.launch(size),
            };
            let outcome = launch.start().finish();
            if (outcome.status, &*outcome.stdout) != (Some(0), "passed\n") {
                failures.push(format!("{source:?} on {size} ranks: {outcome:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn correct_programs_pass() {
    all_pass(Mpi::Included, "runtime/correct", |source| {
        // 67 ranks make a tree of three levels.
        let deep = source.ends_with("collectives.c").then_some(67);
        [1, 2, 3, 7].into_iter().chain(deep).collect()
    });
}

/// Shows that the programs ask only for what the standard promises.
#[test]
#[ignore]
fn correct_programs_pass_on_mpich() {
    if Mpi::Mpich5.is_available() {
        all_pass(Mpi::Mpich5, "runtime/correct", |_| vec![2, 3]);
    }
}

#[test]
fn the_runtimes_own_promises_hold() {
    all_pass(Mpi::Included, "runtime/ours", |_| vec![1, 2, 5]);
}

#[test]
fn a_thousand_ranks_wait_cheaply_and_are_diagnosed() {
    let launch = Mpi::Included.build("runtime/talk.c").launch(1024);
    let launch = launch.args(["crowd"]);
    let job = launch.within_script(r#"ulimit -n 1024; exec "$@""#).start();
    let ranks = job.announced("waiting", 1024);
    let process = |pid: &Pid| Process::new(pid.0).unwrap();
    let everyone = descendants(job.pid());
    let activity = || -> Vec<_> {
        let threads = everyone.iter().flat_map(|it| process(it).tasks().unwrap());
        let statuses = threads.map(|thread| thread.unwrap().status().unwrap());
        let switches = statuses.map(|it| (it.state.starts_with('S'), it.voluntary_ctxt_switches));
        switches.collect()
    };
    wait_until("a second in which no thread runs", || {
        let before = activity();
        std::thread::sleep(std::time::Duration::from_secs(1));
        before.iter().all(|&(sleeps, _)| sleeps) && activity() == before
    });

    let private_bytes = |pid| {
        let rollup = process(pid).smaps_rollup().unwrap().memory_map_rollup;
        let sizes = &rollup.0[0].extension.map;
        sizes["Private_Clean"] + sizes["Private_Dirty"] + sizes["Swap"]
    };
    let most = ranks.iter().map(private_bytes).max().unwrap();
    println!("the largest rank has {} KiB of private memory", most >> 10);
    assert!(most <= 4 << 20, "{most}");

    let report = job.await_deadlock(&[("0-1", "MPI_Recv"), ("2-1023", "MPI_Barrier")]);
    report.assert_culprits("0-1");
}

/// mpi4py makes no other calls where it has the choice.
#[test]
fn a_deadlock_in_large_count_calls_is_proved() {
    let launch = Mpi::Included.build("runtime/talk.c").launch(4);
    let job = launch.args(["large-counts"]).start();
    let report = job.await_deadlock(&[("0-1", "MPI_Recv"), ("2-3", "MPI_Bcast")]);
    report.assert_culprits("0-1");
}

#[test]
fn one_ranks_fault_ends_the_job_with_a_reason() {
    let program = Mpi::Included.build("runtime/faults.c");
    for (fault, status, words) in [
        ("abort", 42, "rank 1: MPI_Abort was called with code 42"),
        ("crash", 137, "rank 1 was ended by SIGKILL"),
        ("no-init", 0, "rank 1 exited without calling MPI_Init"),
        (
            "no-finalize",
            1,
            "rank 1 exited without calling MPI_Finalize",
        ),
        ("bad-rank", 6, "rank 1: MPI_Send: destination 2 is not in"),
        (
            "bad-comm",
            5,
            "MPI_Barrier: the communicator is MPI_COMM_NULL",
        ),
        ("bad-op", 10, "MPI_ERR_OP"),
        ("truncate", 15, "8 bytes does not fit in a buffer of 4"),
        ("late-status", 5, ""),
    ] {
        let outcome = program.launch(2).args([fault]).start().finish();
        assert_mentions(&outcome.stderr, &[words]);
        match status {
            // The launcher or the other rank may notice first.
            0 => assert_ne!(outcome.status, Some(0)),
            _ => assert_eq!(outcome.status, Some(status), "{fault}"),
        }
    }
}
