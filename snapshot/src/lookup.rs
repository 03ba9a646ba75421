//! Finds an item in one of a rank's lists, without a table of every rank's.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::OnceLock;

use foldhash::fast::RandomState;

use crate::{Rank, RankState, Record};

/// Goes through a short list, and keeps a table of the long ones.
pub struct Lookup<T, K> {
    list: fn(&Record) -> &[T],
    key: fn(Rank, &T) -> K,
    long: OnceLock<HashMap<(Rank, K), u32, RandomState>>,
}

impl<T, K: Hash + Eq> Lookup<T, K> {
    const SHORT: usize = 96;

    pub fn new(list: fn(&Record) -> &[T], key: fn(Rank, &T) -> K) -> Self {
        let long = OnceLock::new();
        Self { list, key, long }
    }

    /// The last item with this key. `state` is one of `ranks`, which are the same each time.
    #[inline]
    pub fn last<'a>(&self, ranks: &[RankState], state: &'a RankState, key: K) -> Option<&'a T> {
        let list = (self.list)(state);
        if list.len() <= Self::SHORT {
            return list.iter().rfind(|it| (self.key)(state.rank, it) == key);
        }
        let long = self.long.get_or_init(|| self.table(ranks));
        list.get(*long.get(&(state.rank, key))? as usize)
    }

    fn table(&self, ranks: &[RankState]) -> HashMap<(Rank, K), u32, RandomState> {
        let lists = ranks.iter().map(|it| (it.rank, (self.list)(it)));
        let long = lists.filter(|(_, list)| list.len() > Self::SHORT);
        let entries = long.flat_map(|(rank, list)| {
            let keys = list.iter().map(move |it| (rank, (self.key)(rank, it)));
            keys.zip(0..)
        });
        entries.collect()
    }
}
