//! `show` on core files.

use std::fs::{self, File};

use itertools::Itertools;
use nix::sys::signal::Signal;
use serde_json::Value;
use snapshot::{Missing, Pid};
use testkit::*;

const PATTERN: &str = "a kernel.core_pattern such as `core`";

fn pids(report: &Report) -> Vec<Pid> {
    report.snapshot.ranks.iter().map(|it| it.pid).collect()
}

/// `gcore` writes out every thread's heap, used or not.
fn deadlocked(launch: Launch) -> (Job, Report) {
    let job = launch.env("MALLOC_ARENA_MAX", "1").start();
    let live = job.attach_to_deadlock_until(|it| {
        it.is_deadlock() && it.is_settled(&format!("0-{}", it.snapshot.job.size - 1))
    });
    (job, live)
}

/// The kernel's are quicker to take.
fn dump(job: &Job, live: &Report) -> Cores {
    match kernel_dumps_cores() {
        true => Cores::by_signal(job, &pids(live), Signal::SIGABRT),
        false => Cores::by_gcore(&pids(live)),
    }
}

fn first_cause(report: &Report) -> Value {
    serde_json::from_str::<Value>(&report.json).unwrap()["causes"][0]["kind"].take()
}

#[track_caller]
fn assert_same_answer(dumped: &Report, live: &Report) {
    let answer = |report: &Report| {
        let places = report.groups.iter().flat_map(|group| {
            (group.ranks.iter()).map(|rank| (rank, group.call.clone(), group.line))
        });
        let culprits = report.verdict.culprits.clone();
        (culprits, first_cause(report), places.sorted().collect_vec())
    };
    assert_eq!(answer(dumped), answer(live), "{}", dumped.text);
    assert_eq!(dumped.verdict.kind, "stalled");
    assert_mentions(&unwrapped(&dumped.text), &["not of one moment"]);
}

/// Of the ranks that have such a gap.
fn lacking(report: &Report, is_it: impl Fn(&Missing) -> bool) -> String {
    let gaps = report.gaps.iter().filter(|it| is_it(&it.missing));
    gaps.map(|it| &it.ranks).join(",")
}

