mod sample;

use mpiwhy_snapshot::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json, to_value};

fn ring(size: u32) -> Snapshot {
    sample::snapshot(&sample::ring(size), |_| true)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_snapshot_reads_back_as_it_was(
        plans in sample::plans(),
        unseen in 0u32..6,
        size in prop::option::weighted(0.2, 0u32..30),
        odd_threads in prop::collection::vec((0usize..24, 0usize..2, prop_oneof![0..9, any::<i32>()]), 0..4),
    ) {
        let mut snapshot = sample::snapshot(&plans, |host| host != unseen);
        snapshot.job.size = size.unwrap_or(snapshot.job.size);
        for (rank, thread, tid) in odd_threads {
            if let Some(state) = snapshot.ranks.get_mut(rank) {
                state.threads[thread].tid = Tid(tid);
            }
        }
        let text = serde_json::to_string(&snapshot).unwrap();
        prop_assert_eq!(serde_json::from_str::<Snapshot>(&text).unwrap(), snapshot);
    }

    #[test]
    fn damage_to_a_packed_snapshot_is_survived(
        changes in prop::collection::vec((any::<prop::sample::Index>(), b'0'..=b'9'), 1..4),
    ) {
        let mut text = ring(6).pack().unwrap().into_bytes();
        let digits = Vec::from_iter((0..text.len()).filter(|&at| text[at].is_ascii_digit()));
        for (place, digit) in changes {
            text[*place.get(&digits)] = digit;
        }
        let part = Unpacker::default().unpack(str::from_utf8(&text).unwrap());
        let text = serde_json::to_string(&Snapshot::merge(part)).unwrap();
        prop_assert!(serde_json::from_str::<Snapshot>(&text).is_ok());
    }
}

#[test]
fn ranks_that_wait_for_a_neighbour_and_for_rank_0_are_one_entry() {
    let snapshot = ring(1000);
    let document = to_value(&snapshot).unwrap();
    let entries = document["ranks"].as_array().unwrap();
    let sets: Vec<_> = entries.iter().map(|entry| &entry["ranks"]).collect();
    // The last rank's neighbour is rank 0 too.
    assert_eq!(sets, ["0-998", "999"]);
    assert_eq!(entries[0]["fixed_peers"], "0");
    assert_eq!(from_value::<Snapshot>(document).unwrap(), snapshot);
}

#[test]
fn alike_ranks_are_one_record_whether_saved_or_sent() {
    let saved: Snapshot = from_value(to_value(ring(1000)).unwrap()).unwrap();
    assert_eq!(saved.one_of_each().count(), 2);

    let (plans, unpacker) = (sample::ring(12), Unpacker::default());
    let hosts = [0, 1, 2].map(|host| sample::snapshot(&plans, |it| it == host));
    let sent = hosts.map(|it| unpacker.unpack(&it.pack().unwrap()).unwrap());
    assert!(std::ptr::eq::<Record>(
        &*sent[1].ranks[1],
        &*sent[2].ranks[1]
    ));
}

#[test]
fn a_self_communicator_is_dropped_unless_its_rank_has_used_it() {
    let mut snapshot = ring(2);
    let first = snapshot.communicators.len();
    for (id, state) in (first as u32..).map(CommId).zip(&mut snapshot.ranks) {
        snapshot.communicators.push(Communicator {
            members: state.rank.into(),
            name: Some("MPI_COMM_SELF".into()),
            ..Communicator::default()
        });
        let count = state.rank.0.into();
        state.mpi.as_mut().unwrap().collectives_entered = Some(vec![(id, count)]);
    }
    snapshot.drop_unused_self_communicators();
    let counts = |rank: usize| {
        snapshot.ranks[rank]
            .mpi
            .as_ref()?
            .collectives_entered
            .clone()
    };
    assert_eq!(counts(0), Some(vec![]));
    assert_eq!(counts(1), Some(vec![(CommId(first as u32), 1)]));
    assert_eq!(
        snapshot.communicators.last().unwrap().members,
        Rank(1).into()
    );
    assert_eq!(snapshot.communicators.len(), first + 1);
}

