//! Sets of ranks, stored and written as ranges.

use std::cmp::Ordering;
use std::fmt;
use std::iter::FusedIterator;
use std::ops::RangeInclusive;
use std::str::FromStr;

use range_set_blaze::{CheckSortedDisjoint, RangeSetBlaze, SortedDisjoint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::Rank;

/// A set of world ranks, written as `0,2-3,5-16`. Its cost grows with its ranges, not its ranks.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct RankSet {
    /// The highest range. Most sets have no other, and most grow at their end, so it is kept at hand.
    top: Option<(u32, u32)>,
    /// The others, of which none touches `top`.
    rest: RangeSetBlaze<u32>,
}

impl RankSet {
    pub fn new() -> Self {
        Self::default()
    }

    fn of(mut rest: RangeSetBlaze<u32>) -> Self {
        let top = pop_range(&mut rest);
        Self { top, rest }
    }

    fn of_ranges(ranges: impl IntoIterator<Item = RangeInclusive<u32>>) -> Self {
        let mut all = Vec::<(u32, u32)>::new();
        let add = |all: &mut Vec<(u32, u32)>, (first, last): (u32, u32)| match all.last_mut() {
            Some((low, high)) if (*low..=high.saturating_add(1)).contains(&first) => {
                *high = last.max(*high)
            }
            _ => all.push((first, last)),
        };
        (ranges.into_iter()).for_each(|it| add(&mut all, it.into_inner()));
        if !all.is_sorted() {
            all.sort_unstable();
            (std::mem::take(&mut all).into_iter()).for_each(|it| add(&mut all, it));
        }
        let top = all.pop();
        let rest = CheckSortedDisjoint::new(all.into_iter().map(|(first, last)| first..=last));
        let rest = rest.into_range_set_blaze();
        Self { top, rest }
    }

