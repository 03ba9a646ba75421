//! Verdicts, culprits and causes of sketched jobs.

use itertools::Itertools;
use mpiwhy_analyzers::diagnose;
use snapshot::RankSet;
use testkit::sketch::sketch;

/// `expected` is the verdict, the culprits and the causes. `|` separates the sketch's lines.
#[track_caller]
fn check(job: &str, expected: &str) {
    let snapshot = sketch(&job.replace('|', "\n"));
    let diagnosis = diagnose(&snapshot);
    let causes = diagnosis.causes.iter().map(|cause| cause.name()).join(" ");
    let found = format!("{:?} {:?} {causes}", diagnosis.kind, diagnosis.culprits);
    assert_eq!(found.trim_end(), expected, "{job}");
    let grouped = diagnosis.groups.iter().flat_map(|group| group.ranks.iter());
    assert_eq!(
        RankSet::from_iter(grouped),
        RankSet::world(snapshot.job.size)
    );
}

#[track_caller]
fn check_unproved(job: &str) {
    let kind = diagnose(&sketch(&job.replace('|', "\n"))).kind;
    assert_eq!(kind, mpiwhy_analyzers::VerdictKind::Stalled, "{job}");
}

#[test]
fn cycles_of_messages() {
    check("0-3: Send to +1", "Deadlock [0-3] head_to_head_sends");
    check("0-3: Recv from -1", "Deadlock [0-3] receives_first");
    check("0: Send to 0 | 1: Recv from 0", "Deadlock [0] send_to_self");
    check("0: Recv from 0", "Deadlock [0] never_sent");
    check(
        "0: Recv from 1 | 1: Send to 2 tag 1 | 2: Send to 0 tag 2",
        "Deadlock [0-2] crossed_order",
    );
    check("0: Send to 1 | 1-2: Barrier", "Deadlock [0] never_received");
    check(
        "0: Recv from any | 1-3: Recv from 0",
        "Deadlock [0] never_sent",
    );
}

#[test]
fn a_rank_that_left_several_partners_waiting_is_the_culprit() {
    check(
        "0: Allreduce | 1,3: Waitall from 2 | 2: Barrier; holds from 1; holds from 3",
        "Deadlock [2] different_collectives",
    );
    // With one partner, either side may be wrong.
    check("0: Barrier | 1: Recv from 0", "Deadlock [0-1] never_sent");
}

#[test]
fn near_misses() {
    check(
        "0: Waitall from 3 tag 499; holds from 3 tag 504 | 1-2: Allreduce
         3: Waitall from 0 tag 505; holds from 0 tag 500",
        "Deadlock [0,3] tag_mismatch",
    );
    check(
        "0: Recv from 1 tag 41 | 1-2: Send to 0 tag 42",
        "Deadlock [0-1] tag_mismatch",
    );
    check(
        "comm c 0-1 | 0: Recv from 1 | 1: Send to 0 on c",
        "Deadlock [0-1] communicator_mismatch",
    );
    check(
        "0: Recv from 1; holds from 2 | 1-2: Finalize",
        "Deadlock [0] peer_mismatch",
    );
    check(
        "0: Recv from 1 | 1: Finalize | 2: Finalize; holds from 1",
        "Deadlock [0] peer_mismatch",
    );
}

#[test]
fn a_message_of_the_next_round_is_no_near_miss() {
    check(
        "0: Waitall from 1 tag 5; holds from 1 tag 6 | 1: Waitall from 0 tag 6",
        "Deadlock [0-1] never_sent",
    );
}

#[test]
fn not_every_rank_of_a_ring_can_be_a_round_ahead() {
    check(
        "0-3: Recv from +1; holds from -1",
        "Deadlock [0-3] peer_mismatch",
    );
    check(
        "0-3: Sendrecv from +1, to +1",
        "Deadlock [0-3] peer_mismatch",
    );
    check(
        "0: Waitall from 3 tag 77; holds from 1 | 1-2: Waitall from -1; holds from +1
         3: Waitall from 2",
        "Deadlock [0-3] never_sent",
    );
}

#[test]
fn a_loop_of_tests_has_its_near_miss_wherever_it_is_caught() {
    for caught in ["Test ?", "computing"] {
        check(
            &format!("0-1: {caught}; polls Test; posted from +1 tag 6; holds from +1 tag 5"),
            "Stalled [0-1] tag_mismatch unproved_cycle",
        );
    }
}

#[test]
fn collectives_that_disagree() {
    check(
        "0: Reduce root 0 | 1-3: Finalize",
        "Deadlock [0] already_in_finalize",
    );
    check(
        "0-1,3: Barrier | 2: Finalize",
        "Deadlock [2] already_in_finalize",
    );
    check(
        "comm file 0-3 | 0,2-3: File_write_at_all on file; posted from 1 on file internal
         1: Allreduce",
        "Deadlock [1] missing_from_collective",
    );
    check(
        "0-1: Barrier | 2: Allreduce | 3: Sendrecv from 2",
        "Deadlock [2] different_collectives",
    );
    check(
        "comm a 0-1,4 | comm b 1,3 | comm c 3-5
         0-1: Allreduce on a | 2: Allreduce | 3: Allreduce on b | 4-5: Allreduce on c",
        "Deadlock [1,3-4] communicator_order",
    );
    check(
        "comm c 0-3 | 0,2: Comm_dup on c | 1,3: Comm_dup",
        "Deadlock [0-3] communicator_order",
    );
    check(
        "0: Wait Ibarrier | 1: Barrier",
        "Deadlock [0-1] different_collectives",
    );
}

