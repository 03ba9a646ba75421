//! Finds the function in which the culprits went another way than the ranks that wait for them.

use snapshot::{RankSet, Role, Snapshot};

use crate::blame::Cause;
use crate::facts::{HashMap, IndexMap, IndexSet, Place, ranks_by, states_of, user_path};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parting {
    pub function: Option<String>,
    /// The lines of the last function that the ranks share, each with the ranks that went on from
    /// it. A culprit's comes first.
    pub sides: Vec<(RankSet, Place)>,
}

/// By the collective at which the ranks first differed, or else by where they are now.
pub fn parting(
    snapshot: &Snapshot,
    cause: Option<&Cause>,
    culprits: &RankSet,
    victims: &RankSet,
) -> Option<Parting> {
    let past = match cause {
        Some(Cause::Diverged(it)) => &it.sides[..],
        Some(Cause::OutOfStep(it)) => &it.sides,
        _ => &[],
    };
    let path = |stack, call| user_path(snapshot, stack, call).places;
    let mut paths = IndexMap::<_, RankSet>::default();
    for (ranks, call) in past {
        if let Some(site) = call.site {
            let own = paths.entry(path(site, Some(&call.name))).or_default();
            own.insert_all(ranks);
        }
    }
    of_paths(&paths, culprits).or_else(|| {
        let (mut places, mut known) = (IndexSet::default(), HashMap::default());
        let now = ranks_by(states_of(snapshot, &culprits.union(victims)), |record| {
            let main = record.threads.iter().find(|it| it.role == Role::Main)?;
            let (stack, call) = (main.stack?, main.activity.call_name());
            let add = || places.insert_full(path(stack, call)).0;
            Some(*known.entry((stack, call)).or_insert_with(add))
        });
        of_paths(
            &places.into_iter().zip(now.into_values()).collect(),
            culprits,
        )
    })
}

fn of_paths(paths: &IndexMap<Vec<Place>, RankSet>, culprits: &RankSet) -> Option<Parting> {
    let first = culprits.first()?;
    let (own, _) = paths.iter().find(|(_, ranks)| ranks.contains(first))?;
    let others = paths.iter().filter(|(path, _)| *path != own);
    let (other, others) =
        others.max_by_key(|(_, ranks)| (ranks.difference(culprits).len(), ranks.len()))?;
    let Some(depth) = own.iter().zip(other).position(|(one, other)| one != other) else {
        // A library has called one side back.
        let shared = own.iter().zip(other).next_back()?.0;
        let side = |ranks: &RankSet, path: &[Place]| {
            Some((
                ranks.clone(),
                path.last().filter(|it| it.line.is_some())?.clone(),
            ))
        };
        return Some(Parting {
            function: shared.function.clone(),
            sides: vec![side(&paths[own], own)?, side(others, other)?],
        });
    };
    let is_beside = |it: &&Place| {
        it.line.is_some() && (&it.function, &it.file) == (&own[depth].function, &own[depth].file)
    };
    let mut sides = IndexMap::from_iter([(Some(&own[depth]).filter(is_beside)?, RankSet::new())]);
    for (path, ranks) in paths.iter().filter(|(it, _)| it.starts_with(&own[..depth])) {
        if let Some(place) = path.get(depth).filter(is_beside) {
            sides.entry(place).or_default().insert_all(ranks);
        }
    }
    let sides = sides
        .into_iter()
        .map(|(place, ranks)| (ranks, place.clone()));
    Some(Parting {
        function: own[depth].function.clone(),
        sides: sides.collect(),
    })
    .filter(|it| it.sides.len() > 1)
}
