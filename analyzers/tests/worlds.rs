//! Jobs that have spawned other worlds.

use mpiwhy_analyzers::{VerdictKind, diagnose};
use snapshot::Snapshot;
use testkit::sketch::sketch;

fn verdict(snapshot: &Snapshot) -> String {
    let diagnosis = diagnose(snapshot);
    let cause = diagnosis.causes.first().map_or("", |it| it.name());
    format!("{:?} {:?} {cause}", diagnosis.kind, diagnosis.culprits)
}

#[test]
fn finalize_waits_for_its_own_world_and_then_for_connected_ones() {
    let mut job = sketch("spawned 1-2 \n 0: Recv from 1 \n 1-2: Finalize");
    assert_eq!(verdict(&job), "Deadlock [0] never_sent");
    // The sketch's world stands for the communicator that connects them.
    job.communicators[0].members = "0".parse().unwrap();
    assert_eq!(diagnose(&job).kind, VerdictKind::Stalled);
    let job = sketch("spawned 2-3 \n 0,2: Finalize \n 1,3: Recv from 0");
    let diagnosis = diagnose(&job);
    let absent = diagnosis
        .collectives()
        .iter()
        .map(|it| it.absent.to_string());
    assert_eq!(absent.collect::<Vec<_>>(), ["1", "3"]);
}

#[test]
fn nothing_on_an_inferred_communicator_is_proved() {
    for waits in [
        "0: Recv from 1 \n 1: Recv from 0",
        "0: Recv from any tag 1 \n 1: Ssend to 0 tag 3",
        "0: Barrier \n 1: Allreduce",
    ] {
        let mut job = sketch(&format!("spawned 1 \n {waits}"));
        assert_eq!(diagnose(&job).kind, VerdictKind::Deadlock, "{waits}");
        job.communicators[0].is_inferred = true;
        assert_eq!(diagnose(&job).kind, VerdictKind::Stalled, "{waits}");
    }
}

#[test]
fn a_wildcard_on_an_intercommunicator_waits_for_the_other_group() {
    let mut job = sketch("spawned 1-2 \n 0: Recv from 1 \n 1: Recv from any \n 2: computing");
    assert_eq!(verdict(&job), "Stalled [2] outside_mpi");
    job.communicators[0].first_group = "0".parse().ok();
    assert_eq!(verdict(&job), "Deadlock [0-1] receives_first");
}

#[test]
fn a_parent_that_misses_the_spawn_is_blamed_and_not_the_child() {
    let job = "spawned 2 \n comm own 0-1 \n 0: Comm_spawn on own \n 1: computing \n 2: Init";
    assert_eq!(verdict(&sketch(job)), "Stalled [1] outside_mpi");
}

#[test]
fn a_call_that_may_wait_for_the_launcher_is_never_proved() {
    for call in ["Comm_disconnect", "Comm_spawn"] {
        let job = sketch(&format!("0: {call} on world \n 1: Recv from 0"));
        assert_eq!(diagnose(&job).kind, VerdictKind::Stalled, "{call}");
    }
}
