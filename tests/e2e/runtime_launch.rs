//! `mpiwhy mpiexec`: options, streams, signals, and what is left afterwards.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use snapshot::Pid;

use testkit::*;

fn mpiexec(options: &str) -> Launch {
    Launch::of([mpiwhy_path(), "mpiexec"]).args(options.split_whitespace())
}

/// Each rank runs a shell script.
fn shells(options: &str, script: &str) -> Launch {
    mpiexec(options).args(["sh", "-c", script, "sh"])
}

fn sorted(text: &str) -> Vec<&str> {
    text.lines().sorted().collect()
}

fn talker() -> Program {
    Mpi::Included.build("runtime/talk.c")
}

fn send(pid: Pid, signal: Signal) {
    kill(nix::unistd::Pid::from_raw(pid.0), signal).unwrap();
}

#[test]
fn any_program_gets_its_arguments_and_rank_0_gets_stdin() {
    let launch = shells("-np 2", r#"echo "$MPIWHY_RANK/$MPIWHY_SIZE $* [$(cat)]""#);
    let launch = launch.args(["-n", "--", "-h"]);
    let mut job = launch.within_script(r#"echo in | "$@""#).start();
    let expected = ["0/2 -n -- -h [in]", "1/2 -n -- -h []"];
    assert_eq!(sorted(&job.finish().success()), expected);
}

#[test]
fn other_launchers_options_and_several_programs_are_understood() {
    let script = r#"echo "$MPIWHY_RANK/$MPIWHY_SIZE $A $B $C $(pwd)""#;
    let first = "--oversubscribe -allow-run-as-root --bind-to none --mca btl self -H LocalHost:4 \
        -x A=1=1 -x HOME -genv B -2 -env C 3 -wdir / -np 1";
    let launch = shells(first, script).args(": -n2 -env C=4 --wdir=/usr sh -c".split(' '));
    let stdout = launch.args([script]).start().finish().success();
    let expected = ["0/3 1=1 -2 3 /", "1/3 1=1 -2 4 /usr", "2/3 1=1 -2 4 /usr"];
    assert_eq!(sorted(&stdout), expected);
}

#[test]
fn a_rank_knows_which_program_it_runs() {
    let program = talker();
    let launch = program.launch(2).args(["appnum", ":"]);
    let mut job = launch.args([&program.path]).args(["appnum"]).start();
    let expected = ["0 runs 0", "1 runs 0", "2 runs 1"];
    assert_eq!(sorted(&job.finish().success()), expected);
}

#[test]
fn without_a_count_the_ranks_fill_the_slots() {
    for (options, ranks) in [
        ("-ppn 3", 3),
        ("-N 2", 2),
        ("-H localhost:2,localhost", 3),
        ("-hosts localhost:4 -ppn 2", 2),
        ("-ppn 3 -np 1", 1),
    ] {
        let launch = Launch::of([mpiwhy_path(), "mpirun"]).args(options.split(' '));
        let stdout = launch.args(["echo"]).start().finish().success();
        assert_eq!(stdout, "\n".repeat(ranks), "{options}");
    }
}

#[test]
fn bad_launches_are_refused() {
    for (arguments, words) in [
        ("-n 0 true", "1..=16384"),
        ("-n -2 true", "1..=16384"),
        ("-n many true", "many"),
        ("-n 2", "PROGRAM"),
        ("true : -n 2", "PROGRAM"),
        (": true", "no program before"),
        ("-n 16384 true : true", "16385 ranks are too many"),
        ("-hostfile hosts true", "this host only"),
        ("--host localhost,elsewhere.invalid true", "this host only"),
        ("--host localhost:0 true", "not a positive number"),
        ("--host localhost:20000 true", "20000 ranks are too many"),
        ("-tag-output true", "--tag-output"),
        ("-x =1 true", "no name"),
        ("-wdir absent true", "no folder \"absent\""),
        ("-n 2 ./absent", "cannot start \"./absent\""),
        ("true : ./absent", "cannot start \"./absent\""),
    ] {
        let outcome = mpiexec(arguments).start().finish();
        assert_eq!(outcome.status, Some(2), "{arguments}: {outcome:?}");
        assert_mentions(&outcome.stderr, &[words]);
    }
}

#[test]
fn lines_arrive_whole_and_none_is_lost() {
    let program = talker();
    for script in [r#""$@""#, r#""$@" 2>&1 | cat"#] {
        let launch = program.launch(4).args(["long-lines"]).within_script(script);
        let stdout = launch.start().finish().success();
        let letters = |line: &str| line.chars().dedup_with_count().collect_vec();
        let found = stdout.lines().map(letters).sorted().collect_vec();
        let expected = ('a'..='d').flat_map(|letter| vec![vec![(200_000, letter)]; 5]);
        assert_eq!(found, expected.collect_vec());
    }

    let outcome = program.launch(3).args(["abort"]).start().finish();
    assert_eq!(outcome.status, Some(7));
    assert_mentions(
        &outcome.stdout,
        &["of 0\n", "of 1\n", "of 2\n", "unfinished"],
    );
}

#[test]
fn a_prompt_shows_before_its_answer() {
    let script = r#"[ "$MPIWHY_RANK" = 1 ] || { printf 'size? '; read -r it; echo "is $it"; }"#;
    let launch = shells("-n 2", script).within_script(r#"mkfifo keys; exec "$@" 0<>keys"#);
    let mut job = launch.start();
    job.wait_for_output("size? ", 1);
    fs::write(job.folder().join("keys"), "9\n").unwrap();
    assert_eq!(job.finish().success(), "size? is 9\n");
}

#[test]
fn output_that_cannot_be_written_shows_in_the_status() {
    let launch = mpiexec("-n 2 yes").within_script(r#"{ "$@"; echo $? >&2; } | head -1"#);
    let outcome = launch.start().finish();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("y\n", "141\n"));

    let launch = mpiexec("-n 2 echo").within_script(r#""$@" > /dev/full"#);
    let outcome = launch.start().finish();
    assert_eq!(outcome.status, Some(1));
    assert_mentions(&outcome.stderr, &["output was lost", "No space left"]);
}

#[test]
fn a_rank_that_nobody_reads_is_named_and_the_job_can_still_be_ended() {
    let launch = talker().launch(2).args(["flood"]);
    let launch = launch.within_script(r#"mkfifo unread; exec "$@" 1<>unread"#);
    let mut job = launch.start();
    let report = job.attach_until(|report| {
        report.verdict.kind == "stalled" && report.text.contains("the pipe is full")
    });
    report.assert_culprits("0");
    assert_mentions(&report.text, &["stdout", "held by mpiwhy"]);
    send(job.pid(), Signal::SIGTERM);
    assert_eq!(job.finish().status, Some(143));
}

#[test]
fn signals_reach_every_rank() {
    let program = Mpi::Included.build("run/signals.c");
    let mut job = program.start(2);
    job.wait_for_output("ready", 2);
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1] {
        send(job.pid(), signal);
        job.wait_for_output(&format!("signal {};", signal as i32), 2);
    }
    send(job.pid(), Signal::SIGUSR2);
    assert_eq!(job.finish().status, Some(7));
}

#[test]
fn nothing_outlives_the_launcher_even_behind_scripts() {
    let program = Mpi::Included.build("runtime/faults.c");
    let script = r#"setsid sleep 600 & "$@"; true"#;
    let wrappers = ["sh", "-c", script, "sh"].repeat(2);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let job = program.launch_behind(3, &wrappers).args(["hang"]).start();
        job.announced("waiting", 3);
        let family = descendants(job.pid());
        send(job.pid(), signal);
        wait_until("all to die", || !family.iter().any(|&it| is_alive(it)));
    }

    let mut job = shells("-n 2", "sleep 600 & echo $!").start();
    let sleepers = job.finish().success();
    let alive = sleepers
        .lines()
        .map(|it| is_alive(Pid(it.parse().unwrap())));
    assert_eq!(alive.collect_vec(), [false, false]);
}

#[test]
fn the_shared_memory_has_no_name_and_is_private() {
    let job = shells("", r#"echo "/proc/$$/fd/$MPIWHY_MEMORY_FD"; sleep 600"#).start();
    let link = job.wait_for_output("\n", 1);
    let target = fs::read_link(link.trim()).unwrap();
    assert_eq!(target.to_str(), Some("/memfd:mpiwhy (deleted)"));
    let mode = fs::metadata(link.trim()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn strict_mode_exposes_reliance_on_buffering_even_through_a_link() {
    let program = talker();
    program
        .launch(2)
        .args(["unsafe"])
        .start()
        .finish()
        .success();
    let script = r#"exec "$("$1" mpi-home)/bin/mpiexec" -n 2 --strict "$2" unsafe"#;
    let launch = Launch::script(script)
        .args([mpiwhy_path()])
        .args([&program.path]);
    let report = launch.start().await_deadlock(&[("0-1", "MPI_Send")]);
    assert_mentions(&report.text, &["head-to-head sends"]);
}
