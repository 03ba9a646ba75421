//! Waits that bind only if the standard or the library's state says so.

use mpiwhy_analyzers::{Cause, VerdictKind, WhyUnproved, diagnose};
use snapshot::{Doubt, Rank};
use testkit::sketch::sketch;

/// `|` separates the sketch's lines.
#[track_caller]
fn assert_proved(job: &str) {
    let kind = diagnose(&sketch(&job.replace('|', "\n"))).kind;
    assert_eq!(kind, VerdictKind::Deadlock, "{job}");
}

/// Gives the causes.
#[track_caller]
fn assert_stalled(job: &str) -> Vec<Cause> {
    let diagnosis = diagnose(&sketch(&job.replace('|', "\n")));
    assert_eq!(diagnosis.kind, VerdictKind::Stalled, "{job}");
    diagnosis.causes
}

#[track_caller]
fn assert_unproved(job: &str, why: WhyUnproved) {
    let causes = assert_stalled(job);
    assert_eq!(causes.last(), Some(&Cause::UnprovedCycle(why)), "{job}");
}

const BETWEEN_HOSTS: WhyUnproved = WhyUnproved::BetweenHosts(Rank(0), Rank(1));
const NEED_NOT_WAIT: WhyUnproved = WhyUnproved::Unsettled(Rank(0), Doubt::NeedNotWait);

#[test]
fn between_hosts_only_counts_show_that_nothing_is_on_its_way() {
    assert_proved("0: Recv from 1 | 1: Recv from 0; host far");
    assert_proved("0-1: Recv from +1; untallied");
    for peer in ["1", "any"] {
        assert_unproved(
            &format!("0: Recv from {peer}; untallied | 1: Recv from 0; untallied; host far"),
            BETWEEN_HOSTS,
        );
    }
    let causes = assert_stalled("0: Recv from 1; untallied | 1: Recv from 0; untallied; host far");
    assert_eq!(causes[0], Cause::ReceivesFirst);
    // Rank 1 may have sent, and then freed the communicator with its counts.
    assert_stalled("comm c 0-1 | 0: Recv from 1 on c | 1: Recv from 0; tallied on world; host far");
}

#[test]
fn between_hosts_a_collective_must_show_its_messages() {
    assert_proved("0: Barrier; posted from 1 internal | 1: Recv from 0; host far");
    assert_unproved("0: Barrier | 1: Recv from 0; host far", BETWEEN_HOSTS);
}

#[test]
fn a_send_binds_only_once_its_receiver_has_heard_that_it_waits() {
    let unannounced = WhyUnproved::Unannounced(Rank(0));
    assert_proved("0: Send to 1 | 1: Finalize");
    assert_unproved("0: Send to 1; unannounced | 1: Finalize", unannounced);
    assert_unproved(
        "0: Send to 1 | 1: Finalize; holds from 0 eager",
        unannounced,
    );
}

#[test]
fn members_whose_messages_are_hidden_may_be_moving_data() {
    let job = |call| format!("0-1: {call}; incomplete | 2: Finalize");
    assert_proved(&job("Barrier"));
    for call in ["Allreduce", "Bcast root 0"] {
        assert_unproved(&job(call), WhyUnproved::HiddenSteps(Rank(0)));
    }
}

#[test]
fn beneath_a_library_that_cannot_be_read_only_the_standard_binds() {
    let job = |first| {
        format!("0: {first}; library_unread | 1: Recv from 0 tag 9; entered 0; library_unread")
    };
    for binding in [
        "Recv from 1; entered 0",
        "Send to 1; entered 0; sent to 1; strict",
        "Barrier number 1; entered 1",
        "Bcast root 1 number 1; entered 1",
        "Bcast root 0 number 1; entered 1; strict",
        "Reduce root 0 number 1; entered 1",
        "Wait Iallreduce number 1; entered 1",
    ] {
        assert_proved(&job(binding));
    }
    for loose in [
        "Send to 1; entered 0; sent to 1",
        "Bcast root 0 number 1; entered 1",
        "Reduce root 1 number 1; entered 1",
        "Win_fence number 1; entered 1",
        "Wait Ibcast root 0 number 1; entered 1",
        "Wait Iallreduce number 1; entered 1; did Iallreduce number 1 bytes 0",
    ] {
        assert_unproved(&job(loose), NEED_NOT_WAIT);
    }
}