on_mpis!(the_demos_cores_give_the_live_answer, open_mpi_4: OpenMpi4, mpich_4: Mpich4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5, #[ignore] included: Included);
fn the_demos_cores_give_the_live_answer(mpi: Mpi) {
    for (source, size) in [("recv_send.c", 3), ("comm_dup.c", 4), ("lost_message.c", 8)] {
        let (job, live) = deadlocked(mpi.build(source).launch(size));
        if size == 3 {
            assert_same_answer(&Cores::by_gcore(&pids(&live)).show(&[]), &live);
        }
        let dumped = dump(&job, &live).show(&[]);
        assert_same_answer(&dumped, &live);
        let (then, now) = (&live.snapshot.context, &dumped.snapshot.context);
        assert_eq!(
            (&now.programs, &now.sources),
            (&then.programs, &then.sources)
        );
    }
}

on_mpis!(a_build_without_a_table_is_read_through_a_copy, open_mpi_4: OpenMpi4,
    #[ignore] mpich_4: Mpich4, #[ignore] open_mpi_5: OpenMpi5);
fn a_build_without_a_table_is_read_through_a_copy(mpi: Mpi) {
    let (job, live) = deadlocked(mpi.build_without_table("recv_send.c").launch(3));
    let dumped = dump(&job, &live).show(&[]);
    assert_same_answer(&dumped, &live);
    assert_eq!(dumped.unexpected(0).len(), live.unexpected(0).len());
}

#[test]
fn a_thread_at_work_casts_no_doubt_on_a_core() {
    let program = Mpi::OpenMpi4.build_without_table("cores/restless.c");
    let job = program.launch(3).env("MALLOC_ARENA_MAX", "1").start();
    let live = job.attach_to_deadlock_until(|it| {
        it.is_settled("0-2") && it.shows(&[("0", "MPI_Recv"), ("1-2", "MPI_Send")])
    });
    let dumped = dump(&job, &live).show(&[]);
    for report in [live, dumped] {
        assert_eq!(first_cause(&report), "tag_mismatch", "{}", report.text);
        assert_omits(&report.text, &["inferred"]);
    }
}

#[test]
fn what_is_missing_or_foreign_is_told() {
    let program = Mpi::Included.build("recv_send.c");
    let behind_shell = || program.launch_behind(3, &["sh", "-c", r#""$0"; :"#]);
    let (job, live) = deadlocked(behind_shell());
    // With the launcher and the shells.
    let cores = Cores::by_gcore(&descendants(job.pid()));
    let last = cores.of(live.rank(2).pid);
    fs::copy(&last, cores.folder().join("again")).unwrap();
    let dumped = cores.show(&["--locals"]);
    assert_same_answer(&dumped, &live);
    assert_eq!((pids(&dumped), &dumped.gaps[..]), (pids(&live), &[][..]));
    assert!(dumped.snapshot.variables.iter().any(|it| it.name == "rank"));
    assert_reproducible(&dumped.json);
    fs::remove_file(cores.folder().join("again")).unwrap();

    let (_other_job, other) = deadlocked(behind_shell());
    let foreign = Cores::by_gcore(&[other.rank(2).pid]);
    let both = [&cores, &foreign].map(|it| it.folder().to_str().unwrap());
    assert_mentions(
        &mpiwhy(&["show", both[0], both[1]]).stderr,
        &["different jobs"],
    );

    let moved = tempfile::tempdir().unwrap();
    fs::create_dir(moved.path().join("bin")).unwrap();
    fs::rename(&program.path, moved.path().join("bin/renamed")).unwrap();
    nix::unistd::mkfifo(&program.path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let absent = |it: &Missing| matches!(it, Missing::BinaryNotFound { .. });
    assert_eq!(lacking(&cores.show(&[]), absent), "0-2");
    fs::remove_file(&program.path).unwrap();
    let rebuilt = Mpi::Included.build_with("recv_send.c", &["-g", "-O1"]);
    fs::copy(&rebuilt.path, &program.path).unwrap();
    let stale = cores.show(&[]);
    assert_eq!(
        lacking(&stale, |it| matches!(it, Missing::OtherBuild { .. })),
        "0-2"
    );
    assert!(stale.groups.iter().all(|it| it.line.is_none()));
    assert_mentions(&stale.text, &["--binaries"]);
    let binaries = ["--binaries", moved.path().to_str().unwrap()];
    assert_same_answer(&cores.show(&binaries), &live);

    let cut = File::options().write(true).open(&last).unwrap();
    cut.set_len(cut.metadata().unwrap().len() / 2).unwrap();
    let partial = cores.show(&binaries);
    assert_eq!(
        lacking(&partial, |it| matches!(
            it,
            Missing::CoreWithoutThreads { .. }
        )),
        "2"
    );
    assert!(partial.shows(&[("0", "MPI_Recv"), ("1", "MPI_Send")]));
    assert_mentions(&partial.text, &["truncated"]);
    assert_reproducible(&partial.json);

    let mut bytes = fs::read(&last).unwrap();
    bytes[18] = libc::EM_AARCH64 as u8;
    assert_mentions(&show(bytes, &[]).stderr, &["x86-64"]);
}

#[test]
fn a_rank_without_a_core_is_told_by_its_message_and_is_absent_from_nothing() {
    let launch = Mpi::Included.build("cases/periodic_boundary.c").launch(4);
    let (job, live) = deadlocked(launch.env("PBS_JOBID", "4711.head"));
    let cores = dump(&job, &live);
    fs::remove_file(cores.of(live.rank(3).pid)).unwrap();
    let dumped = cores.show(&[]);
    assert_eq!(first_cause(&dumped), "tag_mismatch", "{}", dumped.text);
    assert_mentions(&dumped.text, &["rank 3 was not read", "4711.head"]);
}

#[test]
fn a_core_that_the_kernel_cut_short_is_a_gap() {
    if !require(kernel_dumps_cores(), PATTERN) {
        return;
    }
    let (job, live) = deadlocked(Mpi::Included.build("recv_send.c").launch(3));
    let cores = dump(&job, &live);
    let cut = File::options().write(true).open(cores.of(live.rank(2).pid));
    cut.unwrap().set_len(64 << 10).unwrap();
    let dumped = cores.show(&[]);
    assert_eq!(lacking(&dumped, |it| *it == Missing::TruncatedCore), "2");
    assert_eq!(pids(&dumped), pids(&live));
    dumped.assert_culprits("0-1");
    assert_omits(&dumped.text, &["computing"]);
}

#[test]
fn a_recorded_job_is_read_with_its_ledger_or_without() {
    let launch = Mpi::OpenMpi4.build("recv_send.c").launch(3);
    let (job, live) = deadlocked(launch.under_watchdog(&["--stall", "1h"]));
    let pids = pids(&live);
    fs::write(format!("/proc/{}/coredump_filter", pids[2]), "0x31").unwrap();
    let dumped = dump(&job, &live).show(&[]);
    assert_same_answer(&dumped, &live);
    assert!(dumped.mpi(0).history.is_some() && dumped.mpi(2).history.is_none());
    assert!(lacking(&dumped, |it| *it == Missing::SharedMemoryNotDumped).ends_with('2'));
}

on_mpis!(a_crash_is_told_from_a_signal_that_was_sent, open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn a_crash_is_told_from_a_signal_that_was_sent(mpi: Mpi) {
    if !require(kernel_dumps_cores(), PATTERN) {
        return;
    }
    let program = mpi.build_with("cores/crash.c", &["-g"]);
    let start = |way| {
        let job = program.launch(2).args([way]).start();
        let live =
            job.attach_until(|it| it.shows(&[("0", "MPI_Barrier")]) && it.text.contains("sleep"));
        (job, live)
    };
    for (way, signal, marker) in [
        ("thread", "SIGSEGV", "/* writes"),
        ("call", "SIGSEGV", "/* calls"),
        ("abort", "SIGABRT", "/* aborts"),
        ("trap", "SIGTRAP", "/* traps"),
    ] {
        let (job, live) = start(way);
        let cores = Cores::by_kernel(&job, &pids(&live), |pid| match pid == live.rank(1).pid {
            true => fs::write(job.folder().join("go"), "").unwrap(),
            false => {
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.0), Signal::SIGSEGV).unwrap()
            }
        });
        let whole = cores.show(&[]);
        assert!(whole.shows(&[("0", "MPI_Barrier")]), "{}", whole.text);
        fs::remove_file(cores.of(live.rank(0).pid)).unwrap();
        for dumped in [whole, cores.show(&[])] {
            dumped.assert_culprits("1");
            dumped.assert_at("1", &program, marker);
            assert_eq!(first_cause(&dumped), "crashed");
            assert_mentions(&dumped.verdict.summary, &[signal]);
        }
    }
    let (job, live) = start("abort");
    let cores = Cores::by_signal(&job, &pids(&live), Signal::SIGFPE);
    let dumped = cores.show(&[]);
    assert_eq!(first_cause(&dumped), "outside_mpi", "{}", dumped.text);
    assert_mentions(&dumped.text, &["sleep"]);
    fs::remove_file(cores.of(live.rank(0).pid)).unwrap();
    assert!(!cores.show(&[]).verdict.culprits.contains(snapshot::Rank(0)));
}
