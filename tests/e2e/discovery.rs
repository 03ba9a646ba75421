//! Finding a job's ranks among wrappers, children and other jobs.

use std::fs;
use std::process::Command;

use collectors::discovery::{FindError, FoundJob, find};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use snapshot::{Pid, Rank};

use testkit::*;

/// Checks that the target leads to a whole job of exactly these processes.
#[track_caller]
fn check(target: Pid, expected: &[Pid]) -> FoundJob {
    let job = find(Some(target)).unwrap();
    let found: Vec<_> = job.ranks.iter().map(|it| (it.rank, it.pid)).collect();
    let expected: Vec<_> = (0..).map(Rank).zip(expected.iter().copied()).collect();
    assert_eq!(found, expected, "from {target}");
    assert_eq!(job.size as usize, expected.len());
    job
}

fn launch_line(program: &Program, ranks: u32, label: &str) -> String {
    let mpiexec = program.mpi.tool("mpiexec").join("' '");
    format!(
        "'{mpiexec}' -n {ranks} '{}' {label}",
        program.path.display()
    )
}

fn parent_of(pid: Pid) -> Pid {
    let process = procfs::process::Process::new(pid.0).unwrap();
    Pid(process.stat().unwrap().ppid)
}

on_mpis!(any_relative_leads_to_ranks_behind_wrappers, included: Included, open_mpi_4: OpenMpi4,
    mpich_5: Mpich5, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4);
