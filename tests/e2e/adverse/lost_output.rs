//! A closed pipe or a full disk, wherever mpiwhy writes.

use std::fs::{self, File};
use std::process::Stdio;

use super::await_deadlock_of;
use super::solver::Solver;
use testkit::*;

const FORMATS: [&str; 6] = ["text", "json", "junit", "html", "dot", "markdown"];

fn closed_pipe() -> Stdio {
    // Another test's fork may hold the reading end for a moment, but then shares the shutdown.
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    ours.shutdown(std::net::Shutdown::Both).unwrap();
    std::os::fd::OwnedFd::from(theirs).into()
}

fn full_disk() -> Stdio {
    File::create("/dev/full").unwrap().into()
}

/// Checks a command that prints, and exits with `status` when it can.
#[track_caller]
fn assert_copes(line: &str, status: i32) {
    let run = |stdout: Stdio, stderr: Stdio| {
        let mut command = limited(mpiwhy_path());
        Outcome::of(command.args(line.split(' ')).stdout(stdout).stderr(stderr))
    };
    let unread = run(closed_pipe(), Stdio::piped());
    assert_eq!(unread.status, Some(status), "{line}: {unread:?}");
    assert!(!unread.stderr.contains("mpiwhy:"), "{line}: {unread:?}");

    let lost = run(full_disk(), Stdio::piped());
    assert_eq!(lost.status, Some(125), "{line}: {lost:?}");
    assert_mentions(&lost.stderr, &["cannot write to stdout: No space left"]);
    assert_eq!(run(full_disk(), closed_pipe()).status, Some(125), "{line}");
}

#[test]
fn commands_that_need_no_job() {
    for line in [
        "--help",
        "--version",
        "man",
        "schema",
        "completions bash",
        "jobs",
        "mpi-home",
        "mpicc -show",
        "agent --build",
    ] {
        assert_copes(line, 0);
    }
    for (line, status) in [
        ("attach 4999999", 125),
        ("attach --no-such", 2),
        ("padb -x 4999999", 125),
    ] {
        let mut command = limited(mpiwhy_path());
        command.args(line.split(' ')).stderr(full_disk());
        assert_eq!(Outcome::of(&mut command).status, Some(status), "{line}");
    }
}

#[test]
fn commands_on_a_job_leave_it_unharmed() {
    let solver = Solver::build(Mpi::Included);
    let job = solver.program.start(2);
    let pid = job.pid();
    let report = await_deadlock_of("0-1", &job, pid);
    assert_copes(&format!("attach --interval=100ms {pid}"), 123);
    for command in ["stacks", "queues", "watch --interval=100ms", "padb -xt"] {
        assert_copes(&format!("{command} {pid}"), 0);
    }
    job.assert_unharmed();

    let saved = job.folder().join("saved.json");
    fs::write(&saved, report.json).unwrap();
    let saved = saved.display();
    for format in FORMATS {
        assert_copes(&format!("show --format={format} {saved}"), 0);
    }
    assert_copes(&format!("diff {saved} {saved}"), 0);
}

#[test]
fn the_demo_needs_no_stderr() {
    let launch = Launch::script(r#"exec "$1" demo recv-send 2> /dev/full"#).args([mpiwhy_path()]);
    assert_mentions(&launch.start().finish().success(), &["DEADLOCK"]);
}

/// Runs `script` beside `disk`, which is full and holds `old.json`. Then lists the disk.
fn beside_a_full_disk(launch: Launch, script: &str) -> Outcome {
    let script = format!(
        "mkdir disk; mount -t tmpfs -o size=4k tmpfs disk; echo old > disk/old.json
        {script}; status=$?; ls -A disk; cat disk/old.json; exit $status"
    );
    launch.within_script(&script).start().finish()
}

#[test]
fn a_report_that_does_not_fit_spoils_no_other_output() {
    if !has_namespaces() {
        return announce_skip("namespaces");
    }
    let solver = Solver::build(Mpi::Included);
    let job = solver.program.start(2);
    await_deadlock_of("0-1", &job, job.pid());
    let (pid, spare) = (job.pid().to_string(), job.folder().join("spare.txt"));
    let launch = Launch::of([
        mpiwhy_path(),
        "stacks",
        &pid,
        "-o",
        "disk/old.json",
        "-o",
        "disk/new.dot",
        "-o",
    ]);
    let outcome = beside_a_full_disk(launch.args([&spare]), r#""$@""#);

    assert_eq!(outcome.status, Some(125));
    let messages = ["old.json\": No space left", "new.dot\": No space left"];
    assert_mentions(&outcome.stderr, &messages);
    let tree = job.read("spare.txt");
    assert_mentions(&tree, &["exchange_halo"]);
    assert_eq!(outcome.stdout, tree + "old.json\nold\n");
    job.assert_unharmed();
}

#[test]
fn the_watchdog_does_its_job_on_a_full_disk() {
    if !has_namespaces() {
        return announce_skip("namespaces");
    }
    let watched = format!(r#"{} run -o disk/old.json -- "$@""#, mpiwhy_path());
    let healthy = beside_a_full_disk(Launch::of(["echo", "result"]), &watched);
    assert_eq!(healthy.status, Some(125));
    assert_eq!(healthy.stdout, "result\nold.json\nold\n");
    assert_mentions(&healthy.stderr, &["old.json\": No space left"]);

    // Nor can it unpack the recorder, or say so.
    let mute = format!("XDG_CACHE_HOME=$PWD/disk TMPDIR=$PWD/disk {watched} 2> /dev/full");
    let healthy = beside_a_full_disk(Launch::of(["echo", "result"]), &mute);
    assert!(healthy.stdout.starts_with("result\n"), "{healthy:?}");

    let solver = Solver::build(Mpi::Included);
    let hung = beside_a_full_disk(solver.program.launch(2), &format!("{watched} 2> /dev/full"));
    assert_eq!(hung.status, Some(123));
}
