//! Finds a message that fits an envelope without a search through all, with wildcards on either side.

use std::sync::OnceLock;

use snapshot::{Envelope, Peer, Rank, Tag};

/// A set of a pattern's fields, one bit each.
pub type Fields = u8;
pub const TO: Fields = 1;
pub const FROM: Fields = 2;
pub const COMM: Fields = 4;
pub const TAG: Fields = 8;

/// A wildcard or an unknown: it fits every value.
const OPEN: u32 = u32::MAX;
const OUTSIDER: u32 = u32::MAX - 1;

/// The messages that an operation could be about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    values: [u32; 4],
    internal: bool,
}

impl Pattern {
    /// A message to `rank` from the envelope's peer.
    #[inline]
    pub fn inbound(rank: Rank, envelope: &Envelope, internal: bool) -> Self {
        let peer = match envelope.peer {
            Peer::Rank(peer) => peer.0,
            Peer::Outsider | Peer::Foreign(_) => OUTSIDER,
            Peer::Any | Peer::Unknown => OPEN,
        };
        let tag = match envelope.tag {
            Tag::Value(tag) => tag.cast_unsigned(),
            Tag::Any | Tag::Unknown => OPEN,
        };
        let comm = envelope.comm.map_or(OPEN, |comm| comm.0);
        Self {
            values: [rank.0, peer, comm, tag],
            internal,
        }
    }

    /// Its receiver, unless that is open.
    #[inline]
    pub fn receiver(self) -> Option<Rank> {
        Some(Rank(self.values[0])).filter(|it| it.0 != OPEN)
    }

    /// Whether the two agree wherever both have a value.
    #[inline]
    pub fn fits(self, other: Self) -> bool {
        let agree = |(one, other)| one == other || one == OPEN || other == OPEN;
        self.internal == other.internal && self.values.into_iter().zip(other.values).all(agree)
    }

    /// The same message going the other way.
    #[inline]
    pub fn reversed(mut self) -> Self {
        self.values.swap(0, 1);
        self
    }

    /// The same message as the program's own traffic.
    pub fn external(mut self) -> Self {
        self.internal = false;
        self
    }

    #[inline]
    pub fn ignoring(mut self, fields: Fields) -> Self {
        for (bit, value) in self.values.iter_mut().enumerate() {
            *value |= OPEN * u32::from(fields >> bit & 1);
        }
        self
    }

    /// Orders patterns, without a branch for each field.
    fn key(self) -> (u128, bool) {
        let join = |key: u128, value| key << 32 | u128::from(value);
        (self.values.into_iter().rev().fold(0, join), self.internal)
    }

    /// Its bucket among a power of two. Neighbouring ranks get neighbouring buckets, so that a
    /// pass over the ranks reads memory in order, which it would not in a hash table.
    fn bucket(self, buckets: usize) -> usize {
        let [to, from, ..] = self.values;
        (if to == OPEN { from } else { to }) as usize & (buckets - 1)
    }

    fn open_fields(self) -> Fields {
        let open = (0..4).filter(|&bit| self.values[bit] == OPEN);
        open.map(|bit| 1 << bit).sum()
    }
}

pub struct PatternIndex<T> {
    entries: Vec<(Pattern, T)>,
    /// Each combination of open fields that some entry has.
    shapes: Vec<Fields>,
    /// For each combination that a query leaves open, the entries by their other fields.
    views: [OnceLock<View>; 16],
}

struct View {
    /// The entries' indices, sorted by bucket, then by pattern, then by index.
    order: Vec<u32>,
    /// Where each bucket starts in `order`, and where the last one ends.
    bounds: Vec<u32>,
}

impl View {
    fn new(count: u32, pattern: impl Fn(u32) -> Pattern) -> Self {
        let buckets = (count as usize / 2).next_power_of_two();
        let mut bounds = vec![0; buckets + 1];
        (0..count).for_each(|index| bounds[pattern(index).bucket(buckets)] += 1);
        (0..buckets).for_each(|bucket| bounds[bucket + 1] += bounds[bucket]);
        let mut order = vec![0; count as usize];
        for index in (0..count).rev() {
            let start = &mut bounds[pattern(index).bucket(buckets)];
            *start -= 1;
            order[*start as usize] = index;
        }
        for ends in bounds.windows(2) {
            order[ends[0] as usize..ends[1] as usize].sort_by_key(|&index| pattern(index).key());
        }
        Self { order, bounds }
    }

    fn first(&self, wanted: Pattern, pattern: impl Fn(u32) -> Pattern) -> Option<u32> {
        let bucket = wanted.bucket(self.bounds.len() - 1);
        let all = &self.order[self.bounds[bucket] as usize..self.bounds[bucket + 1] as usize];
        let &index = all.get(all.partition_point(|&index| pattern(index).key() < wanted.key()))?;
        (pattern(index) == wanted).then_some(index)
    }
}

impl<T> PatternIndex<T> {
    /// The first entry that agrees with `query` wherever both have a value.
    pub fn find(&self, query: Pattern) -> Option<&T> {
        self.entries.first()?;
        let open = query.open_fields();
        let pattern = |index: u32| self.entries[index as usize].0.ignoring(open);
        let count = self.entries.len() as u32;
        let view = self.views[usize::from(open)].get_or_init(|| View::new(count, pattern));
        let hits = self.shapes.iter();
        let first = hits.filter_map(|&shape| view.first(query.ignoring(shape), pattern));
        first.min().map(|index| &self.entries[index as usize].1)
    }
}

impl<T> FromIterator<(Pattern, T)> for PatternIndex<T> {
    fn from_iter<I: IntoIterator<Item = (Pattern, T)>>(entries: I) -> Self {
        let entries: Vec<_> = entries.into_iter().collect();
        let mut shapes = Vec::new();
        for (pattern, _) in &entries {
            if !shapes.contains(&pattern.open_fields()) {
                shapes.push(pattern.open_fields());
            }
        }
        Self {
            entries,
            shapes,
            views: Default::default(),
        }
    }
}
