//! The watchdog: what it catches, what it ends, and what it reports.

use std::fs;
use std::time::Duration;

use nix::unistd::geteuid;
use serde_json::{Value, json};
use snapshot::Pid;

use testkit::*;

/// Two ranks of `moods.c`.
pub fn in_mood(mpi: Mpi, mood: &str) -> Launch {
    let launch = mpi.build("run/moods.c").launch(2).args([mood]);
    launch.within_script(r#"mkfifo gate; exec "$@""#)
}

/// A script in which `"$@" MOOD` launches two ranks of `moods.c`.
fn suite(script: &str) -> Launch {
    let launch = Mpi::Included.build("run/moods.c").launch(2);
    launch.within_script(script)
}

/// The first `count` PIDs that were printed after "ready".
pub fn ready(job: &Job, count: usize) -> Vec<Pid> {
    let stdout = job.wait_for_output("ready ", count);
    let pids = stdout.split("ready ").skip(1).take(count);
    let pids = pids.map(|rest| rest.split_whitespace().next().unwrap());
    pids.map(|pid| Pid(pid.parse().unwrap())).collect()
}

pub fn report(job: &Job) -> Value {
    serde_json::from_str(&job.read("report.json")).unwrap()
}

/// Waits for the end, and checks the status and the verdict.
#[track_caller]
pub fn ends_with(job: &mut Job, status: i32, verdict: &str) -> (Outcome, Value) {
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(status), "{outcome:#?}");
    let report = report(job);
    assert_eq!(report["verdict"]["kind"], verdict, "{}", outcome.stderr);
    assert_eq!(report["run"]["status"], status);
    assert_reproducible(&job.read("report.json"));
    (outcome, report)
}

#[track_caller]
fn assert_gone(pids: &[Pid]) {
    let alive: Vec<_> = pids.iter().filter(|&&pid| is_alive(pid)).collect();
    assert!(alive.is_empty(), "{alive:?} are left");
}

pub fn open_gate(job: &Job) -> fs::File {
    let mut options = fs::File::options();
    let gate = options
        .read(true)
        .write(true)
        .open(job.folder().join("gate"));
    gate.unwrap()
}

on_mpis!(a_deadlock_is_diagnosed_and_ended, included: Included, open_mpi_4: OpenMpi4,
    mpich_5: Mpich5, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_4: Mpich4);
