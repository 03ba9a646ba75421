//! Unpacks the snapshots of a job's hosts, which may be damaged or hostile.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, RwLock};

use foldhash::fast::RandomState;
use serde::de::DeserializeOwned;

use super::{Head, Portable, Seat};
use crate::walk::{Reference, Walk};
use crate::{Frame, History, HostName, MOST_RANKS, PeerRule, Rank, RankState, Record, Snapshot};

/// Of each table's lines. Past this it starts afresh, lest a job in which all differ be held twice.
const REMEMBERED_BYTES: usize = 32 << 20;

/// Remembers the lines that it has parsed. Several threads may use it at once.
#[derive(Default)]
pub struct Unpacker {
    frames: Parsed<(), Frame>,
    histories: Parsed<(), Arc<History<PeerRule>>>,
    /// Also by the address of their history, which each holds.
    records: Parsed<Option<usize>, Arc<Record>>,
}

struct Parsed<K, T>(RwLock<Table<K, T>>);

struct Table<K, T> {
    by_line: HashMap<Box<str>, HashMap<K, T, RandomState>, RandomState>,
    bytes: usize,
}

impl<K, T> Default for Parsed<K, T> {
    fn default() -> Self {
        let (by_line, bytes) = Default::default();
        Self(Table { by_line, bytes }.into())
    }
}

impl<K: Hash + Eq, T: Clone> Parsed<K, T> {
    fn get(&self, line: &str, key: K, parse: impl FnOnce() -> Option<T>) -> Option<T> {
        if let Some(known) = (self.0.read().ok()?.by_line.get(line)).and_then(|it| it.get(&key)) {
            return Some(known.clone());
        }
        let (parsed, mut table) = (parse()?, self.0.write().ok()?);
        if table.bytes > REMEMBERED_BYTES {
            table.by_line.clear();
            table.bytes = 0;
        }
        table.bytes += line.len();
        let known = table.by_line.entry(line.into()).or_default();
        Some(known.entry(key).or_insert(parsed).clone())
    }
}

impl Unpacker {
    /// Reads what [`Snapshot::pack`] wrote. `None` if it makes no sense.
    pub fn unpack(&self, text: &str) -> Option<Snapshot> {
        let mut start = 0;
        let mut lines = memchr::memchr_iter(b'\n', text.as_bytes())
            .map(|end| &text[std::mem::replace(&mut start, end + 1)..end]);
        let head: Head = serde_json::from_str(lines.next()?).ok()?;
        let frames = Option::from_iter((0..head.frames).map(|_| {
            let line = lines.next()?;
            self.frames
                .get(line, (), || serde_json::from_str(line).ok())
        }))?;
        let histories: Vec<_> = Option::from_iter((0..head.histories).map(|_| {
            let line = lines.next()?;
            self.histories.get(line, (), || parse(line))
        }))?;
        let records: Vec<_> = Option::from_iter(head.records.iter().map(|&history| {
            let history = history.map_or(Some(None), |it| histories.get(it).map(Some))?;
            self.record(lines.next()?, history)
        }))?;
        let hosts = Vec::from_iter(head.hosts.into_iter().map(HostName::from));
        let tid_offsets = Vec::from_iter(head.tid_offsets.into_iter().map(Arc::new));
        let mut ranks = Vec::<RankState>::with_capacity(head.ranks.len());
        for Seat(rank, pid, host, offsets, record) in head.ranks {
            let (offsets, record) = (tid_offsets.get(offsets)?, records.get(record)?);
            let is_in_order = ranks.last().map(|it| it.rank) < Some(rank) && rank.0 < MOST_RANKS;
            (is_in_order && offsets.len() == record.threads.len()).then_some(())?;
            ranks.push(RankState {
                rank,
                host: hosts.get(host)?.clone(),
                pid,
                record: record.clone(),
                tid_offsets: Some(offsets.clone()),
            });
        }
        Some(Snapshot {
            ranks,
            frames,
            ..head.rest
        })
    }

    fn record(&self, line: &str, history: Option<&Arc<History<PeerRule>>>) -> Option<Arc<Record>> {
        let address = history.map(|it| Arc::as_ptr(it).addr());
        self.records.get(line, address, || {
            let mut record: Record = parse(line)?;
            if let Some(history) = history {
                record.mpi.as_mut()?.history = Some(history.clone());
            }
            Some(record.into())
        })
    }
}

fn parse<T: Walk + DeserializeOwned>(line: &str) -> Option<T> {
    let Portable::<T> {
        size,
        fixed,
        mut facts,
    } = serde_json::from_str(line).ok()?;
    let mut place = 0;
    facts.walk(&mut |reference| {
        if let Reference::Peer(rule) = reference {
            if fixed.binary_search(&place).is_err() {
                *rule = PeerRule::moving(Rank(0), rule.of(Rank(0)), size);
            }
            place += 1;
        }
    });
    Some(facts)
}
