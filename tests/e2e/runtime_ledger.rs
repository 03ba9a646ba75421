//! What the included runtime's ledger shows of a hung job, before any analysis.

use std::time::Duration;

use collectors::discovery;
use collectors::sampling::{Plan, inspect};
use snapshot::*;

use testkit::{self, Mpi, ranks};

/// A snapshot of `runtime/stuck.c` in which these ranks have settled in these calls.
fn settled(mode: &str, calls: &[(u32, &str)]) -> Snapshot {
    let program = Mpi::Included.build("runtime/stuck.c");
    let job: testkit::Job = program.launch(4).args([mode]).start();
    let mut plan = Plan::default();
    plan.watch = Some(Duration::from_millis(50));
    job.wait_for(|| {
        let found = discovery::find(Some(job.pid())).map_err(|error| error.to_string())?;
        let snapshot = inspect(&found, plan).map_err(|error| error.to_string())?;
        let has_settled = |&(rank, name): &(u32, &str)| {
            let thread = snapshot.rank(Rank(rank)).map(|rank| &rank.threads[0]);
            let thread = thread.filter(|thread| thread.motion == Motion::Settled);
            thread
                .and_then(|it| it.activity.call())
                .is_some_and(|call| call.name == name)
        };
        let still = snapshot.ranks.iter().all(|rank| !rank.progressed);
        match still && snapshot.ranks.len() == 4 && calls.iter().all(has_settled) {
            true => Ok(snapshot),
            false => Err(format!("{:#?}", snapshot.ranks)),
        }
    })
}

fn state(snapshot: &Snapshot, rank: usize) -> (MpiState, &Wait) {
    let rank = &snapshot.ranks[rank];
    (
        rank.mpi.as_ref().unwrap().of(rank.rank),
        &rank.threads[0].activity.call().unwrap().wait,
    )
}

fn summary(snapshot: &Snapshot, envelope: &Envelope) -> (String, Peer, Tag, Option<u64>) {
    let comm = snapshot.communicator(envelope.comm.unwrap()).unwrap();
    (
        comm.name.clone().unwrap(),
        envelope.peer,
        envelope.tag,
        envelope.bytes,
    )
}

#[test]
fn requests_and_messages_are_in_world_ranks() {
    let calls = [
        (0, "MPI_Waitany"),
        (1, "MPI_Send"),
        (2, "MPI_Probe"),
        (3, "MPI_Finalize"),
    ];
    let snapshot = settled("messages", &calls);
    let world = || "MPI_COMM_WORLD".to_owned();
    let peer = |rank| Peer::Rank(Rank(rank));
    let awaited = |rank| -> Vec<_> {
        let (state, Wait::All(ids) | Wait::Any(ids)) = state(&snapshot, rank) else {
            panic!("rank {rank} awaits no requests");
        };
        let operations = ids.iter().map(|&id| &state.request(id).unwrap().operation);
        operations
            .map(|it| summary(&snapshot, it.envelope().unwrap()))
            .collect()
    };

    assert!(matches!(state(&snapshot, 0).1, Wait::Any(_)));
    let choices = [
        ("even".to_owned(), peer(2), Tag::Value(7), Some(4)),
        (world(), Peer::Any, Tag::Value(8), Some(10)),
    ];
    assert_eq!(awaited(0), choices);
    assert_eq!(
        awaited(1),
        [(world(), peer(0), Tag::Value(2), Some(100_000))]
    );
    assert_eq!(awaited(2), [(world(), peer(3), Tag::Any, None)]);

    let messages = state(&snapshot, 0).0.unexpected.into_iter().flatten();
    let users = messages.filter(|message| !message.internal);
    let unreceived: Vec<_> = users.map(|it| summary(&snapshot, &it.envelope)).collect();
    let sent = [(1, 4), (2, 100_000)];
    assert_eq!(
        unreceived,
        sent.map(|(tag, bytes)| (world(), peer(1), Tag::Value(tag), Some(bytes)))
    );
    assert_eq!(state(&snapshot, 3).0.phase, Phase::Finalizing);
    assert_eq!(
        state(&snapshot, 3).0.thread_level,
        Some(ThreadLevel::Single)
    );
}

#[test]
fn broadcasts_with_different_roots_stay_blocked() {
    let snapshot = settled("roots", &[0, 1, 2, 3].map(|rank| (rank, "MPI_Bcast")));
    for (rank, members) in ["0,2", "1,3", "0,2", "1,3"].into_iter().enumerate() {
        let (state, Wait::Collective(collective)) = state(&snapshot, rank) else {
            panic!("rank {rank} is in no collective");
        };
        let comm = collective.comm.unwrap();
        assert_eq!(snapshot.communicator(comm).unwrap().members, ranks(members));
        assert_eq!(
            (collective.sequence, collective.root),
            (Some(2), Some(Rank(rank as u32)))
        );
        assert!(
            state
                .collectives_entered
                .as_ref()
                .unwrap()
                .contains(&(comm, 2))
        );
    }
}

#[test]
fn different_collectives_stay_blocked_under_their_own_frames() {
    let calls = [
        (0, "MPI_Bcast"),
        (1, "MPI_Reduce"),
        (2, "MPI_Reduce"),
        (3, "MPI_Reduce"),
    ];
    let snapshot = settled("kinds", &calls);
    for (rank, (_, name)) in snapshot.ranks.iter().zip(calls) {
        let frames = snapshot.frames_of(rank.threads[0].stack.unwrap());
        let mut functions = frames.filter_map(|frame| frame.function.as_deref());
        assert!(functions.any(|function| function.ends_with(name)));
    }
}

#[test]
fn polling_in_vain_is_neither_progress_nor_settled() {
    let snapshot = settled("polling", &[0, 1, 3].map(|rank| (rank, "MPI_Finalize")));
    assert_eq!(
        snapshot.ranks[2].threads[0].motion,
        Motion::Unproved(Doubt::NotBlocked)
    );
}