#[test]
fn counts_say_nothing_of_a_freed_communicator_or_a_cancelled_receive() {
    assert_unproved(
        "comm c 0-1 | 0: Recv from 1 on c; entered 0; entered 0 on c; library_unread
         1: Recv from 0; entered 0; library_unread",
        NEED_NOT_WAIT,
    );
    assert_unproved(
        "0: Send to 1; entered 0; sent to 1; strict; library_unread
         1: posted other; Recv from 0 tag 2; entered 0; library_unread",
        NEED_NOT_WAIT,
    );
}

#[test]
fn a_rank_that_runs_or_is_far_away_may_revoke() {
    let job = |last| format!("0: Recv from 1; may_revoke | 1: Recv from 0 | 2: {last}");
    assert_proved(&job("Finalize"));
    assert_unproved(&job("computing"), WhyUnproved::Revocation);
    assert_unproved(&job("Finalize; host far"), WhyUnproved::Revocation);
}

#[test]
fn where_errors_return_any_request_may_end_a_waitall() {
    let job = |last| {
        format!(
            "0: Waitall from 1, from 2 bytes 4; entered 0; handles_errors; recorded | 1: Recv from 0; entered 0; recorded | 2: {last}; entered 0; recorded"
        )
    };
    assert_proved(&job("Finalize"));
    assert_proved(&job("Finalize; sent to 0 bytes 4"));
    assert_stalled(&job("Finalize; sent to 0 bytes 8"));
    assert_stalled(&job("Finalize; sent to 0 bytes 8; sent to 0 bytes 4"));
    assert_stalled(&job("computing"));
}

#[test]
fn a_send_to_a_rank_that_freed_the_communicator_binds_if_nothing_holds_its_buffers() {
    let job = |last| {
        format!(
            "comm c 0-1 | 0: Send to 1 on c; unannounced | 1: Recv from 0; tallied on world | 2: {last}"
        )
    };
    assert_proved(&job("Finalize"));
    assert_stalled(&job("computing"));
    assert_stalled(&job("Finalize; host far"));
}

#[test]
fn counts_that_were_freed_show_no_message_on_its_way() {
    let waits = "comm c 0-1 | 0: Recv from 1 on c; tally 1 on c sent 0 arrived 1";
    assert_proved(&format!("{waits} | 1: Finalize; tallied on world"));
    assert_stalled(&format!(
        "{waits} | 1: Finalize; tallied on world; host far"
    ));
}

#[test]
fn rest_makes_up_for_unread_requests_only_if_no_rank_can_go_on() {
    let pair = "0: Recv from 1; untallied; resting | 1: Recv from 0; untallied; resting";
    assert_proved(pair);
    assert_proved(&format!("{pair} | 2: Barrier; resting"));
    assert_stalled("0: Recv from 1; resting | 1: Recv from 0; incomplete");
    assert_stalled("0: Recv from 1; resting | 1: Recv from 0; resting; host far");
    // Its next call may free the buffers that an unread send waits for.
    assert_stalled(&format!("{pair} | 2: Barrier; resting; multiple; worker"));
    assert_stalled(&format!("{pair} | 2: Barrier; resting; unsettled"));
}

#[test]
fn rest_bends_no_other_rule() {
    assert_proved("0-1: Send to +1; resting");
    assert_stalled("0-1: Send to +1; resting; unannounced");
    assert_stalled("0: Send to 1; resting | 1: Recv from 0; resting");
    assert_stalled("0-1: Allreduce; resting");
}
