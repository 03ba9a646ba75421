//! Packs a snapshot.

use indexmap::IndexSet;
use serde::Serialize;

use super::{Head, Portable, Seat};
use crate::census::{Census, named};
use crate::thread::ThreadPlaces;
use crate::walk::{Reference, Walk};
use crate::{FrameId, PeerRule, Rank, RankState, Record, Snapshot, StackId, Tid, edit_records};

impl Snapshot {
    /// For an [`Unpacker`](super::Unpacker). Of two processes that claim one rank, the first is kept.
    pub fn pack(mut self) -> serde_json::Result<String> {
        let frames = std::mem::take(&mut self.frames);
        let frames = Result::<Vec<_>, _>::from_iter(frames.iter().map(serde_json::to_string))?;
        self.sort_stacks(&frames);
        let mut ranks = std::mem::take(&mut self.ranks);
        ranks.dedup_by_key(|state| state.rank);
        let (size, mut census) = (self.job.size, Census::new(self.job.size));
        (ranks.iter()).for_each(|it| census.add(it.rank, &named(it)));
        let (mut histories, mut records) = (IndexSet::new(), IndexSet::new());
        let (mut hosts, mut tid_offsets, mut seats) =
            (IndexSet::new(), IndexSet::new(), Vec::new());
        for state in &ranks {
            let (mut record, offsets) = with_places(state);
            let history = record.mpi.as_mut().and_then(|it| it.history.take());
            let history = history
                .map(|it| line(it, state.rank, size, &census))
                .transpose()?;
            let history = history.map(|it| histories.insert_full(it).0);
            let record = (line(record, state.rank, size, &census)?, history);
            seats.push(Seat(
                state.rank,
                state.pid,
                hosts.insert_full(&*state.host).0,
                tid_offsets.insert_full(offsets).0,
                records.insert_full(record).0,
            ));
        }
        let head = Head {
            rest: self,
            frames: frames.len(),
            histories: histories.len(),
            records: records.iter().map(|&(_, history)| history).collect(),
            hosts: hosts.into_iter().map(String::from).collect(),
            tid_offsets: tid_offsets.into_iter().collect(),
            ranks: seats,
        };
        let mut lines = vec![serde_json::to_string(&head)?];
        lines.extend(frames);
        lines.extend(histories);
        lines.extend(records.into_iter().map(|(line, _)| line));
        Ok(lines.join("\n") + "\n")
    }

    /// Hosts that have the same stacks then number them alike, whichever they came upon first.
    fn sort_stacks(&mut self, frames: &[String]) {
        let mut stacks = Vec::from_iter(std::mem::take(&mut self.stacks).into_iter().zip(0..));
        let line = |id: &FrameId| frames.get(id.0 as usize);
        stacks.sort_by(|(a, _), (b, _)| a.frames.iter().map(line).cmp(b.frames.iter().map(line)));
        let mut places = vec![StackId(0); stacks.len()];
        for (place, (stack, before)) in (0..).map(StackId).zip(stacks) {
            places[before] = place;
            self.stacks.push(stack);
        }
        let mut renumber = |reference: Reference| {
            if let Reference::Stack(id) = reference {
                *id = places.get(id.0 as usize).copied().unwrap_or(*id);
            }
        };
        edit_records(&mut self.ranks, |record| record.walk(&mut renumber));
        (self.communicators.iter_mut()).for_each(|it| it.created_at.walk(&mut renumber));
        (self.variables.iter_mut()).for_each(|it| it.stack.walk(&mut renumber));
        (self.launch.iter_mut()).for_each(|it| it.processes.walk(&mut renumber));
    }
}

/// The rank's own record with places for its threads, and each thread's ID less the process's.
fn with_places(state: &RankState) -> (Record, Box<[i32]>) {
    let mut record = state.own_record();
    let offsets = record
        .threads
        .iter()
        .map(|it| it.tid.0.wrapping_sub(state.pid.0));
    let (offsets, places) = (offsets.collect(), ThreadPlaces::new(&record.threads));
    record.walk(&mut |reference| {
        if let Reference::Thread(tid) = reference {
            *tid = places.of(*tid).map_or(*tid, Tid::at_place);
        }
    });
    (record, offsets)
}

fn line(
    mut facts: impl Walk + Serialize,
    rank: Rank,
    size: u32,
    census: &Census,
) -> serde_json::Result<String> {
    let (mut fixed, mut place) = (Vec::new(), 0);
    facts.walk(&mut |reference| {
        if let Reference::Peer(rule) = reference {
            let peer = rule.of(rank);
            match census.is_hub(rank, peer) {
                true => fixed.push(place),
                false => *rule = PeerRule::moving(rank, peer, size).of(Rank(0)).into(),
            }
            place += 1;
        }
    });
    serde_json::to_string(&Portable { size, fixed, facts })
}
