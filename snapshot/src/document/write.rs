//! Finds the ranks that are alike.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{AlikeRanks, Document, Host, Processes};
use crate::census::{Census, Named, named};
use crate::sharing::share;
use crate::thread::ThreadPlaces;
use crate::walk::{Reference, Walk};
use crate::{
    History, PeerRule, PerRecord, Rank, RankSet, RankState, Record, Snapshot, Tid, parallel,
};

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
        let document = Document {
            job: Cow::Borrowed(job),
            ranks: alike_ranks(once_each(ranks), job.size),
            hosts: Hosts(ranks),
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

/// For each of the [`Named`], how a pattern has it: as a distance or not, and as which number.
type Choices = Vec<(bool, Rank)>;

fn alike_ranks<'a>(ranks: impl Iterator<Item = &'a RankState> + Clone, size: u32) -> Entries<'a> {
    // Beside what a record names, the entries that its ranks have gone to.
    let mut records = PerRecord::<(Named, HashMap<Choices, usize, RandomState>)>::default();
    let start = |record| (named(record), HashMap::default());
    let mut census = Census::new(size);
    for state in ranks.clone() {
        census.add(state.rank, &records.get(state, start).0);
    }
    let (mut patterns, mut choices) = (Patterns::default(), Choices::new());
    for state in ranks {
        let (named, known) = records.get(state, start);
        let choose = |&(rule, _): &(PeerRule, _)| census.choose(state.rank, rule.of(state.rank));
        choices.clear();
        choices.extend(named.iter().map(choose));
        let place = known.get(&choices).copied().unwrap_or_else(|| {
            let place = patterns.place_for(state, &census);
            known.insert(choices.clone(), place);
            place
        });
        patterns.entries[place].ranks.push(state.rank);
    }
    Entries(patterns.entries)
}

/// Each is given its facts only as it is written, since those may be large.
struct Entries<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    lowest: &'a RankState,
    /// They are scattered, so a set is made of them once all are known.
    ranks: Vec<Rank>,
    fixed_peers: RankSet,
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|entry| {
            let own = entry.lowest.own_record();
            AlikeRanks {
                ranks: entry.ranks.iter().copied().collect(),
                fixed_peers: match entry.ranks.len() {
                    1 => RankSet::new(),
                    _ => entry.fixed_peers.clone(),
                },
                condition: own.condition,
                progressed: own.progressed,
                threads: own.threads,
                mpi: own.mpi,
            }
        }))
    }
}

#[derive(Default)]
struct Patterns<'a> {
    entries: Vec<Entry<'a>>,
    known: HashMap<Pattern, usize, RandomState>,
    /// Patterns often differ only in their threads.
    histories: HashSet<Arc<History<PeerRule>>, RandomState>,
}

impl<'a> Patterns<'a> {
    /// Adds an entry without ranks, if none fits.
    fn place_for(&mut self, state: &'a RankState, census: &Census) -> usize {
        if self.known.len() == REMEMBERED_PATTERNS {
            self.known.clear();
            self.histories.clear();
        }
        let mut fixed_peers = RankSet::new();
        let mut pattern = Pattern::new(state.rank, state.own_record(), census, &mut fixed_peers);
        if let Some(history) = pattern
            .record
            .mpi
            .as_mut()
            .and_then(|it| it.history.as_mut())
        {
            share(&mut self.histories, history);
        }
        *self.known.entry(pattern).or_insert_with(|| {
            self.entries.push(Entry {
                lowest: state,
                ranks: Vec::new(),
                fixed_peers,
            });
            self.entries.len() - 1
        })
    }
}

/// A rank's facts with distances for peers and places for threads. Alike ranks have equal ones.
#[derive(PartialEq, Eq, Hash)]
struct Pattern {
    record: Record,
    /// For each peer and thread ID in turn, whether it was replaced.
    replaced: Vec<bool>,
}

impl Pattern {
    /// `record` is the rank's own.
    fn new(rank: Rank, mut record: Record, census: &Census, fixed_peers: &mut RankSet) -> Self {
        let places = ThreadPlaces::new(&record.threads);
        let mut replaced = Vec::new();
        let mut choose = |peer, replaced: &mut Vec<bool>| {
            let (is_distance, number) = census.choose(rank, peer);
            replaced.push(is_distance);
            fixed_peers.extend((!is_distance).then_some(peer));
            number
        };
        record.walk(&mut |reference| match reference {
            Reference::Peer(rule) => *rule = choose(rule.of(rank), &mut replaced).into(),
            Reference::Rank(partner) => *partner = choose(*partner, &mut replaced),
            Reference::Thread(tid) => {
                let place = places.of(*tid);
                replaced.push(place.is_some());
                *tid = place.map_or(*tid, |place| Tid(place as i32));
            }
            _ => {}
        });
        Self { record, replaced }
    }
}

/// A set cannot hold a rank twice, as two processes that claim one would need.
fn once_each(ranks: &[RankState]) -> impl Iterator<Item = &RankState> + Clone {
    ranks.chunk_by(|a, b| a.rank == b.rank).map(|same| &same[0])
}

/// The hosts of some ranks. Each is given its processes just before it is written.
struct Hosts<'a>(&'a [RankState]);

impl Serialize for Hosts<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut hosts = IndexMap::<&str, Vec<&[RankState]>, RandomState>::default();
        let mut rest = self.0;
        while let Some(first) = rest.first() {
            let is_here =
                |pair: &[RankState]| pair[1].host == first.host || pair[1].rank == pair[0].rank;
            let (here, later) =
                rest.split_at(1 + rest.windows(2).take_while(|it| is_here(it)).count());
            hosts.entry(&first.host).or_default().push(here);
            rest = later;
        }
        let describe = |(name, stretches): (&str, Vec<&[RankState]>)| {
            let states = stretches.iter().flat_map(|it| once_each(it));
            let mut processes = Vec::new();
            (states.clone()).for_each(|it| add_process(&mut processes, it));
            Host {
                name: name.into(),
                ranks: states.map(|it| it.rank).collect(),
                processes,
            }
        };
        let threads = parallel::threads_for(self.0.len());
        parallel::map(threads, hosts, describe, |all| serializer.collect_seq(all))
    }
}

fn add_process(runs: &mut Vec<Processes>, state: &RankState) {
    let tid_offsets =
        (state.threads.iter()).map(|it| state.tid(it.tid).0.wrapping_sub(state.pid.0));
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
