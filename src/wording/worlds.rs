//! What the user calls the ranks of a job that has spawned some: each by its own world's number.

use itertools::Itertools;
use snapshot::{Job, Rank, RankSet};

/// Some ranks of one world, or several whole worlds.
pub enum Share {
    Launched(RankSet),
    /// By that world's numbers. The world has a number if there are several.
    Spawned(RankSet, Option<usize>),
    /// The numbers of the worlds, counted from 1.
    Whole(RankSet),
}

/// In the order of the worlds, with the whole ones last.
pub fn shares(job: &Job, ranks: &RankSet) -> Vec<Share> {
    let among = ranks.filter();
    let launched = Some(among(&job.world(0))).filter(|it| !it.is_empty());
    let numbers = [ranks.first(), ranks.last()].map(|it| it.map_or(0, |it| job.world_of(it)));
    let spawned = (numbers[0].max(1)..=numbers[1]).filter_map(|number| {
        let world = job.world(number);
        let (first, own) = (world.first()?, among(&world));
        let size = own.last()?.0.checked_add(1)?;
        Some((
            number,
            own == world,
            own.rotated((size - first.0) % size, size),
        ))
    });
    let mut spawned = spawned.collect_vec();
    let whole = spawned.iter().filter(|it| it.1).map(|it| Rank(it.0 as u32));
    let whole = Some(whole.collect::<RankSet>()).filter(|it| it.len() > 1);
    spawned.retain(|it| whole.is_none() || !it.1);
    let share = |(number, _, own)| Share::Spawned(own, (job.spawned.len() > 1).then_some(number));
    (launched.map(Share::Launched).into_iter())
        .chain(spawned.into_iter().map(share))
        .chain(whole.map(Share::Whole))
        .collect()
}