/// Written out, so that a change to the format shows.
fn saved() -> Value {
    let receive = |peer| {
        let envelope = json!({"comm": null, "peer": peer, "tag": 5, "bytes": 8});
        json!({"operation": {"receive": envelope}, "certainty": "exact"})
    };
    let thread = |tid, role, activity| json!({"tid": tid, "role": role, "stack": null, "activity": activity, "motion": "settled"});
    json!({
        "job": {
            "size": 4, "program": null, "launcher": null, "library": null,
            "observation": {"samples": 1, "watched_ms": 0, "held_us": 0},
        },
        "ranks": [{
            "ranks": "1-3", "fixed_peers": "1", "condition": "alive", "progressed": false,
            "threads": [
                thread(10, "main", json!({"system": {"join": {"thread": 11}}})),
                thread(11, "worker", json!("computing")),
            ],
            "mpi": {
                "phase": "running", "thread_level": null, "requests": [receive(2), receive(1)],
                "requests_complete": true, "unexpected": null,
            },
        }],
        "hosts": [
            {"name": "a", "ranks": "1,3", "processes": [
                {"pid": 10, "count": 2, "step": 5, "tid_offsets": [0, 1]},
            ]},
            {"name": "b", "ranks": "2", "processes": [{"pid": 70, "tid_offsets": [0, 9]}]},
        ],
        "communicators": [], "stacks": [], "frames": [], "gaps": [],
    })
}

#[test]
fn an_entry_stands_for_each_of_its_ranks() {
    let snapshot: Snapshot = from_value(saved()).unwrap();
    let describe = |state: &RankState| {
        let requests = state.mpi.iter().flat_map(|mpi| &mpi.requests);
        let peers = requests.map(|it| it.envelope_of(state.rank).unwrap().peer);
        let wait = state.threads[0].activity.system_wait().unwrap();
        let (peers, joined) = (
            Vec::from_iter(peers),
            state.tid(wait.awaited_thread().unwrap()),
        );
        format!("{} {} {joined} {peers:?}", state.host, state.pid)
    };
    assert_eq!(
        Vec::from_iter(snapshot.ranks.iter().map(describe)),
        [
            "a 10 11 [Rank(Rank(2)), Rank(Rank(1))]",
            "b 70 79 [Rank(Rank(3)), Rank(Rank(1))]",
            "a 15 16 [Rank(Rank(0)), Rank(Rank(1))]",
        ]
    );
}

#[test]
fn a_damaged_or_huge_document_is_refused() {
    let check = |place: &str, value: Value, expected: &str| {
        let mut document = saved();
        *document.pointer_mut(place).unwrap() = value;
        let error = from_value::<Snapshot>(document).unwrap_err().to_string();
        assert!(error.contains(expected), "{place}: {error}");
    };
    check("/job/size", json!(16_777_217), "16777216 ranks");
    check("/ranks/0/ranks", json!("0-4294967295"), "16777216 ranks");
    check("/ranks/0/ranks", json!("1-2"), "the same ranks");
    check("/ranks/0/ranks", json!("0-2"), "the same ranks");
    check("/hosts/1/ranks", json!("3"), "the same ranks");
    check("/hosts/0/processes/0/count", json!(u32::MAX), "one process");
    check("/hosts/1/processes/0/tid_offsets", json!([0]), "rank 2");
}

#[test]
fn spawned_worlds_must_follow_one_another() {
    let opens = |worlds: &str| {
        let mut job = ring(3);
        job.job.spawned = worlds.split(' ').map(|it| it.parse().unwrap()).collect();
        from_value::<Snapshot>(to_value(&job).unwrap()).is_ok()
    };
    assert!(opens("1 2") && opens("0-2"));
    for worlds in ["1-2 2", "1", "2 1", "1  2", "0,2"] {
        assert!(!opens(worlds), "{worlds}");
    }
}
