//! Specimens of what the real jobs do not show: more ranks, more threads, and rarer waits.

use serde::Deserialize;
use serde_json::{Value, json};
use snapshot::{Gap, Missing, RankSet, Snapshot};

use super::caps::overwrite;
use super::documents::{Specimen, framed, join};

const SKETCHES: [&str; 9] = [
    "0: Waitall from 3 tag 7, to 1 bytes 64; at main:20 exchange:14; holds from 3 tag 8
     1-2: Allreduce; at main:27; tally 0 sent 2 arrived 1
     3: Recv from any; at main:20 exchange:15; posted to 0 tag 8",
    "comm left 0-1
     0: Bcast on left root 1 number 2; entered 2 on left; at main:5; posted from 1 internal
     1: Wait Ibarrier number 1; entered 1; at main:6
     2-3: Finalize; at main:9; entered 0",
    "0: Waitany from 1, from 2 tag any, other; at main:3; multiple; worker; sleeping; at run:8
     1: computing; at ... solve:40; polls Test; posted from 0; helper; at idle:1
     2: Reduce root 0; at main:4 Reduce add:2
     3: Probe from 0 probe; stopped",
    "0: Recv from 1 tag 499; at main:7; entered 0; got from 1 tag 504
     1: Finalize; at main:9; entered 0; sent to 0 tag 487; sent to 0 tag 504
     2-3: Send to +1; at main:8; entered 0; sent to +1; strict",
    "0: Barrier number 2; entered 2; did Bcast number 1 root 0; did Barrier number 2
     1-3: Barrier number 2; entered 2; did Bcast number 1 root 1 bytes 8; did Barrier number 2",
    "0: Win_wait epoch; entered 0; exposure 1 closing; at main:4
     1: Recv from 2; entered 0; lock 0 exclusive held; at main:5
     2: Win_lock epoch; entered 0; lock 0 exclusive requested; at main:6
     3: Win_start epoch; entered 0; access 0-1 requested; completed to 0 tag 1",
    "0-1: Init; at main:2\n2: missing\n3: sleeping; at main:1",
    "0-3: Sendrecv to +1, from -1; at main:12; progressed; moved",
    "0-38: Send to +1 tag rank; at main:30\n39: Barrier; at main:31",
];

/// They include a report that an early version saved.
pub fn specimens() -> Vec<Specimen> {
    overwrite("app.c", "line\n".repeat(8).as_bytes());
    let early: Value = serde_json::from_str(include_str!("../../saved/schema-1.json")).unwrap();
    let early = Snapshot::deserialize(&early["snapshot"]).unwrap();
    let snapshots = SKETCHES
        .into_iter()
        .map(testkit::sketch::sketch)
        .chain([early]);
    snapshots.map(specimen).collect()
}

fn specimen(snapshot: Snapshot) -> Specimen {
    let answers = [0, 1].map(|first| answer(&snapshot, first));
    let frame = |answer: &Value| framed(answer.to_string().as_bytes()).unwrap();
    let joined = join(&answers.each_ref().map(frame)).unwrap();
    assert_eq!(joined.ranks.len(), snapshot.ranks.len());
    assert!(joined.context.sources.len() > snapshot.context.sources.len());
    Specimen { snapshot, answers }
}

/// What the agent answers that sees every other rank, from `first` on.
fn answer(whole: &Snapshot, first: u32) -> Value {
    let mut part = whole.clone();
    part.ranks.retain(|state| state.rank.0 % 2 == first);
    let found: RankSet = part.ranks.iter().map(|state| state.rank).collect();
    let absent = RankSet::world(part.job.size).difference(&found);
    part.gaps.push(Gap::new(absent, Missing::NoProcess));
    let source = std::env::current_dir().unwrap().join("app.c");
    let later = json!({"secs_since_epoch": 1_u64 << 40, "nanos_since_epoch": 0});
    let wanted = json!({
        "owner": {"user": nix::unistd::geteuid().as_raw(), "group": 0, "groups": []},
        "files": {source.to_str().unwrap(): {"lines": [1, 5], "built": later, "started": later}},
    });
    let part = json!({
        "job": {"open_mpi": {"namespace": "1", "launcher": null}}, "found": found,
        "worlds": {"launched": whole.job.size, "spawned": []},
        "snapshot": part, "wanted": wanted, "counts_progress": true, "misses_no_call": false,
    });
    json!([1, {"Answer": {"Part": part}}])
}
