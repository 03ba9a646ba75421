//! Joins the worlds that `MPI_Comm_spawn` has started to the job that started them.

use std::collections::BTreeMap;

use itertools::Itertools;
use snapshot::Pid;

use super::job::{FoundJob, FoundRank, SurveyedJob};
use super::processes::{Linkage, ProcessTree};
use crate::hosts;
use crate::worlds::{Spawned, WorldName, Worlds};

/// Open MPI numbers the worlds of a launcher in these bits of a job's ID.
const WORLD_BITS: u32 = 0xffff;

/// What tells a spawned rank's world from the others of its job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Birth {
    Numbered {
        own: u32,
        launched: u32,
    },
    /// Hydra's ranks show only that they were spawned. This is the one's first process.
    Unnamed(Pid),
}

impl Birth {
    /// `job` holds the values that name the rank's world, and gets those of the launched world.
    /// `parent` is the value that shows the rank to have been spawned.
    pub fn of(job: &mut [String], parent: &str, first_process: Pid) -> Self {
        let numbered = job.first_mut().and_then(|name| renamed(name, parent));
        numbered.unwrap_or(Self::Unnamed(first_process))
    }
}

/// Open MPI 4 calls a world by its job's ID, and 5 by `LAUNCHER@NUMBER`.
fn renamed(name: &mut String, parent_port: &str) -> Option<Birth> {
    let parent: u32 = parent_port.split_once('.')?.0.parse().ok()?;
    let (own, launched);
    (own, launched, *name) = match name.rsplit_once('@') {
        Some((launcher, own)) => {
            // Only a DVM launches more than once.
            let launched = match launcher.starts_with("prte-") {
                true => parent & WORLD_BITS,
                false => 1,
            };
            (
                own.parse().ok()?,
                launched,
                format!("{launcher}@{launched}"),
            )
        }
        None => {
            let id: u32 = name.parse().ok()?;
            (id & WORLD_BITS, 1, (id & !WORLD_BITS | 1).to_string())
        }
    };
    Some(Birth::Numbered { own, launched })
}

/// Makes one job of the worlds under the launcher `top` whose launched world has one name.
pub(super) fn join(
    tree: &ProcessTree,
    top: Pid,
    found: Vec<(Option<Birth>, SurveyedJob)>,
) -> Vec<SurveyedJob> {
    let (mut jobs, mut pieces) = (Vec::new(), Vec::new());
    for (birth, found) in found {
        match birth {
            None => jobs.push(found),
            Some(birth) => pieces.push((birth, found)),
        }
    }
    pieces.sort_by_key(|&(birth, _)| birth);
    let Some((_, first)) = pieces.first() else {
        return jobs;
    };
    let mut whole = match jobs.len() {
        1 => jobs.remove(0),
        _ => singleton_above(tree, top).unwrap_or_else(|| SurveyedJob {
            job: FoundJob {
                size: 0,
                ranks: Vec::new(),
                ..first.job.clone()
            },
            members: Vec::new(),
            selector: first.selector.clone(),
        }),
    };
    (whole.members).extend(pieces.iter().flat_map(|it| &it.1.members));
    let mut ranks = ranks_by_world(pieces);
    let mut worlds = whole.job.worlds();
    worlds.include(Worlds {
        launched: 0,
        spawned: ranks.keys().cloned().collect(),
    });
    for (world, first) in worlds.starts() {
        let own = ranks.remove(world).into_iter().flatten();
        whole.job.ranks.extend(own.map(|it| it.moved(0, first)));
    }
    whole.job.ranks.sort_by_key(|it| it.rank);
    (whole.job.size, whole.job.spawned) = (worlds.size(), worlds.spawned);
    jobs.push(whole);
    jobs
}

