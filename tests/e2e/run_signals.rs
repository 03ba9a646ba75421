//! What passes through the watchdog: streams, statuses, signals and the terminal.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal::{self, *};
use serde_json::json;
use snapshot::Pid;

use crate::run::{ends_with, in_mood, ready, report};
use testkit::*;

/// As a CI runner starts a step: in a process group of its own, with no terminal.
pub const AS_IN_CI: &str = r#"exec setsid "$@""#;

fn send(pid: i32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal).unwrap();
}

fn is_paused(pid: Pid) -> bool {
    let stat = procfs::process::Process::new(pid.0).and_then(|it| it.stat());
    stat.is_ok_and(|stat| stat.state == 'T')
}

fn signal_counter() -> Launch {
    let program = Mpi::Included.build("run/signals.c");
    Launch::of([&program.path]).using(&program)
}

/// An interactive shell on a terminal, at which the launch's command has been typed.
fn on_a_terminal(launch: Launch) -> (Job, File) {
    let script = r#"printf "'%s' " "$@" > typed; mkfifo keys
        SHELL=/bin/sh exec script -qfec 'exec bash --norc --noediting +o history -i' /dev/null 0<>keys"#;
    let job = launch.within_script(script).start();
    let path = job.folder().join("keys");
    let opened = || File::options().write(true).open(&path);
    let mut keys = job.wait_for(|| opened().map_err(|error| error.to_string()));
    writeln!(keys, "{}", job.read("typed")).unwrap();
    (job, keys)
}