    fn sorted(&self) -> impl SortedDisjoint<u32> + '_ {
        CheckSortedDisjoint::new(self.ranges())
    }

    /// Every rank of a job of `size` ranks.
    pub fn world(size: u32) -> Self {
        Self::span(Rank(0), size)
    }

    /// So many consecutive ranks.
    pub fn span(first: Rank, count: u32) -> Self {
        let last = count.checked_sub(1).map(|it| it.saturating_add(first.0));
        Self {
            top: last.map(|last| (first.0, last)),
            ..Self::default()
        }
    }

    /// With each rank moved up, and round from the end of a job of `size` to its start.
    pub fn rotated(&self, by: u32, size: u32) -> Self {
        let turn = size - by;
        let halves = self.ranges().flat_map(|range| {
            let (first, last) = range.into_inner();
            let low = (first < turn).then(|| first + by..=last.min(turn - 1) + by);
            let high = (last >= turn).then(|| first.max(turn) - turn..=last - turn);
            low.into_iter().chain(high)
        });
        Self::of_ranges(halves)
    }

    #[inline]
    pub fn insert(&mut self, Rank(rank): Rank) -> bool {
        match &mut self.top {
            Some((first, last)) if (*first..=*last).contains(&rank) => false,
            Some((_, last)) if rank.checked_sub(1) == Some(*last) => {
                *last = rank;
                true
            }
            _ => self.insert_range(rank, rank),
        }
    }

    /// Of a single rank that is not in `top`, tells whether it is new.
    fn insert_range(&mut self, first: u32, last: u32) -> bool {
        match self.top {
            None => self.top = Some((first, last)),
            Some((low, _)) if last.saturating_add(1) < low => {
                return self.rest.ranges_insert(first..=last);
            }
            Some((low, high)) if first > high.saturating_add(1) => {
                self.rest.ranges_insert(low..=high);
                self.top = Some((first, last));
            }
            Some((low, high)) if first >= low => self.top = Some((low, high.max(last))),
            Some((_, high)) => {
                self.rest.ranges_insert(first..=high.max(last));
                self.top = pop_range(&mut self.rest);
            }
        }
        true
    }

    pub fn remove(&mut self, Rank(rank): Rank) -> bool {
        match self.top {
            Some((first, last)) if (first..=last).contains(&rank) => {
                if first < rank {
                    self.rest.ranges_insert(first..=rank - 1);
                }
                let above = (rank < last).then(|| (rank + 1, last));
                self.top = above.or_else(|| pop_range(&mut self.rest));
                true
            }
            _ => self.rest.remove(rank),
        }
    }

    /// Adds every rank of `other`.
    pub fn insert_all(&mut self, other: &Self) {
        if other.rest.ranges_len() > self.rest.ranges_len() {
            *self = self.union(other);
            return;
        }
        for range in other.ranges() {
            self.insert_range(*range.start(), *range.end());
        }
    }

    #[inline]
    pub fn contains(&self, Rank(rank): Rank) -> bool {
        self.top.is_some_and(|(first, last)| match rank < first {
            true => self.rest.contains(rank),
            false => rank <= last,
        })
    }

    pub fn len(&self) -> usize {
        let top = self.top.map(|(first, last)| (last - first) as usize + 1);
        self.rest.len() as usize + top.unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.top.is_none()
    }

    pub fn first(&self) -> Option<Rank> {
        self.rest.first().or(self.top.map(|it| it.0)).map(Rank)
    }

    pub fn last(&self) -> Option<Rank> {
        self.top.map(|it| Rank(it.1))
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        self.ranges().flatten().map(Rank)
    }

    /// The runs of consecutive ranks, in order.
    pub fn ranges(&self) -> impl FusedIterator<Item = RangeInclusive<u32>> + '_ {
        let top = self.top.map(|(first, last)| first..=last);
        self.rest.ranges().chain(top)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::of(self.sorted().union(other.sorted()).into_range_set_blaze())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let common = self.sorted().intersection(other.sorted());
        Self::of(common.into_range_set_blaze())
    }

    pub fn difference(&self, other: &Self) -> Self {
        let left = self.sorted().difference(other.sorted());
        Self::of(left.into_range_set_blaze())
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.len() <= other.len() && self.sorted().is_subset(other.sorted())
    }

    /// Intersects many sets with this one, each without a pass over all of this one.
    pub fn filter(&self) -> impl Fn(&Self) -> Self {
        let own: Vec<_> = self.ranges().map(RangeInclusive::into_inner).collect();
        move |other| {
            let bounds = other.ranges().map(RangeInclusive::into_inner);
            let overlaps = bounds.flat_map(|(first, last)| {
                let from = own.partition_point(|&(_, end)| end < first);
                (own[from..].iter())
                    .take_while(move |&&(start, _)| start <= last)
                    .map(move |&(start, end)| start.max(first)..=end.min(last))
            });
            Self::of_ranges(overlaps)
        }
    }
}

fn pop_range(set: &mut RangeSetBlaze<u32>) -> Option<(u32, u32)> {
    let (first, last) = set.ranges().next_back()?.into_inner();
    match set.ranges_len() {
        1 => *set = RangeSetBlaze::new(),
        _ => _ = set.split_off(first),
    }
    Some((first, last))
}

/// Sets sort as their ranges do, so the one with the lowest rank comes first.
impl Ord for RankSet {
    fn cmp(&self, other: &Self) -> Ordering {
        let bounds = RangeInclusive::into_inner;
        self.ranges().map(bounds).cmp(other.ranges().map(bounds))
    }
}

