//! Collectives among neighbours, in a group or between two groups.

use itertools::Itertools;
use mpiwhy_analyzers::{Cause, diagnose};
use testkit::sketch::sketch;

/// Compares `verdict culprits cause…`.
#[track_caller]
fn check(job: &str, expected: &str) {
    let diagnosis = diagnose(&sketch(job));
    let causes = diagnosis.causes.iter().map(Cause::name).join(" ");
    let found = format!("{:?} {} {causes}", diagnosis.kind, diagnosis.culprits);
    assert_eq!(found.to_lowercase(), expected, "{job}");
}

const HALO: &str = "comm grid 0-2
    0: Neighbor_alltoall on grid needing 1; posted from 1 on grid internal; \
       neighbours on grid sources 1 destinations 1";

#[test]
fn a_neighbourhood_collective_waits_for_just_the_neighbour_that_it_needs() {
    let job = |rest| format!("{HALO}\n{rest}");
    check(
        &job("1: Recv from 0 \n 2: computing"),
        "deadlock 0-1 never_sent missing_partners",
    );
    check(
        &job("1: computing \n 2: Recv from 0"),
        "stalled 1 outside_mpi",
    );
    check(
        &job("1: Barrier; neighbours on grid sources 0 destinations 2 \n 2: Barrier"),
        "deadlock 0-1 one_sided_neighbours",
    );
}

#[test]
fn a_neighbour_whose_data_may_be_on_its_way_binds_nothing() {
    for sender in [
        "tally 0 on grid sent 1",
        "incomplete",
        "posted to 0 on grid internal",
    ] {
        let job = sketch(&format!("{HALO} \n 1: Barrier; {sender} \n 2: Barrier"));
        assert_eq!(diagnose(&job).kind.word(), "stalled", "{sender}");
    }
}

#[test]
fn a_recorded_call_binds_only_if_the_library_shows_it() {
    let job = "0: Comm_create_group with 0-1 tag 3; entered 0; library_unread
               1: Barrier number 1; entered 1; library_unread";
    check(job, "stalled 0-1 missing_partners unproved_cycle");
}

#[test]
fn a_call_on_a_group_leaves_the_collectives_of_its_parent_numbered() {
    let job = "0: Comm_create_group with 0,3 tag 3; entered 0; recorded
               1: Barrier on pair number 1; entered 1 on pair; entered 0; recorded
               2: Barrier number 1; entered 1; entered 0 on pair; recorded
               3: computing; entered 0; recorded";
    let job = sketch(&format!("comm pair 1-2 \n {job}"));
    assert_eq!(diagnose(&job).kind.word(), "deadlock");
}

#[test]
fn leaders_that_fit_wait_for_the_missing_member_and_not_for_each_other() {
    let job = |tag, last| {
        format!(
            "comm left 0 \n comm right 1-2
             0: Intercomm_create on left number 1 with 1 tag 7 via world; entered 1 on left; recorded
             1: Intercomm_create on right number 1 with 0 tag {tag} via world; entered 1 on right; recorded
             2: {last}; recorded"
        )
    };
    let joined = "Intercomm_create on right number 1; entered 1 on right";
    check(
        &job(7, "computing; entered 0 on right"),
        "stalled 2 outside_mpi",
    );
    check(&job(7, joined), "stalled 0-2 unanswered_meeting");
    check(&job(8, joined), "deadlock 0-1 missing_partners");
}

#[test]
fn a_port_binds_nothing() {
    let job = |last| format!("comm left 0-1 \n 0: Comm_accept on left \n {last}");
    check(
        &job("1: Comm_accept on left \n 2: Barrier"),
        "stalled 0-1 unanswered_meeting",
    );
    check(
        &job("1-2: Barrier"),
        "stalled 0-1 missing_from_collective unproved_cycle",
    );
}

#[test]
fn a_lone_exchange_that_no_neighbour_makes_is_the_one_too_many() {
    let job = "comm grid 0-2
        0: Neighbor_alltoall on grid needing 1-2; posted from 1 on grid internal; \
           posted from 2 on grid internal
        1-2: Barrier";
    check(job, "deadlock 0 missing_partners");
}
