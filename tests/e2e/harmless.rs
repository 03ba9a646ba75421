//! Whatever befalls mpiwhy or the job during a hold, the job goes on as it would have.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use itertools::Itertools;
use nix::sys::signal::{Signal, Signal::*, kill};
use procfs::process::{Process, Status};
use snapshot::{Condition, GapKind, Pid, Rank};

use testkit::*;

const BRIEFLY: &[&str] = &["--interval", "20ms"];

/// Gives the job and its ranks, once they run.
fn start(program: &str, size: u32, arguments: &[&str]) -> (Job, Vec<Pid>) {
    let program = Mpi::Included.build(format!("harmless/{program}"));
    let launch = program.launch(size).args(arguments);
    let job = launch.with_time_limit(Duration::from_secs(1800)).start();
    let pids = job.announced("running", size as usize);
    (job, pids)
}

fn send(pid: Pid, signal: Signal) {
    kill(nix::unistd::Pid::from_raw(pid.0), signal).unwrap();
}

fn threads(pid: Pid) -> Vec<Status> {
    let tasks = Process::new(pid.0).and_then(|process| process.tasks());
    let tasks = tasks.into_iter().flatten().flatten();
    tasks.filter_map(|task| task.status().ok()).collect()
}

fn is_traced(pid: Pid) -> bool {
    threads(pid).iter().any(|thread| thread.tracerpid != 0)
}

fn is_paused(pid: Pid) -> bool {
    let threads = threads(pid);
    !threads.is_empty() && threads.iter().all(|thread| thread.state.starts_with('T'))
}

fn pause(pid: Pid) {
    send(pid, SIGSTOP);
    wait_until("the process to pause", || is_paused(pid));
}

#[track_caller]
fn assert_released(job: &Job, pids: &[Pid]) {
    assert!(!pids.iter().any(|&pid| is_traced(pid)));
    job.assert_unharmed();
}

/// An `mpiwhy` that is sent signals, so no `timeout` may stand before it.
struct Run(Child);

impl Run {
    fn start(job: &Job, command: &str, options: &[&str]) -> Self {
        // A shell ignores SIGINT for what it runs in the background, and that is inherited.
        let mut run = Command::new("env");
        run.args(["--default-signal", mpiwhy_path(), command]);
        run.arg(job.pid().to_string()).args(options);
        // The kernel suspends no process in an orphaned group, as ours may be.
        run.process_group(0).stdin(Stdio::null());
        Self(run.stdout(Stdio::null()).spawn().unwrap())
    }

    fn pid(&self) -> Pid {
        Pid(self.0.id() as i32)
    }

