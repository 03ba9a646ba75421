//! Launchers whose ranks start under a daemon, and not under the command that the user typed.

use std::fs;

use collectors::discovery::{FoundJob, find};
use snapshot::Pid;

use testkit::*;

fn pid_in(job: &Job, file: &str) -> Pid {
    Pid(job.wait_for(|| {
        job.read(file)
            .trim()
            .parse()
            .map_err(|_| job.read("stderr"))
    }))
}

fn await_job(job: &Job, target: Pid, ranks: usize) -> FoundJob {
    job.wait_for(|| match find(Some(target)) {
        Ok(found) if found.ranks.len() == ranks => Ok(found),
        other => Err(format!("{other:?}")),
    })
}

#[test]
fn run_ends_one_job_of_a_dvm_and_spares_the_other() {
    let mpi = Mpi::OpenMpi5;
    if !mpi.is_available() {
        return;
    }
    let program = mpi.build("recv_send.c");
    let script = r#"PATH=$1:$PATH
        prte --allow-run-as-root --report-uri uri > dvm &
        until grep -q ready dvm; do sleep 0.1; done
        prun="prun --allow-run-as-root --dvm-uri file:uri"
        $prun -n 2 "$3" &
        echo $! > other
        until [ -e go ]; do sleep 0.1; done
        "$2" run -o report.json -o report.txt -- $prun -n 3 "$3"
        echo "status $?"
        wait"#;
    let launch = Launch::script(script).args([cached("openmpi-5").join("bin")]);
    let launch = launch.args([mpiwhy_path()]).args([&program.path]);
    let job = launch.using(&program).start();
    let prun = pid_in(&job, "other");
    let other = await_job(&job, prun, 2);
    assert_eq!(other.launcher_pid(), Some(prun));
    assert_eq!(find(Some(other.ranks[1].pid)).unwrap(), other);

    fs::write(job.folder().join("go"), "").unwrap();
    assert_mentions(&job.wait_for_output("status", 1), &["status 123"]);
    let caught: Report = serde_json::from_str(&job.read("report.json")).unwrap();
    assert!(caught.shows(&[("0", "MPI_Recv"), ("1-2", "MPI_Send")]));
    assert!(caught.snapshot.ranks.iter().all(|it| !is_alive(it.pid)));
    assert_eq!(find(Some(prun)).unwrap(), other);
    assert!(Report::attach(prun).unwrap().is_deadlock());
}

/// Shells stand in for two jobs' commands and for the processes that start their ranks.
#[track_caller]
fn check_stand_ins(daemon: &str, client: &str, arguments: &str, variables: &str) {
    let script = format!(
        r#"mkdir pals; cp /bin/sh {daemon}; cp /bin/sh pals/{client}; mkfifo never
        for id in 101 102; do
            pals/{client} -c 'echo $$ > $0; read _ < never' $id {arguments} &
            until [ -s $id ]; do sleep 0.05; done
            id=$id ./{daemon} -c 'for rank in 0 1; do {variables} sleep $id & done; wait' &
        done
        wait"#
    );
    let job = Launch::script(&script).start();
    for id in ["101", "102"] {
        let command = pid_in(&job, id);
        job.wait_for(|| {
            let found = await_job(&job, command, 2);
            let line = fs::read_to_string(format!("/proc/{}/cmdline", found.ranks[0].pid));
            (line.unwrap() == format!("sleep\0{id}\0"))
                .then_some(())
                .ok_or(format!("{found:?}"))
        });
        let found = find(Some(command)).unwrap();
        assert_eq!((found.launcher_pid(), found.size), (Some(command), 2));
        assert_eq!(find(Some(found.ranks[1].pid)).unwrap(), found);
    }
}

#[test]
fn a_flux_job_is_found_by_the_id_that_its_command_has() {
    let variables =
        "FLUX_TASK_RANK=$rank FLUX_JOB_SIZE=2 FLUX_JOB_ID=f$id PMI_RANK=$rank PMI_SIZE=2";
    check_stand_ins("flux-shell", "flux-job", "attach ƒ$id", variables);
}

#[test]
fn a_pals_job_is_found_by_the_program_that_its_command_names() {
    let variables = "PALS_RANKID=$rank PALS_LOCAL_SIZE=2 PALS_APID=$id";
    check_stand_ins("palsd", "mpiexec", "-n 2 sleep $id", variables);
}

#[test]
fn a_command_is_not_paired_with_a_job_that_only_resembles_its_own() {
    let script = r#"mkdir pals elsewhere; cp /bin/sh palsd; cp /bin/sh pals/mpiexec; mkfifo never
        pals/mpiexec -c 'echo $$ > client; read _ < never' -n 100 sleep 101 &
        until [ -s client ]; do sleep 0.05; done
        export PALS_LOCAL_SIZE=1
        ./palsd -c 'PALS_RANKID=0 PALS_APID=a sleep 100 & echo $! > a; wait' &
        cd elsewhere
        ../palsd -c 'PALS_RANKID=0 PALS_APID=b sleep 101 & echo $! > ../b; wait'"#;
    let job = Launch::script(script).start();
    for name in ["a", "b"] {
        assert_eq!(await_job(&job, pid_in(&job, name), 1).launcher, None);
    }
}