#[test]
fn streams_and_status_pass_through() {
    let launch = Launch::script("cat; echo complaint >&2; exit 42").under_watchdog(&[]);
    let mut job = launch.within_script(r#"echo input | "$@""#).start();
    let (outcome, report) = ends_with(&mut job, 42, "finished");
    assert_eq!(
        (&*outcome.stdout, &*outcome.stderr),
        ("input\n", "complaint\n")
    );
    let empty = (&json!(1), &json!([]), &json!([]));
    assert_eq!(
        (&report["schema"], &report["groups"], &report["gaps"]),
        empty
    );
    assert_eq!(report["verdict"]["culprits"], "");
    assert!(report["snapshot"].is_object());
}

#[test]
fn another_format_goes_to_stderr_too() {
    let outcome = mpiwhy(&["run", "--format", "json", "echo", "--stall"]);
    let report: serde_json::Value = serde_json::from_str(&outcome.stderr).unwrap();
    assert_eq!(report["run"]["command"], json!(["echo", "--stall"]));
    assert_eq!(outcome.success(), "--stall\n");
}

#[test]
fn death_by_a_signal_passes_through() {
    for signal in [SIGUSR1, SIGKILL, SIGPIPE] {
        let script = format!("kill -{} $$", signal as i32);
        let status = Command::new(mpiwhy_path())
            .args(["run", "sh", "-c", &script])
            .status();
        assert_eq!(status.unwrap().signal(), Some(signal as i32));
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let launch = Launch::script("kill -HUP $PPID $$; echo alive").under_watchdog(&[]);
    let mut job = launch.within_script(r#"trap '' HUP; exec "$@""#).start();
    assert_eq!(job.finish().success(), "alive\n");
}

/// systemd ignores it for every service, so that a write to a closed socket only fails.
#[test]
fn an_ignored_sigpipe_stays_ignored() {
    let launch = Launch::script("kill -PIPE $$; echo alive").under_watchdog(&[]);
    let mut job = launch.within_script(r#"trap '' PIPE; exec "$@""#).start();
    assert_eq!(job.finish().success(), "alive\n");
}

#[test]
fn each_signal_arrives_once_whether_sent_to_us_or_to_our_group() {
    let launch = signal_counter().under_watchdog(&[]);
    let mut job = launch.within_script(AS_IN_CI).start();
    let watchdog = ready(&job, 1)[0].0;
    let sendings = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1].map(|it| [(watchdog, it), (-watchdog, it)]);
    for (count, (target, signal)) in (1..).zip(sendings.concat()) {
        send(target, signal);
        job.wait_for_output("signal", count);
    }
    send(watchdog, SIGUSR2);
    let (outcome, _) = ends_with(&mut job, 7, "finished");
    assert_eq!(outcome.stdout.matches("signal").count(), 9, "{outcome:?}");
}

#[test]
fn sigterm_is_forwarded_after_the_diagnosis_is_written() {
    let script = r#"trap 'cp report.json seen.json; exit 5' TERM; "$@" & wait"#;
    let launch = in_mood(Mpi::Included, "slow").within_script(script);
    let mut job = launch.under_watchdog(&[]).within_script(AS_IN_CI).start();
    let ranks = ready(&job, 2);
    send(-job.pid().0, SIGTERM);
    let (outcome, report) = ends_with(&mut job, 5, "stalled");
    assert_eq!(report["run"]["ending"], "cancelled");
    assert_mentions(&outcome.stderr, &["SIGTERM", "MPI_Barrier"]);
    assert_mentions(&job.read("seen.json"), &["cancellation", "MPI_Barrier"]);
    wait_until("the ranks to end", || {
        !ranks.iter().any(|&pid| is_alive(pid))
    });
}

#[test]
fn sigterm_without_a_job_is_reported_as_a_cancellation() {
    let launch = Launch::script("trap 'exit 5' TERM; echo ready $$; sleep 600 & wait");
    let mut job = launch.under_watchdog(&[]).start();
    ready(&job, 1);
    send(job.pid().0, SIGTERM);
    ends_with(&mut job, 5, "cancelled");
}

#[test]
fn killing_our_group_kills_the_command() {
    let launch = Launch::script("sleep 600 & echo ready $!; wait").under_watchdog(&[]);
    let job = launch.within_script(AS_IN_CI).start();
    let sleeper = ready(&job, 1)[0];
    send(-job.pid().0, SIGKILL);
    wait_until("the command to end", || !is_alive(sleeper));
}

#[test]
fn ctrl_c_arrives_once() {
    let (job, mut keys) = on_a_terminal(signal_counter().under_watchdog(&[]));
    let watchdog = ready(&job, 1)[0];
    // Several, since a second copy may merge with the first.
    for count in 1..=5 {
        keys.write_all(b"\x03").unwrap();
        job.wait_for_output("signal 2;", count);
    }
    send(watchdog.0, SIGUSR2);
    let screen = job.wait_for_output("signal 12;", 1);
    assert_eq!(screen.matches("signal 2;").count(), 5, "{screen}");
}

#[test]
fn the_command_has_the_terminal() {
    let script = "test -t 0 && test -t 1 && read -r word && echo got-$word";
    let (job, mut keys) = on_a_terminal(Launch::script(script).under_watchdog(&[]));
    writeln!(keys, "answer").unwrap();
    job.wait_for_output("got-answer", 1);
}

#[test]
fn a_job_paused_by_ctrl_z_has_not_stalled() {
    let launch = in_mood(Mpi::Included, "busy").under_watchdog(&["--stall", "2s"]);
    let (job, mut keys) = on_a_terminal(launch);
    let ranks = ready(&job, 2);
    keys.write_all(b"\x1a").unwrap();
    job.wait_for_output("Stopped", 1);
    wait_until("the ranks to pause", || {
        ranks.iter().copied().all(is_paused)
    });
    // Longer than --stall.
    std::thread::sleep(Duration::from_secs(3));
    writeln!(keys, "fg; echo status-$?").unwrap();
    wait_until("the ranks to go on", || {
        !ranks.iter().copied().any(is_paused)
    });
    fs::write(job.folder().join("finish"), "").unwrap();
    job.wait_for_output("status-0", 1);
    assert_eq!(report(&job)["verdict"]["kind"], "finished");
}

#[test]
fn a_job_paused_while_we_run_has_not_stalled() {
    let launch = in_mood(Mpi::Included, "busy").under_watchdog(&["--stall", "1s"]);
    let mut job = launch.start();
    let ranks = ready(&job, 2);
    ranks.iter().for_each(|rank| send(rank.0, SIGSTOP));
    // Longer than --stall and an inspection.
    std::thread::sleep(Duration::from_secs(4));
    fs::write(job.folder().join("finish"), "").unwrap();
    ranks.iter().for_each(|rank| send(rank.0, SIGCONT));
    ends_with(&mut job, 0, "finished");
}