    /// Waits for a moment too short for [`wait_until`]. False if the run ends first.
    fn await_moment(&self, has_come: impl Fn() -> bool) -> bool {
        while is_alive(self.pid()) {
            if has_come() {
                return true;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        false
    }

    fn finish(mut self) -> std::process::ExitStatus {
        wait_until("mpiwhy to end", || !is_alive(self.pid()));
        self.0.wait().unwrap()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Kills run after run, until `wanted` kills have fallen while `target` was held. Two in three are
/// aimed there, and the rest fall anywhere.
fn kill_at_random(job: &Job, target: Pid, wanted: usize, check: impl Fn()) {
    let mut random = fastrand::Rng::with_seed(8);
    let (mut kills, mut in_hold) = (0, 0);
    while in_hold < wanted {
        assert!(kills < 50 * wanted, "only {in_hold} kills met a hold");
        let run = Run::start(job, "attach", BRIEFLY);
        let is_aimed = random.u8(..3) > 0 && run.await_moment(|| is_traced(target));
        // Spread over all scales, as the threads are stopped at the very start of a hold.
        let longest = if is_aimed {
            1 << random.u8(5..16)
        } else {
            200_000
        };
        std::thread::sleep(Duration::from_micros(random.u64(..longest)));
        let (signal, was_held) = ([SIGINT, SIGTERM, SIGKILL][kills % 3], is_traced(target));
        send(run.pid(), signal);
        let status = run.finish();
        let was_killed = status.signal() == Some(signal as i32);
        assert!(
            was_killed || matches!(status.code(), Some(0 | 124)),
            "{status}"
        );
        kills += 1;
        in_hold += usize::from(was_killed && was_held);
        check();
    }
    println!("{kills} kills, {in_hold} of them in a hold");
}

fn check_kills(wanted: usize) {
    let (mut job, pids) = start("signals.c", 1, &[]);
    kill_at_random(&job, pids[0], wanted, || assert_released(&job, &pids));
    let output = job.stop();
    assert_mentions(&output, &["rank 0 verified", "continued 0 times"]);
    print!("{output}");
}

#[test]
fn a_kill_releases_every_thread_and_loses_no_signal() {
    check_kills(18);
}

#[test]
#[ignore]
fn many_kills_release_every_thread_and_lose_no_signal() {
    check_kills(300);
}

#[test]
fn a_paused_job_stays_paused() {
    let (mut job, pids) = start("signals.c", 2, &[]);
    let writes = || Process::new(pids[0].0).unwrap().io().unwrap().syscw;
    pause(pids[0]);
    let before = writes();
    let assert_still_paused = || {
        assert!(!pids.iter().any(|&pid| is_traced(pid)));
        // A released thread goes back to its pause through the scheduler.
        wait_until("the rank to be paused again", || is_paused(pids[0]));
        assert_eq!(writes(), before);
    };
    // While the other rank runs, a hold is long enough to aim at.
    kill_at_random(&job, pids[0], 6, assert_still_paused);

    pause(pids[1]);
    let report = Report::attach_with(job.pid(), BRIEFLY).unwrap();
    assert_eq!(report.verdict.kind, "stalled", "{}", report.text);
    let conditions = [0, 1].map(|rank| report.rank(rank).condition);
    assert_eq!(conditions, [Condition::Stopped; 2]);
    assert_still_paused();
    wait_until("the rank to be paused again", || is_paused(pids[1]));

    pids.iter().for_each(|&pid| send(pid, SIGCONT));
    let output = job.stop();
    assert_eq!(output.matches("continued 1 times").count(), 2, "{output}");
}

#[test]
fn suspending_mpiwhy_waits_for_the_release() {
    let (mut job, pids) = start("signals.c", 1, &[]);
    let run = job.wait_for(|| {
        let run = Run::start(&job, "attach", BRIEFLY);
        let is_holding = run.await_moment(|| is_traced(pids[0]));
        send(run.pid(), SIGTSTP);
        let is_suspended = is_holding && run.await_moment(|| is_paused(run.pid()));
        is_suspended.then_some(run).ok_or("no hold was met".into())
    });
    assert_released(&job, &pids);
    send(run.pid(), SIGCONT);
    assert_eq!(run.finish().code(), Some(124));
    job.stop();
}

/// Attaches again and again to a job that is not deadlocked, and lets it finish.
fn pester(mode: &str, attaches: usize) {
    let (mut job, pids) = start("unruly.c", 2, &[mode]);
    for _ in 0..attaches {
        let report = Report::attach_with(job.pid(), BRIEFLY).unwrap();
        assert_ne!(report.verdict.kind, "deadlock", "{}", report.text);
        assert_eq!([0, 1].map(|rank| report.rank(rank).pid), pids[..]);
        assert_released(&job, &pids);
    }
    assert_eq!(job.stop().matches("finished").count(), 2);
}

#[test]
fn threads_that_come_and_go_are_not_overlooked() {
    pester("threads", 8);
}

#[test]
#[ignore]
fn threads_that_come_and_go_are_not_overlooked_in_many_attaches() {
    pester("threads", 200);
}

#[test]
fn ranks_that_fork_lose_no_child() {
    pester("fork", 5);
}

#[track_caller]
fn assert_has_stack(report: &Report, rank: u32) {
    let stack = report.rank(rank).threads[0].stack.unwrap();
    let mut frames = report.snapshot.frames_of(stack);
    let has_main = frames.any(|frame| frame.function.as_deref() == Some("main"));
    assert!(has_main, "{}", report.text);
}

#[test]
fn a_rank_that_exits_during_a_hold_keeps_its_status() {
    let (mut job, pids) = start("unruly.c", 2, &["exit", "1"]);
    // Paused, the launcher can't end the other rank.
    pause(job.pid());
    let report = job.wait_for(|| {
        let report = Report::attach_with(job.pid(), BRIEFLY).unwrap();
        assert_ne!(report.verdict.kind, "deadlock", "{}", report.text);
        assert_has_stack(&report, 1);
        match report.snapshot.rank(Rank(0)).map(|rank| rank.condition) {
            Some(Condition::Exited { status: 7 }) => Ok(report),
            _ => Err(report.text),
        }
    });
    report.assert_culprits("0");
    assert!(!is_traced(pids[1]));
    send(job.pid(), SIGCONT);
    assert_eq!(job.finish().status, Some(7));
}

#[test]
fn a_job_that_ends_during_a_hold_keeps_its_status() {
    let (mut job, pids) = start("unruly.c", 2, &["exit", "2"]);
    let launcher = job.pid();
    wait_until("a rank to notice a hold", || {
        match Report::attach_with(launcher, BRIEFLY) {
            Ok(report) => assert_ne!(report.verdict.kind, "deadlock", "{}", report.text),
            Err(message) => {
                let is_clear = message.contains("ended") || message.contains("no process");
                assert!(is_clear || message.contains("not an MPI job"), "{message}");
            }
        }
        !pids.iter().all(|&pid| is_alive(pid))
    });
    assert_eq!(job.finish().status, Some(7));
}

/// Whether a thread of the process sleeps in `PTRACE_SEIZE`.
fn is_blocked_in_seize(pid: Pid) -> bool {
    let seize = format!("{} {:#x} ", libc::SYS_ptrace, libc::PTRACE_SEIZE);
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task"));
    let mut tasks = tasks.into_iter().flatten().flatten();
    tasks.any(|task| {
        let call = std::fs::read_to_string(task.path().join("syscall"));
        call.is_ok_and(|call| call.starts_with(&seize))
    })
}

/// The `exec` waits for a traced thread to be collected, and the tracer waits for the `exec`. Most
/// holds miss that moment, so only a job in which it was seen counts.
#[test]
fn an_exec_during_a_hold_does_not_freeze_the_job() {
    wait_until("an exec to block the tracer", || {
        let (job, pids) = start("unruly.c", 2, &["exec"]);
        let path = job.folder().join("report.json");
        let options = [BRIEFLY, &["-o", path.to_str().unwrap()]].concat();
        let run = Run::start(&job, "attach", &options);
        let has_ended_thread = || threads(pids[0]).iter().any(|it| it.state.starts_with('Z'));
        let was_blocked = run.await_moment(|| is_blocked_in_seize(run.pid()) && has_ended_thread());
        let status = run.finish();
        assert!(matches!(status.code(), Some(0 | 124)), "{status}");
        assert_has_stack(&serde_json::from_str(&job.read("report.json")).unwrap(), 1);
        if was_blocked {
            job.wait_for_output("replaced", 1);
        }
        assert_released(&job, &pids);
        was_blocked
    });
}

/// `errors.rs` has the task that is not even asked: the parent of a `vfork`.
#[test]
fn a_task_that_is_asked_and_never_stops_runs_on_afterwards() {
    let (mut job, pids) = start("unruly.c", 2, &["fault"]);
    if job.read("stdout").contains("forbidden") {
        return announce_skip("userfaultfd");
    }
    let stacks = mpiwhy(&["stacks", &job.pid().to_string()]).success();
    assert_mentions(&stacks, &["did not stop when asked", "MPI_Barrier"]);
    assert_released(&job, &pids[1..]);
    assert_eq!(job.stop().matches("finished").count(), 2);
}

/// Attaches several times at once. No run may be refused, or take another's hold for a pause.
fn attach_together(job: &Job) -> Vec<Report> {
    let target = job.pid();
    let reports = std::thread::scope(|scope| {
        let runs = [(); 3].map(|()| scope.spawn(|| Report::attach_with(target, BRIEFLY)));
        runs.map(|run| run.join().unwrap().unwrap())
    });
    for report in &reports {
        let mut ranks = report.snapshot.ranks.iter();
        let is_whole = report.gaps.iter().all(|gap| gap.kind() != GapKind::Rank);
        let is_awake = ranks.all(|rank| rank.condition == Condition::Alive);
        assert!(is_whole && is_awake, "{}", report.text);
    }
    reports.into()
}

#[test]
fn runs_at_once_take_turns_and_accuse_no_healthy_job() {
    // Holds of this job are long, so they would overlap.
    let (mut job, pids) = start("unruly.c", 3, &["threads"]);
    for report in (0..3).flat_map(|_| attach_together(&job)) {
        assert_ne!(report.verdict.kind, "deadlock", "{}", report.text);
    }
    assert_released(&job, &pids);
    job.stop();
}

on_older_mpis!(runs_at_once_all_prove_a_deadlock);
fn runs_at_once_all_prove_a_deadlock(mpi: Mpi) {
    let job = mpi.build("recv_send.c").start(3);
    job.wait_for(|| match Report::attach_with(job.pid(), BRIEFLY)? {
        report if report.verdict.kind == "deadlock" && report.is_settled("0-2") => Ok(()),
        report => Err(report.text),
    });
    job.wait_for(|| {
        let reports = attach_together(&job);
        let kinds = reports.iter().map(|it| &it.verdict.kind).collect_vec();
        // Ranks that an overloaded machine does not run are only stalled.
        assert!(kinds.iter().all(|&kind| kind != "progressing"), "{kinds:?}");
        let is_proved = kinds.iter().all(|&kind| kind == "deadlock");
        is_proved.then_some(()).ok_or(format!("{kinds:?}"))
    });
    job.assert_unharmed();
}

/// `errors.rs` has the tracer that stays.
#[test]
fn a_tracer_that_soon_leaves_is_waited_for() {
    let job = Mpi::Included.announcer().launch(2).args(["a"]).start();
    let pids = job.announced("a", 2);
    let report = job.folder().join("stacks.txt");
    job.wait_for(|| {
        let tracer = Debugger::on(&pids[..1]);
        let sleeps = || threads(pids[1])[0].voluntary_ctxt_switches;
        let before = sleeps();
        let run = Run::start(&job, "stacks", &["-o", report.to_str().unwrap()]);
        // The second rank is woken only by a hold, which has met the tracer by then.
        let was_held = run.await_moment(|| sleeps() != before && !is_traced(pids[1]));
        drop(tracer);
        assert!(run.finish().success());
        let text = job.read("stacks.txt");
        let is_whole = was_held && text.contains("[0-1]") && !text.contains("already traced");
        is_whole.then_some(()).ok_or(text)
    });
}
