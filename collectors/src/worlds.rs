//! The worlds of a job: the `MPI_COMM_WORLD` that was launched, and those that it has spawned.
//!
//! A job's ranks are numbered through all of them. Each host must number by the same list.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapshot::{MOST_RANKS, Rank, RankSet};

/// A world that `MPI_Comm_spawn` started. They sort in the order of their birth, if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spawned {
    pub name: WorldName,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorldName {
    /// The launcher's own numbers for it, and for the world that was launched.
    Numbered { own: u32, launched: u32 },
    /// It has no name, and all of it runs here. This is the PID of its first rank.
    OnHost { host: String, pid: i32 },
    /// It has no name, and spans hosts. Those that each host has of one size are counted from 0.
    /// Which ranks belong together is thus a guess.
    Scattered { ordinal: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worlds {
    /// The size of the launched world, or 0 if no rank of it has been found.
    pub launched: u32,
    pub spawned: BTreeSet<Spawned>,
}

impl Worlds {
    pub fn size(&self) -> u32 {
        let sizes = self.spawned.iter().map(|world| world.size);
        sizes.fold(self.launched, u32::saturating_add)
    }

    /// Takes in the worlds that another host has found, up to the largest job that we can read.
    pub fn include(&mut self, other: Self) {
        self.launched = self.launched.max(other.launched).min(MOST_RANKS);
        let mut room = MOST_RANKS.saturating_sub(self.size());
        for world in other.spawned {
            let size = world.size;
            if size <= room && self.spawned.insert(world) {
                room -= size;
            }
        }
    }

    /// Each spawned world with the job's number for its rank 0.
    pub fn starts(&self) -> impl Iterator<Item = (&Spawned, u32)> {
        self.spawned.iter().scan(self.launched, |next, world| {
            let first = *next;
            *next = first.saturating_add(world.size);
            Some((world, first))
        })
    }

    /// The ranks of each spawned world.
    pub fn spawned_ranks(&self) -> Vec<RankSet> {
        let ranks = |(world, first): (&Spawned, _)| RankSet::span(Rank(first), world.size);
        self.starts().map(ranks).collect()
    }

    /// Where each of these ascending ranks stands. `None` if nothing was spawned.
    pub(crate) fn places(&self, ranks: impl Iterator<Item = Rank>) -> Option<Vec<WorldPlace>> {
        self.spawned.first()?;
        let mut numbered = Vec::new();
        let mut spans = vec![(0, self.launched, false)];
        for (world, first) in self.starts() {
            let is_guessed = matches!(world.name, WorldName::Scattered { .. });
            spans.push((first, world.size, is_guessed));
            if let WorldName::Numbered { own, launched } = world.name {
                numbered.extend([(own, first, world.size), (launched, 0, self.launched)]);
            }
        }
        numbered.sort_unstable();
        numbered.dedup();
        let (numbered, job_size): (Arc<[_]>, _) = (numbered.into(), self.size());
        let place = |rank: Rank| {
            let (first, size, is_guessed) = spans[spans.partition_point(|it| it.0 <= rank.0) - 1];
            WorldPlace {
                first,
                size,
                job_size,
                is_guessed,
                numbered: numbered.clone(),
            }
        };
        Some(ranks.map(place).collect())
    }
}

/// Where a process's own world lies in a job of several.
///
/// A reader counts from rank 0 of that world, on through the later worlds and round to the earlier
/// ones. So a reader that cannot name the ranks of other worlds need not know that there are any.
#[derive(Clone, Debug)]
pub struct WorldPlace {
    /// The job's number for its rank 0.
    pub first: u32,
    pub size: u32,
    pub job_size: u32,
    /// Its ranks on other hosts may be those of another world.
    pub is_guessed: bool,
    /// The launcher's number for a world, its first rank and its size, in order.
    numbered: Arc<[(u32, u32, u32)]>,
}

impl WorldPlace {
    /// A reader's number for a rank of the world to which the launcher gave `number`.
    pub fn rank_of(&self, number: u32, rank: u32) -> Option<Rank> {
        let index = self.numbered.binary_search_by_key(&number, |it| it.0);
        let (_, first, size) = self.numbered[index.ok()?];
        (rank < size).then(|| Rank((first + rank + self.job_size - self.first) % self.job_size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worlds(launched: u32, spawned: &[(u32, u32)]) -> Worlds {
        let world = |&(own, size): &(u32, u32)| Spawned {
            name: WorldName::Numbered { own, launched: 1 },
            size,
        };
        let spawned = spawned.iter().map(world).collect();
        Worlds { launched, spawned }
    }

    #[test]
    fn hosts_that_see_different_worlds_agree_on_their_ranks() {
        let mut all = worlds(0, &[(5, 1)]);
        all.include(worlds(2, &[(2, 3), (5, 1)]));
        let ranks: Vec<_> = all
            .spawned_ranks()
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!((all.size(), ranks), (6, vec!["2-4".into(), "5".into()]));
        all.include(worlds(2, &[(3, MOST_RANKS)]));
        assert_eq!(all.size(), 6);
    }

    #[test]
    fn a_reader_counts_round_the_job_from_its_own_world() {
        let places = worlds(2, &[(2, 3), (5, 1)]).places([Rank(3)].into_iter());
        let place = &places.unwrap()[0];
        assert_eq!((place.first, place.size), (2, 3));
        let seen = [(2, 0), (5, 0), (1, 1), (1, 2), (3, 0)];
        let ranks = seen.map(|(world, rank)| place.rank_of(world, rank).map(|it| it.0));
        assert_eq!(ranks, [Some(0), Some(3), Some(5), None, None]);
    }
}
