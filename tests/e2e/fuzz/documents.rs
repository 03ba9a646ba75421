//! Rounds on saved reports and on agents' messages.

use std::rc::Rc;

use collectors::discovery::FoundJob;
use collectors::remote::frame::{self, Deframer};
use collectors::remote::protocol::{Numbered, PackedSnapshot, Reply, Step};
use collectors::sampling::{InspectError, Plan, inspect};
use collectors::session::{Node, Parts};
use fastrand::Rng;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use snapshot::{Gap, MOST_RANKS, Missing, RankSet, Snapshot};

use super::caps::{Fate, INPUT, Readers, overwrite};
use super::memory::as_if_watched;
use super::schema::Schema;
use super::{bytes, json, outputs};

/// What the mutations start from.
pub struct Specimen {
    pub snapshot: Snapshot,
    /// From the agents of two hosts, each of which has every other rank.
    pub answers: [Value; 2],
}

impl Specimen {
    pub fn of(job: &FoundJob) -> Self {
        let mut plan = Plan::default();
        plan.locals = true;
        let snapshot = as_if_watched(inspect(job, plan).unwrap());
        let answers = [0, 1].map(|first| {
            let mut half = job.clone();
            half.ranks.retain(|found| found.rank.0 % 2 == first);
            let mut message = answer(&half);
            let part = &mut message[1]["Answer"]["Part"]["snapshot"];
            let packed = PackedSnapshot::deserialize(&*part).unwrap();
            *part = json!(as_if_watched(packed.unpack(&Default::default()).unwrap()));
            message
        });
        Self { snapshot, answers }
    }
}

pub fn readers(specimens: Vec<Specimen>) -> Readers {
    let shared = Rc::new((specimens, Schema::load()));
    let reader = |round: fn(&[Specimen], &Schema, &mut Rng) -> Fate| {
        let shared = shared.clone();
        Box::new(move |rng: &mut Rng| round(&shared.0, &shared.1, rng))
    };
    vec![
        ("reports", reader(saved_report)),
        ("agents", reader(agent_messages)),
    ]
}

fn mutated(mut document: Value, schema: &Schema, rng: &mut Rng) -> Vec<u8> {
    let is_bytewise = rng.u8(..6) == 0;
    if !is_bytewise {
        json::mutate(&mut document, schema, rng);
    }
    let mut text = serde_json::to_vec(&document).unwrap();
    if is_bytewise {
        bytes::mutate(&mut text, rng);
    }
    text
}

/// One of the forms that the commands save, without the fields that nothing reads.
fn report(snapshot: &Snapshot, rng: &mut Rng) -> Value {
    let mut report = json!({"schema": 1, "mpiwhy_version": "0.1.0", "snapshot": snapshot});
    let form = rng.u8(..6);
    if form > 0 {
        report["verdict"] = json!({"kind": "deadlock", "culprits": "0-1"});
    }
    if form == 1 {
        (report["trigger"], report["after_ms"]) = (json!("stall"), json!(1500));
        report["others"] = json!([report]);
        report["run"] = json!({
            "command": ["mpiexec", "./app"], "ending": "killed", "command_status": 143,
            "status": 124, "elapsed_ms": 2000, "try": 2, "tries": 3, "strict": true,
            "unwatched": null, "summary": "",
        });
    }
    report
}

/// Adds ranks that were not read. That takes several changes that agree, which chance won't make.
fn widen(snapshot: &mut Snapshot, size: u32) {
    let old = std::mem::replace(&mut snapshot.job.size, size);
    let added = RankSet::world(size).difference(&RankSet::world(old));
    (snapshot.communicators.iter_mut()).for_each(|comm| comm.members.insert_all(&added));
    snapshot.gaps.push(Gap::new(added, Missing::NoProcess));
}

