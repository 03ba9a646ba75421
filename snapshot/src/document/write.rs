//! Finds the ranks that are alike.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{AlikeRanks, Document, Host, Processes, ThreadPlaces, shifted};
use crate::walk::{Reference, Walk};
use crate::{Condition, MpiState, Rank, RankSet, RankState, Snapshot, Thread, Tid};

/// Each pattern is a copy of a rank, so a job in which all differ would otherwise be held twice.
const REMEMBERED_PATTERNS: usize = 1 << 17;

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            job,
            ranks,
            communicators,
            stacks,
            frames,
            gaps,
            launch,
            unreachable_hosts,
            backlogs,
            context,
            variables,
        } = self;
        // A set cannot hold a rank twice, as two processes that claim one would need.
        let ranks = ranks.chunk_by(|a, b| a.rank == b.rank).map(|same| &same[0]);
        let document = Document {
            job: Cow::Borrowed(job),
            ranks: alike_ranks(ranks.clone(), job.size),
            hosts: hosts(ranks),
            communicators: communicators.into(),
            stacks: stacks.into(),
            frames: frames.into(),
            gaps: gaps.into(),
            launch: launch.as_ref().map(Cow::Borrowed),
            unreachable_hosts: unreachable_hosts.into(),
            backlogs: backlogs.into(),
            context: Cow::Borrowed(context),
            variables: variables.into(),
        };
        document.serialize(serializer)
    }
}

fn alike_ranks<'a>(
    ranks: impl Iterator<Item = &'a RankState> + Clone,
    size: u32,
) -> Vec<AlikeRanks<'a>> {
    let census = Census::new(ranks.clone(), size);
    let mut entries: Vec<AlikeRanks> = Vec::new();
    let mut known: HashMap<Pattern, usize, RandomState> = HashMap::default();
    for state in ranks {
        if known.len() == REMEMBERED_PATTERNS {
            known.clear();
        }
        let mut fixed_peers = Vec::new();
        match known.entry(Pattern::new(state, &census, &mut fixed_peers)) {
            Entry::Occupied(place) => _ = entries[*place.get()].ranks.insert(state.rank),
            Entry::Vacant(place) => {
                place.insert(entries.len());
                entries.push(AlikeRanks {
                    ranks: state.rank.into(),
                    fixed_peers: fixed_peers.into_iter().collect(),
                    condition: state.condition,
                    progressed: state.progressed,
                    threads: Cow::Borrowed(&state.threads),
                    mpi: state.mpi.as_ref().map(Cow::Borrowed),
                });
            }
        }
    }
    for entry in entries.iter_mut().filter(|entry| entry.ranks.len() == 1) {
        entry.fixed_peers = RankSet::new();
    }
    entries
}

/// How often the job names each rank, and each distance from the rank that names it.
struct Census {
    size: u32,
    by_rank: HashMap<Rank, usize, RandomState>,
    by_distance: HashMap<Rank, usize, RandomState>,
}

impl Census {
    fn new<'a>(ranks: impl Iterator<Item = &'a RankState>, size: u32) -> Self {
        let mut census = Self {
            size,
            by_rank: HashMap::default(),
            by_distance: HashMap::default(),
        };
        for state in ranks {
            // Threads seldom name any rank but a root, and what is not counted stays fixed.
            state.mpi.clone().walk(&mut |reference| {
                if let Reference::Rank(&mut peer) = reference
                    && let Some(distance) = census.distance(state.rank, peer)
                {
                    *census.by_rank.entry(peer).or_default() += 1;
                    *census.by_distance.entry(distance).or_default() += 1;
                }
            });
        }
        census
    }

    fn distance(&self, from: Rank, peer: Rank) -> Option<Rank> {
        (peer.0 < self.size).then(|| shifted(peer, -i64::from(from.0), self.size))
    }

    /// The distance to a peer, if more ranks have that in common than the peer itself.
    fn common_distance(&self, from: Rank, peer: Rank) -> Option<Rank> {
        let distance = self.distance(from, peer)?;
        (self.by_distance.get(&distance) > self.by_rank.get(&peer)).then_some(distance)
    }
}

/// A rank's facts with distances for peers and places for threads. Alike ranks have equal ones.
#[derive(PartialEq, Eq, Hash)]
struct Pattern {
    condition: Condition,
    progressed: bool,
    threads: Vec<Thread>,
    mpi: Option<MpiState>,
    /// For each peer and thread ID in turn, whether it was replaced.
    replaced: Vec<bool>,
}

impl Pattern {
    fn new(state: &RankState, census: &Census, fixed_peers: &mut Vec<Rank>) -> Self {
        let places = ThreadPlaces::new(&state.threads);
        let mut replaced = Vec::new();
        let mut copy = state.clone();
        copy.walk(&mut |reference| match reference {
            Reference::Rank(peer) => {
                let distance = census.common_distance(state.rank, *peer);
                replaced.push(distance.is_some());
                match distance {
                    Some(distance) => *peer = distance,
                    None => fixed_peers.push(*peer),
                }
            }
            Reference::Thread(tid) => {
                let place = places.of(*tid);
                replaced.push(place.is_some());
                *tid = place.map_or(*tid, |place| Tid(place as i32));
            }
            _ => {}
        });
        let RankState {
            rank: _,
            host: _,
            pid: _,
            condition,
            progressed,
            threads,
            mpi,
        } = copy;
        Self {
            condition,
            progressed,
            threads,
            mpi,
            replaced,
        }
    }
}

fn hosts<'a>(ranks: impl Iterator<Item = &'a RankState>) -> Vec<Host> {
    let mut hosts: IndexMap<&str, Host, RandomState> = IndexMap::default();
    for state in ranks {
        let host = hosts.entry(&state.host).or_insert_with(|| Host {
            name: state.host.clone(),
            ranks: RankSet::new(),
            processes: Vec::new(),
        });
        host.ranks.insert(state.rank);
        add_process(&mut host.processes, state);
    }
    hosts.into_values().collect()
}

fn add_process(runs: &mut Vec<Processes>, state: &RankState) {
    let tid_offsets = (state.threads.iter()).map(|thread| thread.tid.0.wrapping_sub(state.pid.0));
    if let Some(run) = runs.last_mut()
        && tid_offsets.clone().eq(run.tid_offsets.iter().copied())
    {
        if run.count == 1 {
            run.step = state.pid.0.wrapping_sub(run.pid.0);
        }
        if run.pid(run.count) == state.pid {
            run.count += 1;
            return;
        }
    }
    runs.push(Processes {
        pid: state.pid,
        count: 1,
        step: 1,
        tid_offsets: tid_offsets.collect(),
    });
}