impl PartialOrd for RankSet {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<Rank> for RankSet {
    fn from(rank: Rank) -> Self {
        Self::span(rank, 1)
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        Self::of_ranges(ranks.into_iter().map(|Rank(it)| it..=it))
    }
}

impl Extend<Rank> for RankSet {
    fn extend<I: IntoIterator<Item = Rank>>(&mut self, ranks: I) {
        ranks.into_iter().for_each(|rank| _ = self.insert(rank));
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = itoa::Buffer::new();
        for (index, range) in self.ranges().enumerate() {
            if index > 0 {
                f.write_str(",")?;
            }
            f.write_str(digits.format(*range.start()))?;
            if range.start() != range.end() {
                f.write_str("-")?;
                f.write_str(digits.format(*range.end()))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

/// Why a text is not a set of ranks.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseRankSetError {
    #[error("{0:?} is not a rank or a range; write ranks like 0,2-3")]
    NotARange(String),
    #[error("the range {0}-{1} runs backwards; write {1}-{0}")]
    Backwards(u32, u32),
}

impl FromStr for RankSet {
    type Err = ParseRankSetError;

    /// Reads `0,2-3` or `[0,2-3]`, with any spacing.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let bracketed = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let parts = bracketed.unwrap_or(text).split(',').map(str::trim);
        let ranges = parts.filter(|part| !part.is_empty()).map(parse_range);
        ranges.collect::<Result<Vec<_>, _>>().map(Self::of_ranges)
    }
}

fn parse_range(part: &str) -> Result<RangeInclusive<u32>, ParseRankSetError> {
    let (first, last) = part.split_once('-').unwrap_or((part, part));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        (Ok(first), Ok(last)) => Err(ParseRankSetError::Backwards(first, last)),
        _ => Err(ParseRankSetError::NotARange(part.to_owned())),
    }
}

impl Serialize for RankSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl TryFrom<String> for RankSet {
    type Error = ParseRankSetError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_sets_as_people_type_them() {
        for text in ["0,2-3", "[0,2-3]", " [ 0 , 2 - 3 ]\r\n", "3,2,0,2,"] {
            assert_eq!(text.parse::<RankSet>().unwrap().to_string(), "0,2-3");
        }
    }

    #[test]
    fn names_the_part_that_is_wrong() {
        let error = |text: &str| text.parse::<RankSet>().unwrap_err();
        assert_eq!(error("0,5-2"), ParseRankSetError::Backwards(5, 2));
        for part in ["x", "-1", "1 2", "[0", "4294967296"] {
            assert_eq!(error(part), ParseRankSetError::NotARange(part.into()));
        }
    }

    #[test]
    fn a_world_may_be_empty() {
        assert_eq!(RankSet::world(0).to_string(), "");
        assert_eq!(RankSet::world(4).to_string(), "0-3");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_set_rotates_as_its_ranks_do(ranks in prop::collection::vec(0..20u32, 0..20), by in 0..20u32) {
            let set: RankSet = ranks.iter().copied().map(Rank).collect();
            let moved: RankSet = ranks.iter().map(|it| Rank((it + by) % 20)).collect();
            prop_assert_eq!(set.rotated(by, 20), moved);
        }

        #[test]
        fn a_set_changes_as_a_plain_one_does(
            steps in prop::collection::vec((0..3, prop::collection::btree_set(0..24u32, 1..6)), 0..24),
        ) {
            let (mut set, mut plain) = (RankSet::new(), std::collections::BTreeSet::new());
            for (step, ranks) in steps {
                let one = *ranks.first().unwrap();
                match step {
                    0 => prop_assert_eq!(set.insert(Rank(23 - one)), plain.insert(23 - one)),
                    1 => prop_assert_eq!(set.remove(Rank(23 - one)), plain.remove(&(23 - one))),
                    _ => {
                        set.insert_all(&ranks.iter().copied().map(Rank).collect());
                        plain.extend(ranks);
                    }
                }
                prop_assert_eq!(&set, &RankSet::of(plain.iter().collect()));
                prop_assert_eq!(set.len(), plain.len());
                prop_assert!((0..25).all(|it| set.contains(Rank(it)) == plain.contains(&it)));
            }
        }

        #[test]
        fn text_round_trips(ranks in prop::collection::vec(0u32..64, 0..48)) {
            let set: RankSet = ranks.into_iter().map(Rank).collect();
            prop_assert_eq!(set.to_string().parse::<RankSet>().unwrap(), set);
        }
    }
}
