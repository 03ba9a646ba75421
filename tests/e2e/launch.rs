//! Launches that never finish.

use crate::support::*;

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