fn a_deadlock_is_diagnosed_and_ended(mpi: Mpi) {
    let launch = in_mood(mpi, "deadlock").under_watchdog(&[]);
    let mut job = (launch.within_script(r#""$@"; s=$?; ls /dev/shm > left; exit $s"#)).start();
    let (outcome, report) = ends_with(&mut job, 123, "deadlock");
    assert_eq!(report["verdict"]["culprits"], "0-1");
    assert_eq!(report["trigger"], "deadlock");
    for text in [&outcome.stderr, &job.read("report.txt")] {
        assert_mentions(
            text,
            &["DEADLOCK", "MPI_Recv", "moods.c:", "Caught 1 deadlock"],
        );
    }
    assert!(!outcome.stdout.contains("DEADLOCK"));
    assert_gone(&ready(&job, 2));
    assert!(
        !require(has_namespaces(), "namespaces") || job.read("left").is_empty(),
        "{}",
        job.read("left")
    );
}

on_mpis!(a_deadlock_is_caught_without_the_recorder, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn a_deadlock_is_caught_without_the_recorder(mpi: Mpi) {
    let launch = in_mood(mpi, "deadlock").within_script(r#"echo "[$LD_PRELOAD]"; exec "$@""#);
    let mut job = launch
        .env("LD_PRELOAD", "")
        .under_watchdog(&["--no-recorder"])
        .start();
    let (outcome, _) = ends_with(&mut job, 123, "deadlock");
    assert_mentions(&outcome.stdout, &["[]"]);
}

#[test]
fn nothing_is_left_of_a_job_that_resists() {
    if !require(has_namespaces(), "namespaces") {
        return;
    }
    // The suite looks for the remains itself, before the watchdog's last sweep.
    let script = r#""$@" stubborn > pids; cat pids
        for pid in $(cut -d' ' -f2 pids); do
            while [ -e /proc/$pid ]; do sleep 0.1; done
        done
        while [ -e /dev/shm/vader_segment.moods ]; do sleep 0.1; done
        ls /dev/shm > left"#;
    let mut job = suite(script).under_watchdog(&[]).start();
    ends_with(&mut job, 123, "deadlock");
    assert_gone(&ready(&job, 4));
    assert_eq!(job.read("left"), "moods_own\n");
}

#[test]
fn keep_leaves_the_job_for_a_debugger() {
    let launch = in_mood(Mpi::Included, "deadlock");
    let mut job = launch.under_watchdog(&["--keep"]).start();
    let (outcome, report) = ends_with(&mut job, 123, "deadlock");
    assert_eq!(report["run"]["ending"], "running");
    let ranks = ready(&job, 2);
    for pid in &ranks {
        assert_mentions(&outcome.stderr, &[&format!("PID {pid}\n")]);
    }
    assert_eq!(Report::attach(ranks[0]).unwrap().verdict.kind, "deadlock");
}

on_mpis!(polling_in_vain_is_a_stall, included: Included, open_mpi_4: OpenMpi4);
fn polling_in_vain_is_a_stall(mpi: Mpi) {
    let mut job = in_mood(mpi, "polling")
        .under_watchdog(&["--stall", "2s"])
        .start();
    let (outcome, report) = ends_with(&mut job, 124, "stalled");
    assert_eq!(report["trigger"], "stall");
    assert!(report["after_ms"].as_u64().unwrap() >= 2000);
    assert_mentions(&outcome.stderr, &["STALLED", "--stall"]);
    assert_gone(&ready(&job, 2));
}

#[test]
fn a_hang_before_init_is_a_stall() {
    let launch = in_mood(Mpi::Included, "late");
    let mut job = launch.under_watchdog(&["--stall", "1s"]).start();
    ends_with(&mut job, 124, "stalled");
    assert_gone(&ready(&job, 2));
}

on_mpis!(a_launch_without_ranks_is_a_stall, mpich_4: Mpich4);
fn a_launch_without_ranks_is_a_stall(mpi: Mpi) {
    let launch = Launch::of(mpi.tool("mpiexec")).args(["-launcher-exec"]);
    let launch = launch.args([fixture("silent_shell")]);
    let launch = launch.args(["-hosts", "far.invalid", "-n", "2", "true"]);
    let mut job = launch.under_watchdog(&["--stall", "1s"]).start();
    let (outcome, report) = ends_with(&mut job, 124, "stalled");
    assert_mentions(&outcome.stderr, &["no rank exists"]);
    let processes = report["snapshot"]["launch"]["processes"].as_array();
    let pid = |process: &Value| Pid(process["pid"].as_i64().unwrap() as i32);
    assert_gone(&processes.unwrap().iter().map(pid).collect::<Vec<_>>());
}

#[test]
fn a_moving_job_never_stalls_but_meets_the_time_limit() {
    let options = ["--stall", "1s", "--timeout", "4s"];
    let launch = suite(r#""$@" busy; touch went_on"#);
    let mut job = launch.under_watchdog(&options).start();
    let (_, report) = ends_with(&mut job, 124, "progressing");
    assert_eq!(report["trigger"], "timeout");
    assert_eq!(report["run"]["ending"], "timed_out");
    assert_gone(&ready(&job, 2));
    assert!(!job.folder().join("went_on").exists());
}

#[test]
fn the_time_limit_holds_without_a_job() {
    let launch = Launch::script("setsid sleep 600 & echo ready $!; wait");
    let mut job = launch.under_watchdog(&["--timeout", "1s"]).start();
    let (outcome, _) = ends_with(&mut job, 124, "stalled");
    assert_mentions(&outcome.stderr, &["time limit", "no MPI job running"]);
    assert_gone(&ready(&job, 1));
}

on_mpis!(a_healthy_job_is_never_stopped, included: Included, open_mpi_4: OpenMpi4, mpich_4: Mpich4);
fn a_healthy_job_is_never_stopped(mpi: Mpi) {
    for mood in ["late", "slow"] {
        let mut job = in_mood(mpi, mood).under_watchdog(&[]).start();
        let sleepers = ready(&job, 2);
        let status = |pid: Pid| procfs::process::Process::new(pid.0)?.status();
        let is_at_gate = |pid: &&Pid| {
            let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
            call.starts_with(&format!("{} ", libc::SYS_openat))
                && status(**pid).unwrap().state.starts_with('S')
        };
        let sleeper = *job.wait_for(|| sleepers.iter().find(is_at_gate).ok_or(mood.into()));
        let before = status(sleeper).unwrap().voluntary_ctxt_switches;
        // Nothing must happen, so there is no condition to wait for.
        std::thread::sleep(Duration::from_secs(3));
        assert_eq!(
            status(sleeper).unwrap().voluntary_ctxt_switches,
            before,
            "{mood}"
        );
        let _gate = open_gate(&job);
        let (outcome, _) = ends_with(&mut job, 0, "finished");
        assert!(!outcome.stderr.contains("mpiwhy"), "{}", outcome.stderr);
    }
}

#[test]
fn a_suite_goes_on_and_keeps_every_diagnosis() {
    let script = r#""$@" polling || echo first failed
        "$@" well && echo second passed
        "$@" deadlock || echo third failed"#;
    let mut job = suite(script).under_watchdog(&["--stall", "3s"]).start();
    let (outcome, report) = ends_with(&mut job, 123, "deadlock");
    assert_mentions(
        &outcome.stdout,
        &["first failed", "second passed", "third failed"],
    );
    assert_eq!(report["run"]["command_status"], 0);
    assert_eq!(report["others"].as_array().unwrap().len(), 1);
    assert_eq!(report["others"][0]["verdict"]["kind"], "stalled");
    let expected = ["STALLED", "DEADLOCK", "1 deadlock and 1 stall"];
    assert_mentions(&job.read("report.txt"), &expected);
}

#[test]
fn only_the_stuck_jobs_among_several_are_ended() {
    let script = r#"("$@" busy && echo survived) &
        "$@" deadlock & first=$!
        "$@" deadlock; wait $first; echo both ended; wait"#;
    let mut job = suite(script).under_watchdog(&[]).start();
    job.wait_for_output("both ended", 1);
    let so_far = report(&job);
    assert_eq!(so_far["run"]["ending"], "running");
    assert_eq!(so_far["others"][0]["verdict"]["kind"], "deadlock");
    fs::write(job.folder().join("finish"), "").unwrap();
    let (outcome, _) = ends_with(&mut job, 123, "deadlock");
    assert_mentions(&outcome.stdout, &["survived"]);
    assert_mentions(&outcome.stderr, &["Caught 2 deadlocks"]);
}

#[test]
fn a_daemon_that_a_rank_left_is_no_job() {
    // Under another key, the launcher does not end it.
    let script = r#""$1" mpiexec -n 2 env MPIWHY_JOB=1 sh -c 'sleep 600 & echo ready $!'; sleep 3"#;
    let mut job = suite(script).under_watchdog(&["--stall", "1s"]).start();
    ends_with(&mut job, 0, "finished");
    assert!(ready(&job, 2).into_iter().all(is_alive));
}

on_mpis!(a_lone_program_can_stall_only_after_init, included: Included, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn a_lone_program_can_stall_only_after_init(mpi: Mpi) {
    let program = mpi.build("run/moods.c");
    let script = r#"mkfifo gate; (sleep 4; : > gate) & "$1" late && echo spared && "$1" slow"#;
    let launch = Launch::script(script).args([&program.path]).using(&program);
    let mut job = launch.under_watchdog(&["--stall", "1s"]).start();
    let (outcome, report) = ends_with(&mut job, 124, "stalled");
    assert_mentions(&outcome.stdout, &["spared"]);
    assert_eq!(report["others"], json!([]));
}

#[test]
fn repeat_stops_at_the_first_hang() {
    let program = Mpi::Included.build("run/flaky.c");
    let mut job = program
        .launch(2)
        .under_watchdog(&["--repeat", "20"])
        .start();
    let (outcome, report) = ends_with(&mut job, 123, "deadlock");
    assert_mentions(&outcome.stderr, &["on try 4 of 20"]);
    assert_eq!(
        (&report["run"]["try"], job.read("runs").len()),
        (&json!(4), 4)
    );

    let mut job = program.launch(2).under_watchdog(&["--repeat", "3"]).start();
    let (outcome, _) = ends_with(&mut job, 0, "finished");
    assert_mentions(&outcome.stderr, &["No hang was caught in 3 tries"]);
}

#[test]
fn repeat_stops_at_a_failure() {
    let launch = Launch::script("[ -e once ] && exit 9; touch once");
    let mut job = launch.under_watchdog(&["--repeat", "5"]).start();
    let (outcome, _) = ends_with(&mut job, 9, "finished");
    assert_mentions(&outcome.stderr, &["status 9 on try 2 of 5"]);
}

on_mpis!(strict_mode_exposes_a_head_to_head_send, included: Included, open_mpi_5: OpenMpi5,
    mpich_5: Mpich5, #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn strict_mode_exposes_a_head_to_head_send(mpi: Mpi) {
    let program = mpi.build("run/head_to_head.c");
    let mut job = program.launch(2).under_watchdog(&[]).start();
    let (outcome, _) = ends_with(&mut job, 0, "finished");
    assert_mentions(&outcome.stdout, &["got 0", "got 1"]);

    let mut job = program.launch(2).under_watchdog(&["--strict"]).start();
    let (outcome, report) = ends_with(&mut job, 123, "deadlock");
    assert_eq!(report["run"]["strict"], true);
    assert_eq!(report["groups"][0]["call"], "MPI_Send");
    assert_eq!(report["groups"][0]["line"], program.line_of("MPI_Send("));
    assert_mentions(&outcome.stderr, &["strict mode"]);
}

#[test]
fn forbidden_tracing_is_told_once_and_the_time_limit_holds() {
    if !geteuid().is_root() {
        return announce_skip("root, to give up CAP_SYS_PTRACE as a container does");
    }
    let launch = Mpi::Included
        .announcer()
        .launch(2)
        .args(["a", "undumpable"]);
    let launch = launch.under_watchdog(&["--stall", "1s", "--timeout", "4s"]);
    let confine = r#"exec setpriv --bounding-set=-sys_ptrace --inh-caps=-all "$@""#;
    let mut job = launch.within_script(confine).start();
    let (outcome, report) = ends_with(&mut job, 124, "stalled");
    assert_eq!(
        outcome.stderr.matches("forbidden").count(),
        1,
        "{outcome:?}"
    );
    assert_eq!(report["run"]["ending"], "timed_out");
    assert_mentions(&report["gaps"].to_string(), &["forbidden"]);
}

#[test]
fn the_users_own_preload_is_kept() {
    let launch = Launch::script(r#"echo "$LD_PRELOAD""#).env("LD_PRELOAD", "libm.so.6");
    let preload = launch.under_watchdog(&[]).start().finish().success();
    let recorder = preload.trim().strip_prefix("libm.so.6:").unwrap();
    assert!(fs::exists(recorder).unwrap(), "{preload}");
}

#[test]
fn a_sanitized_program_starts_behind_the_recorder() {
    let program = Mpi::Included.build_with("run/moods.c", &["-fsanitize=address"]);
    let launch = program
        .launch(2)
        .args(["well"])
        .env("ASAN_OPTIONS", "detect_leaks=0");
    ends_with(&mut launch.under_watchdog(&[]).start(), 0, "finished");
}

#[test]
fn only_strict_mode_fails_for_want_of_the_recorder() {
    let run = |options| {
        let launch = Launch::of(["echo", "ran"]).under_watchdog(options);
        let launch = launch.within_script(r#"XDG_CACHE_HOME=/dev/null TMPDIR=/dev/null exec "$@""#);
        launch.start().finish()
    };
    let plain = run(&[]);
    assert_mentions(&plain.stderr, &["without the recorder", "XDG_CACHE_HOME"]);
    assert_eq!(plain.success(), "ran\n");
    let strict = run(&["--strict"]);
    assert_eq!((strict.status, &*strict.stdout), (Some(125), ""));
}

#[test]
fn bad_options_are_refused_before_the_command_starts() {
    for (options, complaint) in [
        (&["-o", "missing/report.json"][..], "cannot write"),
        (&["-o", "report.doc"], "names no format"),
        (&["--stall", "0"], "longer than 0"),
        (&["--timeout", "soon"], "like 500ms"),
        (&["--repeat", "0"], "--repeat"),
        (&["--strict", "--no-recorder"], "cannot be used with"),
    ] {
        let launch = Launch::of(["echo", "started"]).under_watchdog(options);
        let outcome = launch.start().finish();
        assert_eq!((outcome.status, &*outcome.stdout), (Some(2), ""));
        assert_mentions(&outcome.stderr, &[complaint]);
    }
}

#[test]
fn a_command_that_cannot_start_has_a_shells_status() {
    for (command, status) in [("./missing", 127), ("/dev/null", 126)] {
        let mut job = Launch::of([command]).under_watchdog(&[]).start();
        let (outcome, _) = ends_with(&mut job, status, "finished");
        assert_mentions(&outcome.stderr, &["cannot run", command]);
    }
}
