//! Verdicts on jobs that were seen through a recorder, without stacks.

use itertools::Itertools;
use mpiwhy_analyzers::{
    Cause, Diagnosis, Disagreement, Spread, VerdictKind, WhyUnproved, diagnose,
};
use snapshot::{Rank, Tag};
use testkit::sketch::sketch;

/// Compares `verdict culprits cause…`.
#[track_caller]
fn check(job: &str, expected: &str) -> Diagnosis {
    let diagnosis = diagnose(&sketch(job));
    let causes = diagnosis.causes.iter().map(Cause::name).join(" ");
    let found = format!("{:?} {} {causes}", diagnosis.kind, diagnosis.culprits);
    assert_eq!(found.to_lowercase(), expected, "{job}");
    diagnosis
}

#[track_caller]
fn check_unproved(job: &str) {
    assert_eq!(diagnose(&sketch(job)).kind, VerdictKind::Stalled, "{job}");
}

#[test]
fn a_message_that_was_sent_and_not_received_is_a_near_miss() {
    let diagnosis = check(
        "0: Recv from 1 tag 499; entered 0; got from 1 tag 504; got from 1 tag 487
         1: Finalize; entered 0; sent to 0 tag 487; sent to 0 tag 504; sent to 0 tag 504",
        "deadlock 0-1 tag_mismatch",
    );
    let Cause::NearMiss(_, miss) = diagnosis.causes[0] else {
        unreachable!()
    };
    assert_eq!(miss.envelope.tag, Tag::Value(504));
}

#[test]
fn a_message_that_was_sent_and_fits_a_receive_is_in_transit() {
    let sender = "1: Finalize; entered 0; sent to 0 tag 5";
    for receive in ["from 1 tag 5", "from 1 tag any", "from any tag 5"] {
        check_unproved(&format!("0: Recv {receive}; entered 0; recorded\n{sender}"));
    }
    let job = format!("0: Recv from 1 tag 5; entered 0; recorded\n{sender}");
    check(&job, "stalled 0-1 unfinished_transfer");
    // Three tags of one lane cannot be told from their sums.
    check_unproved(&format!(
        "0: Recv from 1 tag 22; entered 0; recorded\n{sender}; sent to 0 tag 22; sent to 0 tag 73"
    ));
}

#[test]
fn one_message_serves_one_receive_unless_a_wildcard_may_have_taken_it() {
    let job = |posted| {
        format!(
            "0: posted from 1 tag {posted}; Recv from 1 tag 5; entered 0; recorded\n1: Finalize; entered 0; sent to 0 tag 5"
        )
    };
    check(&job("5"), "deadlock 0-1 never_sent already_in_finalize");
    check_unproved(&job("any"));
}

#[test]
fn a_send_among_several_requests_may_have_been_buffered() {
    let job = |mode| {
        format!(
            "0: Waitall to 1, from 2; entered 0; sent to 1; {mode}
         1: Recv from 0 tag 1; entered 0; recorded
         2: computing; entered 0; recorded"
        )
    };
    check(&job("recorded"), "stalled 2 outside_mpi");
    check(&job("strict"), "deadlock 0-1 tag_mismatch");
}

#[test]
fn missing_counts_prove_nothing() {
    let job =
        |first| format!("0: Recv from 1; entered 0; {first}\n1: Recv from 0; entered 0; recorded");
    check(&job("recorded"), "deadlock 0-1 receives_first");
    check_unproved(&job("uncounted"));
    // Read from the library's own queues, whose contexts differ.
    check_unproved(&job("multiple"));
}

#[test]
fn a_member_that_has_freed_the_communicator_may_have_been_through() {
    let job = |last| {
        format!(
            "comm team 0-2
         0-1: Allreduce on team number 4; entered 4 on team; recorded
         2: Finalize; entered 0; {last}"
        )
    };
    check_unproved(&job("recorded"));
    check_unproved(&job("freed after 4 on team"));
    let diagnosis = check(
        &job("freed after 2 on team"),
        "deadlock 2 already_in_finalize",
    );
    assert_eq!(
        diagnosis.collectives()[0].lag,
        Some(Spread { least: 2, most: 2 })
    );
}

#[test]
fn the_first_disagreement_is_cited_with_the_ranks_that_differ() {
    for (usual, odd, expected) in [
        ("Bcast root 0", "Scatter root 0", Disagreement::Kind),
        ("Bcast root 0", "Bcast root 2", Disagreement::Root),
        (
            "Reduce op MPI_SUM",
            "Reduce op MPI_MAX",
            Disagreement::Operation,
        ),
        ("Bcast bytes 8", "Bcast bytes 0", Disagreement::Size),
        ("Bcast digest 1", "Bcast digest 2", Disagreement::Forgotten),
    ] {
        let now = "Barrier number 3; entered 3; did Barrier number 3";
        let job = format!("0-1: {now}; did {usual} number 2\n2: {now}; did {odd} number 2");
        let diagnosis = check(&job, "stalled 2 diverged");
        let Cause::Diverged(first) = &diagnosis.causes[0] else {
            unreachable!()
        };
        assert_eq!((first.sequence, first.disagreement), (2, expected));
    }
}