fn any_relative_leads_to_ranks_behind_wrappers(mpi: Mpi) {
    let program = mpi.announcer();
    // A bystander that is older than the rank, two wrappers and a pipe; and each rank forks.
    let wrapper = ["sh", "-c", r#"sleep 100 & timeout 100 "$@" | cat"#, "sh"];
    let launch = program.launch_behind(3, &wrapper);
    let job = launch.args(["a", "fork"]).start();
    let ranks = job.announced("a", 3);

    // The included launcher has a child that only cleans up after it.
    let program_of = |pid: Pid| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let is_sweeper =
        |pid: Pid| pid != job.pid() && program_of(pid) == fs::canonicalize(mpiwhy_path()).ok();
    let relatives = descendants(job.ancestor()).into_iter();
    for relative in relatives.filter(|&pid| !is_sweeper(pid)) {
        let found = check(relative, &ranks);
        assert_eq!(found.launcher.unwrap().pid, job.pid());
        assert_eq!(found.program.as_deref(), program.path.to_str());
    }
}

on_older_mpis!(ranks_whose_main_thread_exited_are_found_by_thread);
fn ranks_whose_main_thread_exited_are_found_by_thread(mpi: Mpi) {
    let wrapper = ["sh", "-c", r#"sleep 100 & "$@"; true"#, "sh"];
    let launch = mpi.announcer().launch_behind(2, &wrapper);
    let job = launch.args(["a", "thread"]).start();
    let ranks = job.announced("a", 2);

    check(job.pid(), &ranks);
    let rank = procfs::process::Process::new(ranks[1].0).unwrap();
    let thread = rank.tasks().unwrap().flatten().last().unwrap().tid;
    assert_ne!(thread, ranks[1].0);
    check(Pid(thread), &ranks);
}

on_mpis!(ranks_and_wrappers_that_set_their_titles_are_found, included: Included,
    open_mpi_4: OpenMpi4, mpich_4: Mpich4, #[ignore] open_mpi_5: OpenMpi5,
    #[ignore] mpich_5: Mpich5);
fn ranks_and_wrappers_that_set_their_titles_are_found(mpi: Mpi) {
    let program = mpi.announcer();
    let wrapper = ["perl", "-e", r#"$0 = "wrapper"; system @ARGV"#];
    let launch = program.launch_behind(2, &wrapper).env("LSB_JOBID", "4711");
    let job = launch.args(["a", "title"]).start();
    let ranks = job.announced("a", 2);

    assert_eq!(check(ranks[1], &ranks).launcher.unwrap().pid, job.pid());
    assert_eq!(collectors::scheduler_job_of(ranks[0]).unwrap().id, "4711");

    // MPI_Init may have added variables like a launcher's.
    let alone = Launch::of([&program.path]).using(&program);
    let job = alone.args(["a", "title"]).start();
    assert_eq!(check(job.pid(), &job.announced("a", 1)).launcher, None);
}

on_every_mpi!(two_jobs_stay_apart);
fn two_jobs_stay_apart(mpi: Mpi) {
    let program = mpi.announcer();
    let (one, other) = (launch_line(&program, 2, "a"), launch_line(&program, 2, "b"));
    // Open MPI's launchers race to make a session directory that they share.
    let script = format!("mkdir a b; TMPDIR=$PWD/a {one} & TMPDIR=$PWD/b {other}; wait");
    let job = Launch::script(&script).using(&program).start();

    for label in ["a", "b"] {
        let ranks = job.announced(label, 2);
        let launcher = check(ranks[1], &ranks).launcher.unwrap();
        check(launcher.pid, &ranks);
    }
    let found = find(Some(job.pid()));
    assert!(
        matches!(&found, Err(FindError::Several(jobs)) if jobs.len() == 2),
        "{found:?}"
    );
}

on_every_mpi!(a_job_launched_by_a_rank_is_its_own_job);
fn a_job_launched_by_a_rank_is_its_own_job(mpi: Mpi) {
    let inner = Mpi::Included.announcer();
    let command = launch_line(&inner, 3, "inner");
    let launch = mpi.announcer().launch(2).using(&inner);
    let job = launch.args(["outer", "launch", &command]).start();
    let (outer, inner) = (job.announced("outer", 2), job.announced("inner", 3));

    check(job.pid(), &outer);
    check(outer[0], &outer);
    check(inner[0], &inner);
    check(parent_of(inner[0]), &inner);
}

on_newer_mpis!(variables_inherited_from_slurm_are_ignored);
fn variables_inherited_from_slurm_are_ignored(mpi: Mpi) {
    let launch = mpi.announcer().launch(2).args(["a"]);
    let script = r#"SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 "$@"; true"#;
    let job = launch.within_script(script).start();
    check(job.ancestor(), &job.announced("a", 2));
}

on_every_mpi!(a_singleton_is_a_job_of_one);
fn a_singleton_is_a_job_of_one(mpi: Mpi) {
    let program = mpi.announcer();
    let launch = Launch::of([&program.path]).using(&program);
    let job = launch.args(["a", "fork"]).start();
    let ranks = job.announced("a", 1);

    let fork = descendants(ranks[0]).into_iter().skip(1).find(|pid| {
        fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path == program.path)
    });
    for target in [job.ancestor(), ranks[0], fork.unwrap()] {
        assert_eq!(check(target, &ranks).launcher, None);
    }
}

/// Shells under Hydra's names stand in for it: its ranks' variables name no job.
#[test]
fn static_ranks_under_two_hydra_proxies_form_one_job() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("no_library");
    let mut compile = Command::new("cc");
    compile
        .arg("-static")
        .arg(fixture("discovery/no_library.c"));
    Outcome::of(compile.arg("-o").arg(&program)).success();
    let script = r#"
        ln -s /bin/sh mpiexec; ln -s /bin/sh hydra_pmi_proxy
        echo 'PMI_RANK=$5 PMI_SIZE=2 sh -c "sleep 100 & $6; true"; true' > proxy
        exec ./mpiexec -c 'for rank in 0 1; do
            ./hydra_pmi_proxy proxy --control-port here:1 --pgid 0 $rank "$0" &
        done; wait' "$1"
    "#;
    let job = Launch::script(script).args([&program]).start();
    let ranks = job.announced("static", 2);

    for relative in descendants(job.ancestor()) {
        assert_eq!(check(relative, &ranks).launcher.unwrap().pid, job.pid());
    }
}

#[test]
fn a_rank_that_ended_is_absent() {
    let program = Mpi::Included.announcer();
    let wrapper = ["sh", "-c", r#""$@"; true"#, "sh"];
    let job = program.launch_behind(3, &wrapper).args(["a"]).start();
    let ranks = job.announced("a", 3);
    let wrapper = parent_of(ranks[1]);
    // Paused, the launcher can't end the other ranks.
    let pid = nix::unistd::Pid::from_raw;
    kill(pid(job.pid().0), Signal::SIGSTOP).unwrap();
    kill(pid(ranks[1].0), Signal::SIGKILL).unwrap();
    wait_until("the wrapper to end", || !is_alive(wrapper));

    let found = find(Some(job.pid())).unwrap();
    let pids: Vec<Pid> = found.ranks.iter().map(|rank| rank.pid).collect();
    assert_eq!((found.size, pids), (3, vec![ranks[0], ranks[2]]));
}

#[test]
fn with_no_target_only_an_only_job_is_attached_to() {
    if !has_namespaces() {
        return announce_skip("namespaces");
    }
    let program = Mpi::Included.announcer();
    let (one, other) = (launch_line(&program, 2, "a"), launch_line(&program, 3, "b"));
    let script = format!("mkfifo a b; read _ < a; {one} & read _ < b; {other}; wait");
    let launch = Launch::script(&script).using(&program);
    let job = launch.with_private_pids().start();
    let release = |fifo: &str| {
        let path = job.folder().join(fifo);
        wait_until("the pipe to exist", || path.exists());
        fs::write(path, "\n").unwrap();
    };
    let listed = || {
        let json = job.inside(&["jobs", "--format", "json"]).success();
        serde_json::from_str::<Value>(&json).unwrap()["jobs"].take()
    };

    let none = job.inside(&["attach"]);
    assert_eq!(none.status, Some(125));
    assert_mentions(&none.stderr, &["no MPI job"]);
    assert_eq!(listed(), json!([]));

    release("a");
    let first = job.announced("a", 2);
    assert_mentions(&job.inside(&["stacks"]).success(), &["[0-1]", "main"]);
    let processes = json!([{"rank": 0, "pid": first[0]}, {"rank": 1, "pid": first[1]}]);
    assert_eq!(listed()[0]["processes"], processes);

    release("b");
    job.announced("b", 3);
    let table = job.inside(&["jobs"]).success();
    assert_eq!(table.matches("/announce\n").count(), 2, "{table}");
    let several = job.inside(&["attach"]);
    assert_eq!((several.status, several.stdout.as_str()), (Some(125), ""));
    assert_mentions(&several.stderr, &["2 MPI jobs", table.trim_end()]);
}