#[test]
fn one_live_alternative_releases_a_wait() {
    check(
        "0: Waitany from 1, from 2 | 1: Recv from 0 | 2: computing",
        "Stalled [2] outside_mpi",
    );
    check(
        "0: Recv from any | 1: Recv from 0 | 2: computing",
        "Stalled [2] outside_mpi",
    );
    check(
        "0: Waitall from 1, from 2 | 1: Recv from 0 | 2: computing",
        "Deadlock [0-1] never_sent",
    );
    check_unproved("0: Waitany from 1, other | 1: Recv from 0");
}

#[test]
fn only_a_synchronizing_collective_needs_every_absent_member() {
    check(
        "0: Barrier | 1: Recv from 0 | 2: computing",
        "Deadlock [0-1] never_sent",
    );
    check_unproved("0: Bcast root 2 | 1: Recv from 0 | 2: computing");
    check_unproved(
        "0: Bcast root 2 number 1; entered 1 | 1: Recv from 0; entered 0 | 2: computing; entered 0",
    );
    check(
        "0: Bcast root 1 number 1; entered 1 | 1: Recv from 0; entered 0 | 2: computing; entered 0",
        "Deadlock [0-1] never_sent",
    );
}

#[test]
fn counts_tell_who_is_ahead() {
    check(
        "0: Barrier number 1; entered 1 | 1: Barrier number 2; entered 2",
        "Stalled [0] unfinished_collective",
    );
    check(
        "0: Barrier number 1; entered 1 | 1: Allreduce number 1; entered 1",
        "Deadlock [0-1] different_collectives",
    );
    check(
        "0: Barrier number 1; entered 1 | 1: Barrier",
        "Stalled [0-1] unfinished_collective",
    );
}

#[test]
fn calls_that_match_are_stalled() {
    check(
        "0: Send to 1 | 1: Recv from 0 | 2: Barrier",
        "Stalled [0-1] unfinished_transfer",
    );
    check(
        "0: Send to 1 matched | 1: Recv from 0 tag 9",
        "Stalled [0-1] unfinished_transfer",
    );
    check("0-3: Allreduce", "Stalled [0-3] unfinished_collective");
    check(
        "comm c 2-3 | 0-1: Barrier | 2-3: Intercomm_merge on c",
        "Stalled [2-3] unfinished_collective",
    );
    check(
        "0: Recv from 1 | 1: Recv from 0; tally 0 sent 1",
        "Stalled [0-1] unfinished_transfer",
    );
    check(
        "0: Barrier | 1: Recv from 0; tally 0 sent 1",
        "Stalled [0-1] unfinished_transfer",
    );
    check_unproved("0: Barrier; posted from 1 internal; holds from 1 internal | 1: Recv from 0");
    check_unproved("0: Probe from 1 probe | 1: Send to 0");
}

#[test]
fn a_transfer_that_waits_for_a_busy_rank_blames_that_rank() {
    check(
        "0: Send to 1 | 1: computing; posted from 0",
        "Stalled [1] outside_mpi",
    );
    check(
        "0: Wait Ibarrier | 1: computing; posted Ibarrier",
        "Stalled [1] outside_mpi",
    );
}

#[test]
fn internal_messages_match_no_receive_of_the_program() {
    check(
        "0: Recv from any tag any; holds from 1 internal | 1-2: Barrier",
        "Deadlock [0] never_sent",
    );
}

#[test]
fn every_unknown_favours_the_job() {
    for partner in [
        "Recv from 0; unsettled",
        "Recv from 0; incomplete",
        "Recv from 0; stopped",
        "Recv from 0 inferred",
        "Recv from outside",
        "Recv from 0; posted to ? tag 0",
        "Recv from 0; posted to 0 tag ? on ?",
        "Recv from 0; posted to 1 tag 9 inferred",
        "Wait from 0 guessed",
        "Wait ?",
        "Barrier on ?",
        "Barrier guessed",
        "Barrier; posted from 0 internal matched",
        "missing",
    ] {
        check_unproved(&format!("0: Recv from 1 | 1: {partner}"));
    }
    check_unproved("0: Wait Ibarrier | 1: Recv from 0; incomplete");
    check_unproved("0: Wait Ibarrier | 1: Recv from 0; posted Ibarrier");
}

#[test]
fn an_unknown_that_cannot_matter_leaves_the_proof_standing() {
    check("0: Recv from ? | 1-2: Barrier", "Deadlock [0] never_sent");
    check(
        "0-1: Send ?; posted to +1",
        "Deadlock [0-1] head_to_head_sends",
    );
}