#[test]
fn a_member_that_made_another_call_in_its_place_is_missing() {
    let others = "1-2: Barrier number 1; entered 1; did Barrier number 1";
    check(
        &format!("0: Finalize; entered 1; did Bcast number 1\n{others}"),
        "deadlock 0 diverged already_in_finalize",
    );
    // The library pairs these barriers, whatever their numbers.
    check_unproved(&format!(
        "0: Barrier number 2; entered 2; did Bcast number 1; did Barrier number 2\n{others}"
    ));
}

#[test]
fn a_lock_keeps_out_only_those_that_conflict_with_it() {
    let job = |held: &str, call: &str, wanted: &str| {
        format!(
            "comm win 0-3
         0,3: Barrier number 1; entered 1; recorded
         1: Barrier number 1; entered 1; {held} on win
         2: {call} epoch; entered 0; {wanted} on win"
        )
    };
    for (held, call, wanted) in [
        (
            "lock 1 exclusive held",
            "Win_lock",
            "lock 1 exclusive requested",
        ),
        ("lock 1 exclusive", "Win_lock", "lock 1 requested"),
        ("lock_all", "Win_lock", "lock 3 exclusive requested"),
        ("lock 0 exclusive", "Win_lock_all", "lock_all requested"),
        ("lock 1 exclusive held", "Win_unlock", "lock 1 closing"),
    ] {
        check(&job(held, call, wanted), "deadlock 1-2 window_lock");
    }
    check_unproved(&job("lock 1 held", "Win_lock", "lock 1 requested"));
    check_unproved(&job(
        "lock 0 exclusive held",
        "Win_lock",
        "lock 1 exclusive requested",
    ));
    // Rank 1 may not have been granted its lock yet, and rank 2 may be moving data.
    check_unproved(&job(
        "lock 0 exclusive",
        "Win_unlock",
        "lock 0 exclusive closing",
    ));
}

#[test]
fn an_epoch_waits_for_the_partners_that_have_not_done_their_part() {
    let job =
        |first: &str, second: &str| format!("comm win 0-1\n0: {first} on win\n1: {second} on win");
    let start = "Win_start epoch; access 1 requested";
    check(
        &job(start, "Finalize; recorded"),
        "deadlock 0-1 window_epoch",
    );
    check_unproved(&job(start, "Finalize; exposure 0"));
    let wait = "Win_wait epoch; exposure 1 closing";
    check(
        &job(wait, "Finalize; recorded"),
        "deadlock 0-1 window_epoch",
    );
    check_unproved(&job(wait, "Finalize; completed to 0 tag 1"));
}

#[test]
fn strict_mode_is_named_only_where_it_made_the_call_wait() {
    check(
        "0-1: Send to +1; entered 0; sent to +1; strict",
        "deadlock 0-1 head_to_head_sends exposed_by_strict",
    );
    check(
        "0-1: Recv from +1; entered 0; strict",
        "deadlock 0-1 receives_first",
    );
    let job = |root| {
        format!(
            "0: Bcast root {root} number 1; entered 1; strict\n1: Recv from 0; entered 0; strict"
        )
    };
    check(&job(0), "deadlock 0-1 never_sent exposed_by_strict");
    check(&job(1), "deadlock 0-1 never_sent");
}

#[test]
fn undelivered_bytes_may_let_a_member_leave_a_rooted_collective() {
    let job = |root: &str, latecomer: &str| {
        format!(
            "0: {root}
             1: Bcast root 0 number 1; entered 1; recorded
             2: Recv from 1; entered 0; {latecomer}"
        )
    };
    // A root may have left while its data is still on the way.
    for call in ["Bcast root 0 number 1", "Finalize"] {
        let root = format!("{call}; entered 1; recorded");
        let verdict = |job: &str| diagnose(&sketch(job)).kind;
        assert_eq!(verdict(&job(&root, "recorded")), VerdictKind::Deadlock);
        let slow = job(&format!("{root}; backlogged"), "recorded");
        let diagnosis = diagnose(&sketch(&slow));
        assert_eq!(diagnosis.kind, VerdictKind::Stalled);
        let doubt = Cause::UnprovedCycle(WhyUnproved::Undelivered(Rank(0)));
        assert!(diagnosis.causes.contains(&doubt), "{:?}", diagnosis.causes);
        // Nothing that an absent member has sent belongs to it.
        let unrelated = job(&root, "recorded; backlogged");
        assert_eq!(verdict(&unrelated), VerdictKind::Deadlock);
    }
}

#[test]
fn undelivered_bytes_excuse_only_waits_that_they_could_end() {
    check_unproved("0-1: Send to +1; entered 0; sent to +1; backlogged");
    check(
        "0-1: Recv from +1; entered 0; recorded; backlogged",
        "deadlock 0-1 receives_first",
    );
    check(
        "0: Barrier number 1; entered 1; recorded; backlogged\n1: Recv from 0; entered 0; recorded",
        "deadlock 0-1 never_sent",
    );
}
