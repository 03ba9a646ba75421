//! Launches that never finish.

use crate::system_waits::outside;
use testkit::*;

fn stalled_launch(job: &Job, is_ready: impl Fn(&Report) -> bool) -> Report {
    let report = job.wait_for(|| match Report::attach(job.pid())? {
        report if report.snapshot.launch.is_some() && is_ready(&report) => Ok(report),
        report => Err(report.text),
    });
    assert_eq!(report.verdict.kind, "stalled");
    job.assert_unharmed();
    report
}

on_mpis!(a_remote_shell_never_answers, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5, mpich_4: Mpich4, mpich_5: Mpich5);
fn a_remote_shell_never_answers(mpi: Mpi) {
    let shell = fixture("silent_shell").display().to_string();
    let program = mpi.build("recv_send.c");
    let options = match mpi {
        Mpi::Mpich4 | Mpi::Mpich5 => ["-launcher-exec", &shell, "-hosts", "far.invalid"],
        _ => ["--map-by", ":oversubscribe", "--host", "far.invalid"],
    };
    let launch = Launch::of(mpi.tool("mpiexec"))
        .using(&program)
        .args(options);
    let launch = launch
        .env("OMPI_MCA_plm_rsh_agent", &shell)
        .env("PRTE_MCA_plm_ssh_agent", &shell);
    let job = launch.args(["-n", "2"]).args([&program.path]).start();
    let report = stalled_launch(&job, |report| report.text.contains("sleep (PID"));
    assert_mentions(
        &report.text,
        &["no rank exists", "on far", "silent_shell (PID", "poll"],
    );
    let launch = report.snapshot.launch.unwrap();
    assert_eq!(launch.remote_hosts.len(), 1);
    assert_eq!(launch.processes[0].pid, job.pid());
    assert!(
        launch
            .processes
            .iter()
            .all(|process| process.stack.is_some())
    );
}

on_mpis!(one_rank_never_reaches_init, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn one_rank_never_reaches_init(mpi: Mpi) {
    let program = mpi.build("late_init.c");
    let job = program.start(2);
    let report = stalled_launch(&job, |report| report.text.contains("pause"));
    assert_eq!(report.verdict.culprits.len(), 1);
    report.assert_at(&report.verdict.culprits.to_string(), &program, "pause()");
    assert_mentions(
        &report.text,
        &["in MPI_Init for rank", "has not reached MPI_Init"],
    );
}

#[test]
fn a_rank_that_starts_during_the_watch_is_not_called_missing() {
    // Without its variable, the process that is to be rank 1 is no rank.
    let script = r#"[ "$MPIWHY_RANK" = 0 ] && exec "$@"
        exec env -u MPIWHY_RANK sh -c 'echo hidden; until [ -e go ]; do sleep 0.05; done
            MPIWHY_RANK=1 exec "$@"' sh "$@""#;
    let launch = outside().launch_behind(2, &["sh", "-c", script, "sh"]);
    let job = launch.args(["barrier", "sleep"]).start();
    job.wait_for_output("hidden", 1);
    let early = job.attach_until(|it| it.shows(&[("0", "MPI_Barrier")]));
    assert_eq!(early.snapshot.ranks.len(), 1, "{}", early.text);

    // Rank 0 sleeps until a sample stops it, by when the ranks have been listed.
    let first = procfs::process::Process::new(early.rank(0).pid.0).unwrap();
    let switches = || first.status().unwrap().voluntary_ctxt_switches;
    let (before, launcher) = (switches(), job.pid());
    let attach = std::thread::spawn(move || Report::attach_with(launcher, &["--interval", "3s"]));
    wait_until("the first sample", || switches() != before);
    std::fs::write(job.folder().join("go"), "").unwrap();
    let report = attach.join().unwrap().unwrap();
    assert_eq!(report.snapshot.ranks.len(), 2, "{}", report.text);
}
