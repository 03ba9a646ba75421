//! What the watchdog tells of a job whose ranks die, or that nears Slurm's time limit.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use serde_json::{Value, json};

use crate::run::{ends_with, ready, report};
use crate::run_signals::AS_IN_CI;
use testkit::*;

/// Four ranks, of which rank 2 does what `how` says.
fn mortal(mpi: Mpi, how: &str) -> Launch {
    mpi.build("cluster/mortal.c").launch(4).args([how])
}

/// Once the watchdog holds the ledgers of all ranks, and so would outlive them.
fn start(launch: Launch) -> Job {
    let job = launch.start();
    ready(&job, 4);
    // Each look opens the ledgers too, but only for a moment.
    let mut before = HashSet::new();
    wait_until("the ledgers to be held", || {
        let earlier = std::mem::replace(&mut before, open_ledgers(&job));
        let held = earlier.intersection(&before);
        held.unique_by(|(_, inode)| inode).count() == 4
    });
    job
}

/// The watchdog's descriptors for ledgers, each with its file's inode.
fn open_ledgers(job: &Job) -> HashSet<(PathBuf, u64)> {
    let ledger = |link: PathBuf| {
        let (inode, target) = (link.metadata().ok()?.ino(), link.read_link().ok()?);
        (target.to_string_lossy().contains("mpiwhy-ledger")).then_some((link, inode))
    };
    let links = fs::read_dir(format!("/proc/{}/fd", job.pid())).unwrap();
    links.filter_map(|it| ledger(it.ok()?.path())).collect()
}

fn touch(job: &Job, name: &str) {
    fs::write(job.folder().join(name), "").unwrap();
}

/// Checks that each of four ranks is in a group that has a line of the program and an age.
#[track_caller]
pub fn assert_all_ranks_are_placed(report: &Value, age: &str) {
    let mut ranks = snapshot::RankSet::new();
    for group in report["groups"].as_array().unwrap() {
        let file = group["file"].as_str().unwrap_or_default();
        assert!(
            file.ends_with("mortal.c") && group["line"].is_u64(),
            "{group}"
        );
        assert_mentions(&group["details"].to_string(), &[age]);
        ranks.insert_all(&group["ranks"].as_str().unwrap().parse().unwrap());
    }
    assert_eq!(ranks.to_string(), "0-3");
}

#[track_caller]
fn finish_with_death(job: &mut Job, words: &[&str]) -> Outcome {
    let outcome = job.finish();
    let report = report(job);
    let verdict = (&report["trigger"], &report["verdict"]["culprits"]);
    assert_eq!(
        verdict,
        (&json!("death"), &json!("2")),
        "{}",
        outcome.stderr
    );
    assert_eq!(report["verdict"]["kind"], "finished");
    assert_eq!(report["run"]["status"], report["run"]["command_status"]);
    assert_all_ranks_are_placed(&report, "tag 77");
    assert_all_ranks_are_placed(&report, "the record is");
    assert_mentions(&outcome.stderr, words);
    assert_reproducible(&job.read("report.json"));
    outcome
}