/// A program that was started without a launcher starts one of its own to spawn with.
fn singleton_above(tree: &ProcessTree, top: Pid) -> Option<SurveyedJob> {
    let parent = tree.lineage(top).nth(1)?;
    let is_a_rank = parent.claims().iter().any(Option::is_some);
    (!is_a_rank && parent.linkage() == Linkage::Mpi).then(|| SurveyedJob {
        job: FoundJob::alone(parent),
        members: vec![parent.pid, top],
        selector: None,
    })
}

/// `pieces` come in order. Hydra starts a world's ranks in theirs, one world after another.
fn ranks_by_world(pieces: Vec<(Birth, SurveyedJob)>) -> BTreeMap<Spawned, Vec<FoundRank>> {
    let pieces = pieces.into_iter().map(|(birth, it)| (birth, it.job));
    let worlds = pieces.coalesce(|(birth, mut job), (next_birth, next)| {
        let is_unnamed = matches!((birth, next_birth), (Birth::Unnamed(_), Birth::Unnamed(_)));
        let number = |it: Option<&FoundRank>| it.map(|it| it.rank);
        if is_unnamed
            && job.size == next.size
            && number(job.ranks.last()) < number(next.ranks.first())
        {
            job.ranks.extend(next.ranks);
            return Ok((birth, job));
        }
        Err(((birth, job), (next_birth, next)))
    });
    let mut all: BTreeMap<Spawned, Vec<FoundRank>> = BTreeMap::new();
    for (birth, job) in worlds {
        let (size, is_whole) = (job.size, job.is_all_here());
        let named = |name| Spawned { name, size };
        let name = match birth {
            Birth::Numbered { own, launched } => WorldName::Numbered { own, launched },
            Birth::Unnamed(_) if !is_whole && !all.contains_key(&named(WorldName::Scattered)) => {
                WorldName::Scattered
            }
            Birth::Unnamed(Pid(pid)) => WorldName::OnHost {
                host: hosts::own_name(),
                pid,
            },
        };
        all.insert(named(name), job.ranks);
    }
    all
}

#[cfg(test)]
mod tests {
    use snapshot::Rank;

    use super::*;

    #[test]
    fn a_spawned_world_takes_the_name_of_the_launched_one() {
        for (name, port, numbers, launched) in [
            ("1827864579", "1827864578.0:96", (3, 1), "1827864577"),
            (
                "prterun-n1-13@3",
                "4086824962.0:24",
                (3, 1),
                "prterun-n1-13@1",
            ),
            ("prte-n1-13@7", "4086824964.0:24", (7, 4), "prte-n1-13@4"),
        ] {
            let mut job = [name.to_owned()];
            let Birth::Numbered {
                own,
                launched: first,
            } = Birth::of(&mut job, port, Pid(9))
            else {
                panic!("{name} has no number");
            };
            assert_eq!(((own, first), job[0].as_str()), (numbers, launched));
        }
        assert!(Birth::of(&mut [], "1", Pid(9)) == Birth::Unnamed(Pid(9)));
    }

    #[test]
    fn hydras_ranks_are_sorted_into_worlds_by_their_order() {
        let piece = |(pid, (rank, size))| {
            let (rank, pid) = (Rank(rank), Pid(pid));
            let job = FoundJob {
                size,
                ranks: vec![FoundRank { rank, pid }],
                ..FoundJob::default()
            };
            let (members, selector) = (Vec::new(), None);
            (
                Birth::Unnamed(pid),
                SurveyedJob {
                    job,
                    members,
                    selector,
                },
            )
        };
        let started = [(0, 2), (1, 2), (0, 1), (0, 1), (1, 3), (0, 2), (1, 2)];
        let worlds = ranks_by_world((10..).zip(started).map(piece).collect());
        let pids = |ranks: &Vec<FoundRank>| ranks.iter().map(|it| it.pid).join("+");
        assert_eq!(worlds.values().map(pids).join(" "), "10+11 12 13 15+16 14");
        assert_eq!(worlds.keys().last().unwrap().name, WorldName::Scattered);
    }
}
