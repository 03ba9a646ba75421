//! Collectives that members leave one by one, skip, or are slow inside.

use itertools::Itertools;
use mpiwhy_analyzers::diagnose;
use testkit::sketch::sketch;

/// `expected` starts the verdict, the culprits and the causes. `|` separates the sketch's lines.
#[track_caller]
fn check(job: &str, expected: &str) {
    let diagnosis = diagnose(&sketch(&job.replace('|', "\n")));
    let causes = diagnosis.causes.iter().map(|cause| cause.name()).join(" ");
    let found = format!("{:?} {:?} {causes}", diagnosis.kind, diagnosis.culprits);
    assert!(found.starts_with(expected), "{found}, for {job}");
}

#[test]
fn a_member_that_has_left_is_not_awaited_while_another_may_be_inside() {
    let with = |rank_1| format!("0: Finalize | 1: {rank_1} | 2: Allreduce");
    check(&with("computing; at main:5"), "Deadlock");
    check(&with("Barrier on ?"), "Deadlock");
    check(&with("missing"), "Stalled [1] unseen");
    for inside in [
        "Wtime ?; unsettled; at main:5 Allreduce add:2",
        "computing; at main:5 Allreduce add:2",
        "computing; at ... add:2",
        "Allreduce on ?",
        "Allreduce ?",
    ] {
        check(&with(inside), "Stalled [1]");
    }
}

#[test]
fn a_count_shows_that_a_member_has_not_entered() {
    check(
        "0: Recv from 2; entered 0 | 1: missing | 2: Allreduce number 1; entered 1",
        "Deadlock [0,2]",
    );
}

#[test]
fn a_rank_outside_mpi_may_be_between_the_rounds_of_a_nonblocking_collective() {
    for rank_1 in ["computing", "computing; posted Iallreduce"] {
        let job = format!("0: Recv from 2 | 1: {rank_1} | 2: Wait Iallreduce");
        check(&job, "Stalled [1] outside_mpi");
    }
}

#[test]
fn a_file_collective_that_awaits_no_message_may_be_writing() {
    let with = |more| format!("comm file 0-1 | 0: File_write_all on file{more} | 1: Barrier");
    check(&with(""), "Stalled [0] unfinished_collective");
    check(&with("; posted from 1 on file internal"), "Deadlock");
    check(&with(" spinning"), "Deadlock");
}

#[test]
fn a_slow_reduction_operator_is_blamed_on_the_rank_that_runs_it() {
    check(
        "0: Finalize | 1: Allreduce; at main:5 Allreduce add:2 | 2: Allreduce",
        "Stalled [1] in_callback",
    );
    check(
        "0: Wait ?; at main:5 Wait add:2 | 1-2: Wait Iallreduce",
        "Stalled [0] in_callback",
    );
}

#[test]
fn the_member_whose_data_is_lacking_is_blamed_if_others_have_sent_theirs() {
    let needs = |peer| format!("Reduce; posted from {peer} tag -21 internal");
    let (needs_1, needs_2, needs_3) = (needs(1), needs(2), needs(3));
    for next in ["Barrier", "Finalize"] {
        check(
            &format!("0: {needs_1} | 1: {next}; holds from 3 tag -21 internal | 2-3: {next}"),
            "Deadlock [1] missing_from_collective",
        );
        check(&format!("0: {needs_2} | 1-3: {next}"), "Deadlock [2]");
        check(
            &format!("0: {needs_1} | 1: {needs_3} | 2-3: {next}"),
            "Deadlock [3]",
        );
    }
}

#[test]
fn a_root_that_has_had_no_data_has_made_a_call_too_many() {
    for first in [1, 3] {
        let root = format!("0: Reduce; posted from {first} tag -21 internal");
        check(
            &format!("{root} | 1-3: Finalize"),
            "Deadlock [0] already_in_finalize",
        );
        check(
            &format!("{root}; holds from 2 tag -16 internal | 1-3: Barrier"),
            "Deadlock [0]",
        );
    }
}
