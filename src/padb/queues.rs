//! `--mpi-queue`: each rank's pending operations, under their communicators.

use std::io::{self, Write};

use analyzers::{Direction, Endpoint};
use itertools::Itertools;
use snapshot::{RankState, Snapshot};

use super::listing;
use super::settings::Settings;
use crate::escape::escape;
use crate::report::one_rank;

pub fn write(snapshot: &Snapshot, settings: &Settings, out: &mut dyn Write) -> io::Result<()> {
    listing::write(snapshot, settings, out, |state| of_rank(snapshot, state))
}

fn of_rank(snapshot: &Snapshot, state: &RankState) -> Vec<String> {
    let queued = one_rank::queued(state).into_iter().map(|(entry, _)| entry);
    let queued = queued.sorted_by_key(|entry| entry.envelope.comm);
    let mut lines = Vec::new();
    for (id, entries) in &queued.enumerate().chunk_by(|(_, it)| it.envelope.comm) {
        match id.and_then(|id| Some((id, snapshot.communicator(id)?))) {
            Some((id, comm)) => lines.extend([
                format!(
                    "comm{id}: name: '{}'",
                    escape(comm.name.as_deref().unwrap_or(""))
                ),
                format!("comm{id}: size: '{}'", comm.members.len()),
                format!("comm{id}: id: '{}'", comm.context),
            ]),
            None => lines.push("comm?: the communicator could not be read".into()),
        }
        for (number, entry) in entries {
            lines.extend(facts(entry).map(|fact| format!("msg{number}: {fact}")));
        }
    }
    if !one_rank::has_whole_queues(state) {
        lines.push("The queues could not be read in full.".into());
    } else if lines.is_empty() {
        lines.push("The queues are empty.".into());
    }
    lines
}

/// The numbers are those of the MPI Forum's message queue dumping interface.
fn facts(entry: Endpoint) -> impl Iterator<Item = String> {
    let operation = match entry.direction {
        Direction::Send => "0 (pending_send)",
        Direction::Receive | Direction::Probe => "1 (pending_receive)",
        Direction::Unreceived => "2 (unexpected_message)",
    };
    let status = match entry.matched {
        true => "1 (matched)",
        false => "0 (pending)",
    };
    let size = entry.envelope.bytes.map(|it| format!("Size desired {it}"));
    let (peer, tag) = one_rank::peer_and_tag(&entry.envelope);
    let known = [
        format!("Operation {operation} status {status}"),
        format!("Rank global {peer}"),
        format!("Tag desired {tag}"),
    ];
    known.into_iter().chain(size)
}
