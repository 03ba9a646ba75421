//! Expands a document, which may be damaged or hostile.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use serde::{Deserialize, Deserializer, de};

use super::weight::MOST_GIB;
use super::{AlikeRanks, Document, Host, shifted};
use crate::rank_state::TidOffsets;
use crate::thread::ThreadPlaces;
use crate::walk::{Reference, Walk};
use crate::{HostName, MOST_RANKS, PeerRule, Rank, RankSet, RankState, Record, Snapshot, Tid};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the snapshot is of more than {MOST_RANKS} ranks, which is the limit")]
    TooManyRanks,
    #[error("the snapshot's ranks would take more than {MOST_GIB} GiB, which is the limit")]
    TooLarge,
    #[error("the snapshot's `ranks` and `hosts` do not list the same ranks, once each")]
    Unpaired,
    #[error("the snapshot's `last_records` give more ages than it has ranks")]
    Ages,
    #[error("its spawned worlds do not follow one another to the end of the job")]
    StrayWorld,
    #[error("the snapshot's host {0:?} does not have one process for each of its ranks")]
    Processes(String),
    #[error("the snapshot's `ranks` and `hosts` differ on how many threads rank {0} has")]
    Threads(Rank),
}

/// A snapshot as it was saved. A few bytes of it can stand for any number of ranks.
pub struct Unexpanded {
    document: Document<'static>,
    weight: u64,
}

impl<'de> Deserialize<'de> for Unexpanded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut document = <Document>::deserialize(deserializer)?;
        document.check_lists().map_err(de::Error::custom)?;
        let weight = document.weight();
        Ok(Self { document, weight })
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let saved = Unexpanded::deserialize(deserializer)?;
        if saved.weight > MOST_GIB << 30 {
            return Err(de::Error::custom(Refusal::TooLarge));
        }
        saved.expand().map_err(de::Error::custom)
    }
}

impl Unexpanded {
    pub fn size(&self) -> u32 {
        self.document.job.size
    }

    /// A generous estimate of the bytes that it takes to expand, analyse and show it.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// Check its weight first.
    pub fn expand(self) -> Result<Snapshot, Refusal> {
        let it = self.document;
        Ok(Snapshot {
            ranks: expand(it.ranks, &it.hosts, it.job.size)?,
            job: it.job.into_owned(),
            communicators: it.communicators.into_owned(),
            stacks: it.stacks.into_owned(),
            frames: it.frames.into_owned(),
            gaps: it.gaps.into_owned(),
            launch: it.launch.map(Cow::into_owned),
            unreachable_hosts: it.unreachable_hosts.into_owned(),
            backlogs: it.backlogs.into_owned(),
            context: it.context.into_owned(),
            variables: it.variables.into_owned(),
        })
    }
}

impl Document<'_> {
    /// Takes time in proportion to the text, not to what it stands for.
    fn check_lists(&self) -> Result<(), Refusal> {
        let sets = (self.ranks.iter().map(|entry| &entry.ranks))
            .chain(self.hosts.iter().map(|host| &host.ranks))
            .chain(self.communicators.iter().map(|comm| &comm.members))
            .chain(&self.job.spawned)
            .chain(self.gaps.iter().map(|gap| &gap.ranks))
            .chain(self.context.programs.iter().map(|it| &it.ranks))
            .chain(self.context.suite.iter().map(|it| &it.ranks))
            .chain(self.context.last_records.iter().flat_map(|it| it.sets()))
            .chain(self.variables.iter().map(|it| &it.ranks));
        let highest = sets.filter_map(|set| set.last()).max();
        if self.job.size > MOST_RANKS || highest >= Some(Rank(MOST_RANKS)) {
            return Err(Refusal::TooManyRanks);
        }
        let mut end = self.job.world(0).len();
        let follows_on = |world: &RankSet| {
            let first = std::mem::replace(&mut end, world.last().map_or(0, |it| it.0 as usize + 1));
            !world.is_empty() && first + world.len() == end && world.ranges().count() == 1
        };
        if !self.job.spawned.iter().all(follows_on) || end != self.job.size as usize {
            return Err(Refusal::StrayWorld);
        }
        let listed: usize = self.ranks.iter().map(|entry| entry.ranks.len()).sum();
        let seated: usize = self.hosts.iter().map(|host| host.ranks.len()).sum();
        let ages = self.context.last_records.iter().flat_map(|it| &it.ages);
        if ages.map(|it| it.ranks.len()).sum::<usize>() > listed {
            return Err(Refusal::Ages);
        }
        if listed != seated {
            return Err(Refusal::Unpaired);
        }
        for host in &self.hosts {
            let counts = host.processes.iter().map(|run| run.count as usize);
            if counts.sum::<usize>() != host.ranks.len() {
                return Err(Refusal::Processes(host.name.to_string()));
            }
        }
        Ok(())
    }
}

