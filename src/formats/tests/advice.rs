//! What is said of threads, and how advice fits the language and the moment.

use snapshot::{Activity, Construct, Lock, Pid, Snapshot, SystemWait, Tid, Watchdog};

use crate::formats::Options;
use crate::formats::text::{diagnosis, page::colourless};
use crate::report::Report;
use testkit::sketch::sketch;

/// Threads are numbered by their places, which a sketch does not do.
fn job(text: &str) -> Snapshot {
    let mut job = sketch(text);
    for state in &mut job.ranks {
        for (number, thread) in (1..).zip(&mut state.threads) {
            thread.tid = Tid(number);
        }
    }
    job
}

#[track_caller]
fn check(job: Snapshot, said: &[&str], unsaid: &[&str]) {
    let text = colourless(|out| diagnosis(&Report::new(job), &Options { full: false }, out));
    let unwrapped = testkit::unwrapped(&text);
    for phrase in said {
        assert!(unwrapped.contains(phrase), "no {phrase:?} in\n{text}");
    }
    for phrase in unsaid.iter().chain(&["{later}"]) {
        assert!(!unwrapped.contains(phrase), "{phrase:?} in\n{text}");
    }
}

fn being_ended(mut job: Snapshot) -> Snapshot {
    job.job.observation.watchdog = Some(Watchdog::EndsIt);
    job
}

fn in_file(mut job: Snapshot, file: &str) -> Snapshot {
    for frame in job.frames.iter_mut().filter(|it| it.file.is_some()) {
        frame.file = Some(file.into());
    }
    job
}

#[test]
fn a_rank_with_a_thread_in_mpi_is_not_called_outside_it() {
    check(
        job("0-1: Recv from +1; at main:3; multiple; worker; at sum:9"),
        &["each have one thread in MPI_Recv at app.c:3 and another computing at app.c:9"],
        &["are outside MPI"],
    );
    check(
        job(
            "0: sleeping; at main:2 \n 1: Recv from 0; multiple; worker; at sum:9 \n 2: Recv from 1",
        ),
        &["rank 0 is sleeping at app.c:2, a thread of rank 1 is computing at app.c:9"],
        &["are outside MPI"],
    );
}

#[test]
fn a_main_thread_that_waits_for_one_in_mpi_is_not_to_blame() {
    let mut job = job("0: at main:3; multiple; worker; Recv from 1 \n 1: sleeping");
    job.ranks[0].threads[0].activity = Activity::System(SystemWait::OpenMp(Construct::Team).into());
    check(job, &["STALLED: rank 1 is sleeping"], &[]);
}

#[test]
fn a_critical_section_that_is_held_in_mpi_is_the_first_cause() {
    let mut job = job("0-1: Recv from +1; multiple; worker; at send:9");
    for state in &mut job.ranks {
        state.threads[0]
            .circumstances
            .push(snapshot::Circumstance::Critical);
        state.threads[1].activity =
            Activity::System(SystemWait::OpenMp(Construct::Critical).into());
    }
    let cause = "Likely cause: in ranks 0-1, one thread holds an OpenMP critical section";
    check(job, &["STALLED", cause], &[]);
}

#[test]
fn a_job_that_is_being_ended_cannot_be_attached_to_again() {
    for text in [
        "0: computing \n 1: Barrier",
        "0: sleeping \n 1: Barrier",
        "0-1: Recv from +1; unsettled",
        "0-1: Barrier",
    ] {
        check(job(text), &["Attach again"], &[]);
        check(
            being_ended(job(text)),
            &["Unless the job was only slow"],
            &["ttach"],
        );
    }
    check(job("0-1: Recv ?"), &["`mpiwhy run`"], &[]);
    check(being_ended(job("0-1: Recv ?")), &[], &["`mpiwhy run`"]);
}

#[test]
fn a_stopped_rank_is_resumed_by_its_pid_on_its_host() {
    let mut job = job("0: Barrier \n 1-2: stopped \n 3: stopped; host far");
    for state in &mut job.ranks {
        state.pid = Pid(70 + state.rank.0 as i32);
    }
    check(
        job.clone(),
        &["`kill -CONT 71 72` on node0, and `kill -CONT 73` on far"],
        &[],
    );
    check(being_ended(job), &["what sent the signal"], &["kill -CONT"]);
}

#[test]
fn a_fix_is_in_the_programs_language() {
    let mut locked = job("0: at main:3");
    let (lock, holder) = (Lock::Mutex, Some(Tid(1)));
    let thread = &mut locked.ranks[0].threads[0];
    thread.activity = Activity::System(SystemWait::Lock { lock, holder }.into());
    thread.motion = snapshot::Motion::Settled;
    check(
        in_file(locked.clone(), "/a.cpp"),
        &["std::scoped_lock"],
        &[],
    );
    for file in ["/a.c", "/a.f90", "/a.py"] {
        check(in_file(locked.clone(), file), &["in one order"], &["std::"]);
    }
    let left = job("0: Finalize; at main:3 \n 1-2: Barrier; at main:2");
    check(in_file(left.clone(), "/a.py"), &["comm.Abort()"], &[]);
    check(left, &["MPI_Abort"], &["mpi4py"]);
}

#[test]
fn a_message_from_another_rank_need_not_mean_a_wrong_source() {
    let text = "0: Recv from 1 tag 7; holds from 2 tag 7 \n 1-2: Barrier";
    let said = [
        "wrong source",
        "a send was skipped",
        "why that rank has not sent",
    ];
    check(job(text), &said, &[]);
}
