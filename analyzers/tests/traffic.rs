//! Waits for buffered sends, and collectives whose roots or counts do not fit.

use std::sync::Arc;

use itertools::Itertools;
use mpiwhy_analyzers::{Cause, Diagnosis, Misfit, diagnose};
use snapshot::{Snapshot, Tag, Underlying};
use testkit::sketch::sketch;

/// Compares `verdict culprits cause…`.
#[track_caller]
fn check_snapshot(snapshot: &Snapshot, expected: &str) -> Diagnosis {
    let diagnosis = diagnose(snapshot);
    let causes = diagnosis.causes.iter().map(Cause::name).join(" ");
    let found = format!("{:?} {} {causes}", diagnosis.kind, diagnosis.culprits);
    assert_eq!(found.to_lowercase(), expected);
    diagnosis
}

#[track_caller]
fn check(job: &str, expected: &str) -> Diagnosis {
    check_snapshot(&sketch(job), expected)
}

/// A job as its recorders saw it, with what its libraries showed.
fn both(recorded: &str, beneath: &str) -> Snapshot {
    let mut snapshot = sketch(recorded);
    for (state, own) in snapshot.ranks.iter_mut().zip(sketch(beneath).ranks) {
        let threads = own.threads.iter();
        let waits = threads.filter_map(|it| Some((it.tid, it.activity.call()?.wait.clone())));
        let own = Underlying::new(own.mpi.clone().unwrap(), waits.collect());
        let history = state.mpi.as_mut().unwrap().history.as_mut().unwrap();
        Arc::make_mut(history).underlying = Some(own.into());
    }
    snapshot
}

#[test]
fn emptying_a_buffer_waits_for_its_sends() {
    check("0-2: Buffer_detach to +1", "deadlock 0-2 still_buffered");
    check(
        "0: Buffer_detach to 1\n1: computing",
        "stalled 1 outside_mpi",
    );
    check(
        "0,2: Finalize\n1: Finalize to 0",
        "deadlock 1 still_buffered",
    );
    check(
        "0: Buffer_detach to 1 tag 5\n1: Recv from 0 tag 6",
        "deadlock 0-1 tag_mismatch",
    );
}

#[test]
fn sends_that_are_only_guessed_to_be_buffered_prove_nothing() {
    let guessed = "stalled 0-1 still_buffered unproved_cycle";
    check("0-1: Buffer_detach ?; holds from +1", guessed);
    let recorded = "0-1: Buffer_detach ?; entered 0; sent to +1";
    check(&format!("{recorded}; library_unread"), guessed);
    let shown = both(recorded, "0-1: Buffer_detach to +1");
    check_snapshot(&shown, "deadlock 0-1 still_buffered");
}

#[test]
fn a_receive_that_may_have_its_message_is_no_example_of_one_never_sent() {
    let job = both(
        "0: Waitall from any tag 1, from any tag 18, from any tag 52, from 1 tag 2; entered 0; recorded
         1: Recv from 0 tag 3; entered 0; sent to 0 tag 1; sent to 0 tag 18; sent to 0 tag 52",
        "0: posted from 1 tag 2; Waitall ?\n1: Recv from 0 tag 3",
    );
    let causes = diagnose(&job).causes;
    let Cause::NeverSent(examples) = &causes[0] else {
        panic!("{causes:?}")
    };
    assert_eq!(examples[0].envelope.tag, Tag::Value(2));
}

#[test]
fn differing_roots_go_before_different_collectives() {
    let job = "0: Reduce root 0\n2: Reduce root 2\n1,3: Barrier";
    check(job, "deadlock 2 different_roots");
    check(
        "0-2: Bcast root 1\n3: Bcast root 0",
        "stalled 3 different_roots",
    );
    check(
        "0: Bcast root 1\n1: Bcast root 0",
        "stalled 0-1 different_roots",
    );
    // In a loop over the roots, a slow rank leaves the others in different passes.
    check(
        "0: Bcast root 2\n1: Bcast root 1\n2: computing",
        "stalled 2 outside_mpi",
    );
}

#[test]
fn members_whose_messages_do_not_fit_are_not_blamed_on_the_library() {
    let job = "0-1: Alltoallv; posted from +1 internal bytes 80";
    check(job, "stalled 0-1 different_arguments");
    check(&format!("{job} matched"), "stalled 0-1 unfinished_transfer");
}

#[test]
fn recorded_counts_name_both_ranks_and_amounts() {
    let gather = "did Gatherv number 1 root 0";
    let job = |bytes| {
        format!(
            "0: Gatherv number 1 root 0; entered 1; {gather}; expects 0-2 bytes 80 number 1
             1: Barrier number 2; entered 2; {gather}; gives 0 bytes 80 number 1
             2: Barrier number 2; entered 2; {gather}; gives 0 bytes {bytes} number 1"
        )
    };
    check(&job(80), "stalled 0 unfinished_collective");
    let diagnosis = check(&job(0), "stalled 0,2 different_counts");
    let Cause::Misfit(Misfit::Counts(counts)) = &diagnosis.causes[0] else {
        unreachable!()
    };
    let claims = [counts.sender, counts.receiver].map(|it| (it.rank.0, it.bytes));
    assert_eq!(claims, [(2, 0), (0, 80)]);
    let beneath = "0: Gatherv root 0; posted from 2 internal\n1-2: Barrier";
    check_snapshot(&both(&job(0), beneath), "deadlock 0,2 different_counts");
}

#[test]
fn a_recorded_job_gets_the_verdict_of_its_libraries_if_that_is_stronger() {
    let recorded = "0: Wait ?; entered 0; recorded\n1: Recv from 0; entered 0; recorded";
    let stuck = both(recorded, "0: Wait from 1\n1: Recv from 0");
    check_snapshot(&stuck, "deadlock 0-1 never_sent");
    let slow = both(
        &format!("{recorded}\n2-3: computing; entered 0; recorded"),
        "0: Wait from 3\n1: Recv from 0\n2-3: computing",
    );
    check_snapshot(&slow, "stalled 3 outside_mpi");
}

#[test]
fn a_receive_below_a_collective_that_it_has_not_entered_has_skipped_it() {
    let job = |line| {
        let mut snapshot = sketch(&format!(
            "0-1: Allreduce number 1; at main:10; entered 1; did Allreduce number 1
             2: Recv from 0; at main:{line}; entered 0; recorded"
        ));
        let site = snapshot.ranks[0].threads[0].stack;
        let history = snapshot.ranks[0].mpi.as_mut().unwrap().history.as_mut();
        Arc::make_mut(history.unwrap()).collectives[0].site = site;
        snapshot
    };
    check_snapshot(&job(12), "deadlock 2 missing_from_collective never_sent");
    check_snapshot(&job(8), "deadlock 2 never_sent");
}