fn saved_report(specimens: &[Specimen], schema: &Schema, rng: &mut Rng) -> Fate {
    let mut snapshot = rng.choice(specimens).unwrap().snapshot.clone();
    if rng.u8(..32) == 0 {
        widen(&mut snapshot, 1 << rng.u32(8..=MOST_RANKS.ilog2()));
    }
    let original = report(&snapshot, rng);
    overwrite("original", original.to_string().as_bytes());
    overwrite(INPUT, &mutated(original, schema, rng));
    if outputs::show(INPUT, rng).is_err() {
        return Fate::Refused;
    }
    let mut files = ["original", INPUT];
    rng.shuffle(&mut files);
    let options = rng.choice(["", "--full", "--format json"]).unwrap();
    // They may no longer be of one job.
    let _ = outputs::mpiwhy(&format!("diff {} {options}", files.join(" ")));
    Fate::Rendered
}

fn agent_messages(specimens: &[Specimen], schema: &Schema, rng: &mut Rng) -> Fate {
    let mut messages = rng.choice(specimens).unwrap().answers.to_vec();
    let failure = json!([1, {"Answer": {"Failed": {"ranks": "2-3", "reason": "refused"}}}]);
    match rng.u8(..8) {
        0 => messages.push(failure),
        1 => messages.push(rng.choice(specimens).unwrap().answers[0].clone()),
        2 => messages.truncate(1),
        _ => {}
    }
    rng.shuffle(&mut messages);
    let mut texts = Vec::new();
    for (index, message) in messages.into_iter().enumerate() {
        texts.push(match index == 0 || rng.u8(..4) == 0 {
            true => mutated(message, schema, rng),
            false => message.to_string().into_bytes(),
        });
    }
    overwrite(INPUT, &texts.join(&b'\n'));
    let mut streams = texts.iter().map(|text| framed(text).unwrap()).collect_vec();
    if rng.u8(..10) == 0 {
        bytes::mutate(&mut streams[0], rng);
    }
    match join(&streams) {
        // Hosts whose answers were turned down all look alike.
        Ok(snapshot) if rng.u8(..4) == 0 || snapshot.unreachable_hosts.is_empty() => {
            outputs::diagnose(snapshot, rng);
            Fate::Rendered
        }
        _ => Fate::Refused,
    }
}

/// The message of an agent that is asked for a sample of these ranks.
fn answer(job: &FoundJob) -> Value {
    let mut node = Node::default();
    node.follow(Some(job));
    let answer = node.answer(Step::Sample(Plan::default()), &Default::default());
    json!(Numbered(1, Reply::Answer(answer)))
}

/// What an agent would write, if these bytes were its message.
/// Packs the snapshot in a message too, if that can still be found.
pub fn framed(json: &[u8]) -> std::io::Result<Vec<u8>> {
    let (mut message, mut output) = (
        serde_json::from_slice(json).unwrap_or(Value::Null),
        Vec::new(),
    );
    match message.pointer_mut("/1/Answer/Part/snapshot") {
        Some(part) => {
            let packed = Snapshot::deserialize(&*part).and_then(Snapshot::pack);
            *part = frame::compress(packed.unwrap_or_else(|_| part.to_string()).as_bytes())?.into();
            frame::write_json(message.to_string().as_bytes(), &mut output)?;
        }
        None => frame::write_json(json, &mut output)?,
    }
    Ok(output)
}

/// The job's snapshot, from the output of each host's agent.
pub fn join(outputs: &[Vec<u8>]) -> Result<Snapshot, InspectError> {
    let mut parts = Parts::default();
    for (index, output) in outputs.iter().enumerate() {
        let host = format!("host{index}");
        let bodies = Deframer::default().feed(output).unwrap_or_default();
        match bodies.last().and_then(|body| frame::decode(body)) {
            Some(Numbered(_, Reply::Answer(answer))) => parts.add(host, answer),
            _ => parts.add_failure(host, "its answer made no sense".to_owned()),
        }
    }
    Ok(parts.merge(None)?.snapshot)
}