/// What the ranks of an entry have in common.
struct Shared {
    /// Ranks other than peers are those of `lowest`.
    record: Arc<Record>,
    lowest: Rank,
    /// Given if each rank needs a record of its own, since the entry names a moving root or target.
    fixed_partners: Option<RankSet>,
}

fn expand(entries: Vec<AlikeRanks>, hosts: &[Host], size: u32) -> Result<Vec<RankState>, Refusal> {
    let (mut members, mut shared) = (Vec::new(), Vec::with_capacity(entries.len()));
    for entry in entries {
        members.extend(entry.ranks.iter().map(|rank| (rank, shared.len() as u32)));
        shared.push(Shared::new(entry, size));
    }
    members.sort_unstable();
    let mut ranks = Vec::with_capacity(members.len());
    let mut known = HashMap::<&[i32], TidOffsets, RandomState>::default();
    let blank = Arc::new(Record::bare(crate::Condition::Gone));
    for host in hosts {
        let (name, mut own) = (HostName::from(&*host.name), host.ranks.iter());
        for run in &host.processes {
            let offsets = known.entry(&run.tid_offsets);
            let offsets = offsets.or_insert_with_key(|&it| Arc::new(it.into()));
            ranks.extend((0..run.count).zip(&mut own).map(|(index, rank)| RankState {
                rank,
                host: name.clone(),
                pid: run.pid(index),
                record: blank.clone(),
                tid_offsets: Some(offsets.clone()),
            }));
        }
    }
    ranks.sort_unstable_by_key(|state| state.rank);
    let mut last = None;
    for (state, (rank, entry)) in ranks.iter_mut().zip(members) {
        if state.rank != rank || last.replace(rank) == Some(rank) {
            return Err(Refusal::Unpaired);
        }
        state.record = shared[entry as usize].record_of(rank, size);
        if state.tid_offsets.as_ref().map(|it| it.len()) != Some(state.threads.len()) {
            return Err(Refusal::Threads(rank));
        }
    }
    Ok(ranks)
}

impl Shared {
    fn new(mut entry: AlikeRanks, size: u32) -> Self {
        let lowest = entry.ranks.first().unwrap_or_default();
        let is_each_apart = entry.is_each_apart(size);
        let places = ThreadPlaces::new(&entry.threads);
        let mut record = Record {
            condition: entry.condition,
            progressed: entry.progressed,
            threads: entry.threads,
            mpi: entry.mpi,
        };
        record.walk(&mut |reference| match reference {
            Reference::Peer(rule) if !entry.fixed_peers.contains(rule.of(lowest)) => {
                *rule = PeerRule::moving(lowest, rule.of(lowest), size);
            }
            Reference::Thread(tid) => *tid = places.of(*tid).map_or(*tid, Tid::at_place),
            _ => {}
        });
        Self {
            record: record.into(),
            lowest,
            fixed_partners: is_each_apart.then_some(entry.fixed_peers),
        }
    }

    fn record_of(&self, rank: Rank, size: u32) -> Arc<Record> {
        let mut record = self.record.clone();
        if let Some(fixed) = &self.fixed_partners {
            record.walk(&mut |reference| match reference {
                Reference::Rank(partner) if partner.0 < size && !fixed.contains(*partner) => {
                    *partner = shifted(*partner, i64::from(rank.0 - self.lowest.0), size);
                }
                _ => {}
            });
        }
        record
    }
}
