//! What can't be inspected gets one clear message, or a gap beside everything else.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid as RawPid, geteuid};
use snapshot::{GapKind, Rank};

use testkit::*;

#[track_caller]
fn assert_fails(outcome: &Outcome, expected: &[&str]) {
    assert_eq!(outcome.status, Some(125), "{outcome:?}");
    assert_eq!(outcome.stdout, "");
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    assert_mentions(&outcome.stderr, expected);
}

/// Checks that one rank of three is a gap, and that the others have stacks.
#[track_caller]
fn assert_only_gap_is(report: &Report, missing: u32) {
    let mut gaps = report.gaps.iter();
    let is_about_it = gaps.any(|gap| {
        gap.ranks == Rank(missing).into() && matches!(gap.kind(), GapKind::Rank | GapKind::Stack)
    });
    assert!(is_about_it, "{:?}", report.gaps);
    assert_ne!(report.verdict.kind, "deadlock");
    for rank in (0..3).filter(|&rank| rank != missing) {
        let stack = report.rank(rank).threads[0].stack.unwrap();
        let mut frames = report.snapshot.frames_of(stack);
        assert!(frames.any(|frame| frame.function.as_deref() == Some("main")));
    }
}

#[test]
fn no_such_pid() {
    // Above the kernel's limit for PIDs.
    for command in ["attach", "stacks", "queues"] {
        assert_fails(&mpiwhy(&[command, "4999999"]), &["no process 4999999"]);
    }
}

#[test]
fn not_an_mpi_job() {
    let script =
        r#"name=$(printf 'a\033[2Jb'); ln -s /bin/sh "$name"; exec "./$name" -c 'echo up; read _'"#;
    let job = Launch::script(script).start();
    job.wait_for_output("up", 1);
    let pid = job.pid().to_string();
    let outcome = mpiwhy(&["attach", &pid]);
    assert_fails(&outcome, &[&pid, "not an MPI job", "[2Jb"]);
    assert!(!outcome.stderr.contains('\x1b'));
}

#[test]
fn already_traced() {
    let job = Mpi::Included.announcer().launch(2).args(["a"]).start();
    let _debugger = Debugger::on(&job.announced("a", 2));
    let outcome = mpiwhy(&["attach", &job.pid().to_string()]);
    let tracer = format!("PID {}", std::process::id());
    assert_fails(&outcome, &["already traced", &tracer]);
}

#[test]
fn tracing_forbidden() {
    if !geteuid().is_root() {
        return announce_skip("root, to give up CAP_SYS_PTRACE as a container does");
    }
    let launch = Mpi::Included.announcer().launch(2);
    let job = launch.args(["a", "undumpable"]).start();
    job.announced("a", 2);
    let mut command = limited("setpriv");
    command.args([
        "--bounding-set=-sys_ptrace",
        "--inh-caps=-all",
        mpiwhy_path(),
    ]);
    let outcome = Outcome::of(command.args(["attach", &job.pid().to_string()]));
    assert_fails(&outcome, &["forbidden", "--cap-add=SYS_PTRACE"]);
}

#[test]
fn a_traced_rank_is_a_gap() {
    let job = Mpi::Included.announcer().launch(3).args(["a"]).start();
    let _debugger = Debugger::on(&job.announced("a", 3)[2..]);
    let report = Report::attach(job.pid()).unwrap();
    assert_only_gap_is(&report, 2);
    assert_mentions(&report.text, &["already traced"]);
}

#[test]
fn a_dead_rank_is_a_gap() {
    let job = Mpi::Included.announcer().launch(3).args(["a"]).start();
    let victim = job.announced("a", 3)[0];
    // Paused, the launcher can't end the other ranks.
    kill(RawPid::from_raw(job.pid().0), Signal::SIGSTOP).unwrap();
    kill(RawPid::from_raw(victim.0), Signal::SIGKILL).unwrap();
    wait_until("the rank to die", || !is_alive(victim));
    assert_only_gap_is(&Report::attach(job.pid()).unwrap(), 0);
}

#[test]
fn a_rank_that_will_not_stop_is_a_gap_and_runs_on_afterwards() {
    let launch = Mpi::Included.announcer().launch(3);
    let job = launch.args(["a", "vfork"]).start();
    let stubborn = job.announced("a", 3)[1];
    assert_only_gap_is(&Report::attach(job.pid()).unwrap(), 1);

    let child = descendants(stubborn)[1];
    kill(RawPid::from_raw(child.0), Signal::SIGKILL).unwrap();
    job.wait_for_output(&format!("a 1 {stubborn};"), 2);
    job.assert_unharmed();
}

#[test]
fn a_call_that_was_jumped_out_of_is_no_wait() {
    let job = Mpi::Included.build("jumps_out.c").start(2);
    job.wait_for_output("gave up", 2);
    let report = Report::attach(job.pid()).unwrap();
    assert_eq!(report.verdict.kind, "stalled", "{}", report.text);
    assert!(report.groups.iter().all(|group| group.call.is_none()));
}
