//! Sets of ranks, stored and written as ranges.

use std::cmp::Ordering;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use range_set_blaze::RangeSetBlaze;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Rank;

/// A set of world ranks, written as `0,2-3,5-16`. Its cost grows with its ranges, not its ranks.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct RankSet(RangeSetBlaze<u32>);

impl RankSet {
    pub fn new() -> Self {
        Self::default()
    }

    /// Every rank of a job of `size` ranks.
    pub fn world(size: u32) -> Self {
        Self::span(Rank(0), size)
    }

    /// So many consecutive ranks.
    pub fn span(first: Rank, count: u32) -> Self {
        let last = count.checked_sub(1).map(|it| it.saturating_add(first.0));
        Self(last.map(|last| first.0..=last).into_iter().collect())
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
        Self(halves.collect())
    }

    pub fn insert(&mut self, rank: Rank) -> bool {
        self.0.insert(rank.0)
    }

    pub fn remove(&mut self, rank: Rank) -> bool {
        self.0.remove(rank.0)
    }

    /// Adds every rank of `other`.
    pub fn insert_all(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.0.contains(rank.0)
    }

    pub fn len(&self) -> usize {
        self.0.len() as usize
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<Rank> {
        self.0.first().map(Rank)
    }

    pub fn last(&self) -> Option<Rank> {
        self.0.last().map(Rank)
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        self.0.iter().map(Rank)
    }

    /// The runs of consecutive ranks, in order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> + '_ {
        self.0.ranges()
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn difference(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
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
            Self(overlaps.collect())
        }
    }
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
        Self::from_iter([rank])
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        Self(ranks.into_iter().map(|rank| rank.0).collect())
    }
}

impl Extend<Rank> for RankSet {
    fn extend<I: IntoIterator<Item = Rank>>(&mut self, ranks: I) {
        self.0.extend(ranks.into_iter().map(|rank| rank.0));
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.ranges().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            match range.into_inner() {
                (first, last) if first == last => write!(f, "{comma}{first}")?,
                (first, last) => write!(f, "{comma}{first}-{last}")?,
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
        ranges.collect::<Result<_, _>>().map(Self)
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

impl From<RankSet> for String {
    fn from(ranks: RankSet) -> Self {
        ranks.to_string()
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
        fn text_round_trips(ranks in prop::collection::vec(0u32..64, 0..48)) {
            let set: RankSet = ranks.into_iter().map(Rank).collect();
            prop_assert_eq!(set.to_string().parse::<RankSet>().unwrap(), set);
        }
    }
}
