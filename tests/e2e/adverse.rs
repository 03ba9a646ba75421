//! The right answer, or a clear refusal, when the job or its surroundings are out of the ordinary.

mod lost_output;
mod many_requests;
mod namespaces;
mod odd_stacks;
mod replaced_files;
mod solver;
mod unpacking;
mod users;

use snapshot::{Owner, Pid};

use testkit::*;

/// The program's own functions and lines on a rank's main thread, outermost first.
fn user_frames(report: &Report, rank: u32) -> Vec<(&str, Option<u32>)> {
    let stack = report.rank(rank).threads[0].stack.unwrap();
    let frames = report.snapshot.frames_of(stack);
    let users = frames.filter(|frame| frame.owner == Owner::User);
    let brief = users.map(|frame| (frame.function.as_deref().unwrap_or("?"), frame.line));
    brief.collect()
}

/// Whether all of `set` is proved to be stuck in `MPI_Recv`.
fn is_deadlock_of(set: &str, report: &Report) -> bool {
    report.verdict.kind == "deadlock"
        && report.shows(&[(set, "MPI_Recv")])
        && report.is_settled(set)
}

/// Quicker than [`Job::await_deadlock`]: it watches briefly, and does not check the saved form.
#[track_caller]
fn await_deadlock_of(set: &str, job: &Job, target: Pid) -> Report {
    let mut tries = Tries::with_deadlock();
    job.wait_for(|| {
        let report = Report::attach_with(target, &["--interval=100ms"])?;
        tries.take(report, |it| is_deadlock_of(set, it))
    })
}
