//! Both ends of an exchange with agents, without connections, for the fuzzer.

use snapshot::Snapshot;

use super::frame::{self, Deframer};
use super::node::Node;
use super::parts::Harvest;
use super::protocol::{Numbered, Reply, Step};
use crate::discovery::FoundJob;
use crate::sampling::{InspectError, Plan};

/// The message of an agent that is asked for a sample of these ranks.
pub fn answer(job: &FoundJob) -> serde_json::Result<serde_json::Value> {
    let mut node = Node::new(None);
    node.follow(job);
    let answer = node.take(Step::Sample(Plan::default()));
    serde_json::to_value(Numbered(1, Reply::Answer(answer)))
}

/// What an agent would write, if these bytes were its message.
pub fn framed(json: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut output = Vec::new();
    frame::write_json(json, &mut output)?;
    Ok(output)
}

/// The job's snapshot, from the output of each host's agent.
pub fn join(outputs: &[Vec<u8>]) -> Result<Snapshot, InspectError> {
    let mut harvest = Harvest::default();
    for (index, output) in outputs.iter().enumerate() {
        let host = format!("host{index}");
        let bodies = Deframer::default().feed(output).unwrap_or_default();
        match bodies.last().and_then(|body| frame::decode(body)) {
            Some(Numbered(_, Reply::Answer(answer))) => harvest.add(host, answer),
            _ => harvest.add_failure(host, "its answer made no sense".to_owned()),
        }
    }
    Ok(harvest.into_whole(None)?.snapshot)
}