on_mpis!(the_rank_that_was_killed_is_the_culprit, included: Included, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn the_rank_that_was_killed_is_the_culprit(mpi: Mpi) {
    let mut job = start(mortal(mpi, "kill").under_watchdog(&[]));
    touch(&job, "strike");
    finish_with_death(
        &mut job,
        &["DIED: rank 2", "after MPI_Sendrecv at mortal.c:"],
    );
}

#[test]
fn no_bystander_is_blamed_when_the_launcher_kills_all_after_an_error() {
    for _ in 0..4 {
        let mut job = start(mortal(Mpi::Mpich4, "err").under_watchdog(&[]));
        touch(&job, "strike");
        let (outcome, report) = (job.finish(), report(&job));
        let blamed = &report["verdict"]["culprits"];
        assert!(blamed == "" || blamed == "2", "{}", outcome.stderr);
        if blamed == "" {
            assert_eq!(report["causes"][0]["kind"], "error_in_mpi");
            assert_mentions(&outcome.stderr, &["DIED: ", "an MPI call failed"]);
            assert_reproducible(&job.read("report.json"));
        }
    }
}

#[test]
fn a_launcher_that_was_told_to_end_is_no_sign_of_an_error() {
    let mut job = start(mortal(Mpi::OpenMpi4, "outlast-sigterm").under_watchdog(&[]));
    let rank = Process::new(ready(&job, 4)[0].0).unwrap();
    kill(Pid::from_raw(rank.stat().unwrap().ppid), Signal::SIGTERM).unwrap();
    let stderr = job.finish().stderr;
    assert_mentions(&stderr, &["was cut short"]);
    assert_omits(&stderr, &["an MPI call failed"]);
}

#[test]
fn a_crash_is_told_without_leave_to_trace() {
    let launch = mortal(Mpi::Included, "crash").under_watchdog(&[]);
    let mut job = start(launch.refusing("tracing"));
    touch(&job, "strike");
    finish_with_death(&mut job, &["DIED: rank 2", "SIGSEGV"]);
}

on_mpis!(an_abort_takes_one_line, mpich_4: Mpich4, #[ignore] included: Included,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn an_abort_takes_one_line(mpi: Mpi) {
    let mut job = start(mortal(mpi, "abort").under_watchdog(&[]));
    touch(&job, "strike");
    let outcome = finish_with_death(&mut job, &["rank 2 called MPI_Abort at mortal.c:"]);
    assert!(!outcome.stderr.contains("DIED"), "{}", outcome.stderr);
}

#[test]
fn a_suite_whose_test_aborts_passes_in_silence_and_lets_the_ledgers_go() {
    let script = r#""$@" 2> /dev/null; echo over; until [ -e finish ]; do sleep 0.05; done"#;
    let launch = mortal(Mpi::Included, "abort").within_script(script);
    let launch = launch.under_watchdog(&["-o", "junit.xml"]);
    let mut job = start(launch.env("GITHUB_ACTIONS", "true"));
    touch(&job, "strike");
    job.wait_for_output("over", 1);
    wait_until("the ledgers to be closed", || open_ledgers(&job).is_empty());
    touch(&job, "finish");
    let (outcome, report) = ends_with(&mut job, 0, "finished");
    assert_eq!((&*outcome.stderr, &report["groups"]), ("", &json!([])));
    assert_eq!(report["others"][0]["trigger"], "death");
    assert_mentions(
        &job.read("junit.xml"),
        &[r#"failures="0""#, r#"errors="0""#],
    );
}

on_mpis!(a_failure_after_finalize_is_no_death, included: Included,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
fn a_failure_after_finalize_is_no_death(mpi: Mpi) {
    let mut job = start(mortal(mpi, "fail").under_watchdog(&[]));
    touch(&job, "finish");
    let (outcome, report) = ends_with(&mut job, 1, "finished");
    assert!(!outcome.stderr.contains("mpiwhy"), "{}", outcome.stderr);
    assert_eq!(
        (&report["groups"], &report["others"]),
        (&json!([]), &json!([]))
    );
}

#[test]
fn ranks_that_are_signalled_together_with_us_leave_their_records() {
    let mut job = start(mortal(Mpi::Included, "none").under_watchdog(&[]));
    for pid in [job.pid()].into_iter().chain(ready(&job, 4)) {
        let _ = kill(Pid::from_raw(pid.0), Signal::SIGTERM);
    }
    let outcome = job.finish();
    let report = report(&job);
    assert_eq!(report["trigger"], "cancellation", "{}", outcome.stderr);
    assert_eq!(
        report["snapshot"]["job"]["observation"]["evidence"],
        "last_records"
    );
    assert_all_ranks_are_placed(&report, "before this report");
    assert_eq!(outcome.stderr.matches("when SIGTERM came").count(), 1);
}

/// The command then shares the watchdog's group.
const ON_A_TERMINAL: &str =
    r#"SHELL=/bin/sh script -qec "exec $(printf "'%s' " "$@") 2>> stderr" /dev/null"#;

/// Open MPI's, which the harness has it keep in the job's folder.
fn shared_memory_files(job: &Job) -> usize {
    let names = (job.folder().read_dir().unwrap()).map(|it| it.unwrap().file_name());
    (names.filter(|it| it.to_string_lossy().starts_with("vader_segment"))).count()
}

/// If ranks abort while Open MPI 4's launcher ends them, it crashes in about one job of 25, with or
/// without us. Such a job shows nothing: a second SIGTERM makes it exit with 1.
fn assert_cleans_up_after_sigterm(how: &str, starter: &str, targets: fn(&Stat) -> Vec<i32>) {
    let crashes = [Signal::SIGSEGV, Signal::SIGPIPE].map(|it| json!(128 + it as i32));
    let job = (0..5)
        .map(|_| end_by_sigterm(how, starter, targets))
        .find(|job| !crashes.contains(&report(job)["run"]["command_status"]))
        .expect("the launcher crashed every time");
    assert_eq!(shared_memory_files(&job), 0, "{}", report(&job)["run"]);
}

/// Signals the ranks and the `targets`, which are picked from the launcher's state.
fn end_by_sigterm(how: &str, starter: &str, targets: fn(&Stat) -> Vec<i32>) -> Job {
    let launch = mortal(Mpi::OpenMpi4, how).under_watchdog(&[]);
    let mut job = launch.within_script(starter).start();
    job.wait_for_output("well under way", 1);
    assert_eq!(shared_memory_files(&job), 4);
    let ranks = ready(&job, 4).into_iter().map(|it| it.0).collect_vec();
    let stat = |pid| Process::new(pid).unwrap().stat().unwrap();
    let launcher = stat(stat(ranks[0]).ppid);
    for pid in targets(&launcher).into_iter().chain(ranks) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
    }
    assert_mentions(&job.finish().stderr, &["when SIGTERM came"]);
    job
}

#[test]
fn the_launcher_of_ranks_that_abort_on_sigterm_gets_to_clean_up() {
    let with_watchdog = |it: &Stat| vec![it.ppid, it.pid];
    assert_cleans_up_after_sigterm("stall-with-handler", AS_IN_CI, with_watchdog);
}

#[test]
fn the_launcher_of_ranks_that_outlast_sigterm_gets_to_clean_up() {
    let with_leader = |it: &Stat| vec![it.ppid, it.pid, it.pgrp];
    assert_cleans_up_after_sigterm("outlast-sigterm", AS_IN_CI, with_leader);
}

#[test]
fn a_launcher_on_a_terminal_gets_to_clean_up() {
    let whole_group = |it: &Stat| vec![-it.pgrp];
    assert_cleans_up_after_sigterm("outlast-sigterm", ON_A_TERMINAL, whole_group);
}

#[test]
fn a_hang_that_is_killed_at_one_stroke_is_told_as_that_hang() {
    let launch = mortal(Mpi::Mpich4, "poll").under_watchdog(&[]);
    let mut job = start(launch.env("PBS_JOBID", "7.head"));
    wait_until("a record of the stall", || {
        job.read("report.txt").contains("without progress")
    });
    // The launcher kills the others at once.
    let output = job.wait_for_output("is rank", 4);
    let mut lines = output.lines();
    let pid = lines.find_map(|it| it.strip_prefix("ready ")?.strip_suffix(" is rank 0"));
    kill(
        Pid::from_raw(pid.unwrap().parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    let (outcome, report) = (job.finish(), report(&job));
    let is_at_once =
        report["snapshot"]["setting"]["last_records"]["lead_us"].as_u64() < Some(100_000);
    let culprit = if is_at_once { "2" } else { "0" };
    assert_eq!(report["verdict"]["culprits"], culprit, "{}", outcome.stderr);
    assert_mentions(&outcome.stderr, &["rank 0 went first", "MPI_Test"]);
}

on_mpis!(an_abort_in_answer_to_sigterm_leaves_the_hang_as_it_was, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn an_abort_in_answer_to_sigterm_leaves_the_hang_as_it_was(mpi: Mpi) {
    let launch = mortal(mpi, "stall-with-handler").under_watchdog(&[]);
    let mut job = start(launch.env("PBS_JOBID", "7.head"));
    touch(&job, "strike");
    wait_until("a record of the stall", || {
        job.read("report.txt").contains("without progress")
    });
    for pid in ready(&job, 4) {
        let _ = kill(Pid::from_raw(pid.0), Signal::SIGTERM);
    }
    let (outcome, report) = (job.finish(), report(&job));
    assert_eq!(report["verdict"]["culprits"], "2", "{}", outcome.stderr);
    assert_mentions(&outcome.stderr, &["STALLED: rank 2", "after MPI_Sendrecv"]);
}

#[test]
fn a_batch_job_that_is_killed_without_warning_leaves_its_records() {
    let launch = mortal(Mpi::Included, "none").under_watchdog(&[]);
    let mut job = start(launch.env("PBS_JOBID", "7.head"));
    // It is the later of the two files.
    wait_until("the records", || !job.read("report.txt").is_empty());
    kill(Pid::from_raw(job.pid().0), Signal::SIGKILL).unwrap();
    let report = report(&job);
    assert_eq!(report["trigger"], "precaution");
    assert_all_ranks_are_placed(&report, "the record is");
    assert_mentions(&job.read("report.txt"), &["PBS 7.head"]);
    touch(&job, "finish");
    assert!(!job.finish().stderr.contains("mpiwhy:"));
}

#[test]
fn a_job_that_finishes_after_the_diagnosis_before_its_time_limit_succeeds() {
    let script = r#"printf '#!/bin/sh\necho "$*" >> asked; echo "4711|10:00|9:30"' > squeue
        chmod +x squeue; PATH=$PWD:$PATH SLURM_JOB_ID=4711 exec "$@""#;
    let launch = mortal(Mpi::Included, "none").under_watchdog(&[]);
    let mut job = start(launch.within_script(script));
    wait_until("the diagnosis", || {
        job.read("report.json").contains("time_limit")
    });
    let early = report(&job);
    assert_eq!(early["verdict"]["kind"], "progressing");
    assert_eq!(early["snapshot"]["setting"]["scheduler_job"]["id"], "4711");
    touch(&job, "finish");
    let (outcome, report) = ends_with(&mut job, 0, "finished");
    assert_eq!(report["others"][0]["trigger"], "in_time");
    assert_mentions(&outcome.stderr, &["time limit", "finished in time"]);
    assert_mentions(&job.read("asked"), &["--jobs=4711"]);
}