#[test]
fn a_large_count_receive_has_the_cause_of_a_plain_one() {
    let mut job = sketch("0-1: Recv from +1");
    for thread in job.ranks.iter_mut().flat_map(|it| &mut it.threads) {
        if let snapshot::Activity::Mpi(call) = &mut thread.activity {
            std::sync::Arc::make_mut(call).name = "MPI_Recv_c".into();
        }
    }
    assert_eq!(diagnose(&job).causes[0].name(), "receives_first");
}

#[test]
fn the_thread_level_decides_who_could_still_call() {
    let both = |more: &str| format!("0: Recv from 1 | 1: Recv from 0; {more}");
    check(&both("worker"), "Deadlock [0-1] receives_first");
    check(&both("multiple; helper"), "Deadlock [0-1] receives_first");
    check(&both("multiple; worker"), "Stalled [1] outside_mpi");
    check(
        &both("multiple; worker; sleeping"),
        "Stalled [0-1] receives_first unproved_cycle",
    );
    check_unproved(&both("worker; Recv from 0 tag 1; worker"));
}

#[test]
fn a_stall_is_blamed_on_where_the_waits_end() {
    check(
        "0-4,6-7: Allreduce | 5: computing",
        "Stalled [5] outside_mpi",
    );
    check(
        "0: Recv from 1 | 1: Recv from 2 | 2-3: sleeping",
        "Stalled [2] outside_mpi",
    );
    check("0-1: Barrier | 2: Barrier; stopped", "Stalled [2] stopped");
    check("0-1: Barrier | 2-3: missing", "Stalled [2-3] unseen");
    check("0-2: Barrier ? | 3: computing", "Stalled [3] outside_mpi");
    check("0-2: Barrier ? | 3: Recv ?", "Stalled [3] unreadable");
    check("0-3: computing", "Stalled []");
}

#[test]
fn a_partial_deadlock_outweighs_progress_elsewhere() {
    check("0-3: Recv from -1; moved", "Progressing []");
    check(
        "0: Recv from 1 | 1: computing; progressed",
        "Progressing []",
    );
    check(
        "0: Send to 1 | 1: Send to 0 | 2: Recv from 3; moved | 3: computing",
        "Deadlock [0-1] head_to_head_sends",
    );
}

#[test]
fn culprits_are_the_shortest_cycles_of_each_part_that_waits_on_no_other() {
    check(
        "0: Waitall from 1, from 2 | 1: Recv from 0 | 2: Recv from 3 | 3: Recv from 0",
        "Deadlock [0-1] never_sent",
    );
    check(
        "0: Waitall from 1, from 2 | 1: Recv from 0 | 2: Send to 3 | 3: Send to 2",
        "Deadlock [2-3] head_to_head_sends",
    );
    check(
        "0,2: Send to +1 | 1,3: Send to -1",
        "Deadlock [0-3] head_to_head_sends",
    );
}

#[test]
fn a_cycle_through_an_unknown_peer_gets_no_cause() {
    check(
        "0: Recv from ?; unsettled | 1: Recv from 0; unsettled",
        "Stalled [0] unreadable",
    );
}

#[test]
fn with_too_little_read_only_ranks_that_stand_out_are_blamed() {
    for (job, culprits) in [
        // The waits that were read end at a few.
        ("0-2: Barrier | 3: Recv ?", "3"),
        ("0-2: Recv from 3 | 3: Recv ?", "3"),
        ("0,3: Waitall ? | 1-2: Allreduce", "0,3"),
        ("0: Recv from 1 | 1: Recv ?", "1"),
        // They end in the crowd.
        ("0,2-3: Barrier ? | 1: Allreduce", "1"),
        ("0: Recv from 1 | 1-3: Barrier ?", "0"),
        ("0: Recv from ? | 1-3: Barrier ?", "0"),
        ("0-2: Recv from ?; unsettled | 3: Barrier", "3"),
        // None was read.
        ("0-2: Barrier ? | 3-5: Bcast ? | 6: Recv ?", "6"),
    ] {
        check(job, &format!("Stalled [{culprits}] unreadable"));
    }
    check("0-3: Recv from ? | 4: computing", "Stalled [4] outside_mpi");
}

#[test]
fn with_too_little_read_and_no_rank_standing_out_none_is_blamed() {
    for job in [
        "0-3: Allreduce ?",
        "0-3: Recv from ?; unsettled",
        "0-1: Barrier ? | 2-3: Bcast ?",
        "0: Recv ? | 1: Send ?",
        "0-1: Recv from +2 | 2-3: Barrier ?",
        "0-1,3-5: Allreduce ? | 2: Allreduce",
        "0: Recv from 1 | 1-3: Recv ?",
        "0-2: Barrier ? | 3-4: Bcast ? | 5-6: Recv ?",
    ] {
        check(job, "Stalled [] unreadable");
    }
}

#[test]
fn long_chains_and_wide_collectives_need_no_deep_recursion() {
    check(
        "0-19999: Send to +1",
        "Deadlock [0-19999] head_to_head_sends",
    );
    check(
        "0-9998: Barrier | 9999: Recv from any",
        "Deadlock [9999] never_sent",
    );
}
