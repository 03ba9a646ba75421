//! Following a job without stopping it.

use analyzers::{VerdictKind, diagnose};
use collectors::discovery;
use collectors::sampling::Monitor;
use nix::sys::ptrace;
use procfs::process::Process;
use snapshot::{Doubt, Motion, Pid};

use testkit::*;

fn monitor_of(job: &Job, size: usize) -> (Monitor, discovery::FoundJob) {
    let found = job.wait_for(|| {
        let found = discovery::find(Some(job.pid())).map_err(|error| error.to_string())?;
        (found.ranks.len() == size)
            .then_some(found)
            .ok_or_else(|| "ranks are missing".into())
    });
    (Monitor::new(&found), found)
}

fn await_verdict(monitor: &mut Monitor, kind: VerdictKind) {
    wait_for(|| {
        let diagnosis = diagnose(&monitor.look().map_err(|error| error.to_string())?);
        (diagnosis.kind == kind)
            .then_some(())
            .ok_or_else(|| format!("{diagnosis:?}"))
    });
}

#[test]
fn a_ledger_shows_a_deadlock_in_a_job_that_cannot_be_stopped() {
    let job = Mpi::Included.build("cases/periodic_boundary.c").start(4);
    let (mut monitor, found) = monitor_of(&job, 4);
    await_verdict(&mut monitor, VerdictKind::Deadlock);
    // A thread has one tracer at most, and is let go when that ends.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for rank in &found.ranks {
                let rank = nix::unistd::Pid::from_raw(rank.pid.0);
                ptrace::seize(rank, ptrace::Options::empty()).unwrap();
            }
            await_verdict(&mut monitor, VerdictKind::Deadlock);
        });
    });
    assert!(monitor.coverage().misses_no_call && monitor.coverage().counts_progress);
}

on_mpis!(a_description_names_the_line_of_a_call_with_no_hold, included: Included);
fn a_description_names_the_line_of_a_call_with_no_hold(mpi: Mpi) {
    let program = mpi.build("run/moods.c");
    let job = program.launch(2).args(["deadlock"]).start();
    let (mut monitor, _) = monitor_of(&job, 2);
    await_verdict(&mut monitor, VerdictKind::Deadlock);
    let snapshot = monitor.describe().unwrap();
    assert_eq!(snapshot.job.observation.held_us, 0);
    let groups = diagnose(&snapshot).groups;
    let line = groups[0].path.last().unwrap().line;
    assert_eq!(line, Some(program.line_of("MPI_Recv(")));
}

on_mpis!(a_rank_that_naps_in_its_call_is_seen_to_have_run, open_mpi_4: OpenMpi4);
fn a_rank_that_naps_in_its_call_is_seen_to_have_run(mpi: Mpi) {
    // Rank 1 waits in Finalize, where Open MPI naps after each pass.
    let launch = mpi.build("recorded/mistakes.c").launch(3).args(["free"]);
    let mut job = launch.under_watchdog(&["--keep"]).start();
    let (_, report) = crate::run::ends_with(&mut job, 123, "deadlock");
    let launcher = report["snapshot"]["job"]["launcher"]["pid"].as_i64();
    let found = discovery::find(launcher.map(|it| Pid(it as i32))).unwrap();
    let process = Process::new(found.ranks[1].pid.0).unwrap();
    let turns = || process.schedstat().unwrap().pcount;
    let mut monitor = Monitor::new(&found);
    monitor.look().unwrap();
    let mut settled = 0;
    // A look stops nothing, so it may read a stack that the rank is changing. That is another doubt.
    wait_until("ten looks that find rank 1 settled", || {
        let before = turns();
        wait_until("rank 1 to run", || turns() > before + 60);
        let motion = monitor.look().unwrap().ranks[1].threads[0].motion;
        assert_ne!(motion, Motion::Unproved(Doubt::DidNotRun));
        settled += u32::from(motion == Motion::Settled);
        settled == 10
    });
}

on_mpis!(counters_show_progress, included: Included, open_mpi_4: OpenMpi4);
fn counters_show_progress(mpi: Mpi) {
    let job = mpi.build("cases/relay_ring.c").start(4);
    let (mut monitor, _) = monitor_of(&job, 4);
    await_verdict(&mut monitor, VerdictKind::Progressing);
    wait_until("counters", || {
        monitor.look().is_ok() && monitor.coverage().counts_progress
    });
    assert_eq!(monitor.coverage().misses_no_call, mpi == Mpi::Included);
}
