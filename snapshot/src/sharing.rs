//! Reads and changes a job's records once each, however many ranks share them.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::{History, PeerRule, RankState, Record, Snapshot};

fn address(record: &Record) -> usize {
    std::ptr::from_ref(record).addr()
}

impl Snapshot {
    /// The lowest rank of each record, for what follows from a record alone.
    pub fn one_of_each(&self) -> impl Iterator<Item = &RankState> {
        let mut seen = HashSet::<_, RandomState>::default();
        self.ranks.iter().filter(move |it| seen.insert(address(it)))
    }
}

/// Remembers what follows from a record alone.
pub struct PerRecord<'a, T> {
    /// Holding the records keeps their addresses apart.
    known: HashMap<usize, (&'a Record, T), RandomState>,
}

impl<T> Default for PerRecord<'_, T> {
    fn default() -> Self {
        let known = HashMap::default();
        Self { known }
    }
}

impl<'a, T> PerRecord<'a, T> {
    #[inline]
    pub fn get(&mut self, record: &'a Record, work: impl FnOnce(&'a Record) -> T) -> &mut T {
        let entry = self.known.entry(address(record));
        &mut entry.or_insert_with(|| (record, work(record))).1
    }
}

/// Changes ranks' records so that those that shared one, and get the same change, share the result.
pub struct Variants<C> {
    /// The original is held, so that no other record gets its address.
    known: HashMap<(usize, C), [Arc<Record>; 2], RandomState>,
    results: Records,
}

impl<C> Default for Variants<C> {
    fn default() -> Self {
        let (known, results) = Default::default();
        Self { known, results }
    }
}

impl<C: Hash + Eq> Variants<C> {
    /// What `apply` does must depend on nothing of the rank but its record and `change`.
    pub fn change(
        &mut self,
        state: &mut RankState,
        change: C,
        apply: impl FnOnce(&mut Record, &C),
    ) {
        if Arc::strong_count(&state.record) == 1 {
            return apply(state, &change);
        }
        let entry = self.known.entry((address(state), change));
        let [_, changed] = entry.or_insert_with_key(|(_, change)| {
            let mut changed = Record::clone(state);
            apply(&mut changed, change);
            let changed = match changed == *state.record {
                true => state.record.clone(),
                false => self.results.share(changed.into()),
            };
            [state.record.clone(), changed]
        });
        if !Arc::ptr_eq(changed, &state.record) {
            state.record = changed.clone();
        }
    }
}

/// Makes the same change to every record.
pub fn edit_records(ranks: &mut [RankState], mut edit: impl FnMut(&mut Record)) {
    let mut variants = Variants::default();
    for state in ranks {
        variants.change(state, (), |record, ()| edit(record));
    }
}

/// Stores equal records once, and equal histories of records that differ otherwise.
#[derive(Debug, Default)]
pub(crate) struct Records {
    records: HashSet<Arc<Record>, RandomState>,
    histories: HashSet<Arc<History<PeerRule>>, RandomState>,
}

impl Records {
    pub fn share(&mut self, mut record: Arc<Record>) -> Arc<Record> {
        if let Some(known) = self.records.get(&record) {
            return known.clone();
        }
        let Record { threads, mpi, .. } = Arc::make_mut(&mut record);
        threads.shrink_to_fit();
        if let Some(mpi) = mpi {
            mpi.requests.shrink_to_fit();
            mpi.unexpected.iter_mut().for_each(Vec::shrink_to_fit);
            if let Some(history) = &mut mpi.history {
                share(&mut self.histories, history);
            }
        }
        self.records.insert(record.clone());
        record
    }
}

/// Replaces a value with its equal among those `known`, or else adds it to them.
pub(crate) fn share<T: Hash + Eq>(known: &mut HashSet<Arc<T>, RandomState>, value: &mut Arc<T>) {
    match known.get(value) {
        Some(equal) => *value = equal.clone(),
        None => _ = known.insert(value.clone()),
    }
}
