//! The loops that moving ranks are in, which may be livelocks.

use std::iter::once;
use std::rc::Rc;

use itertools::Itertools;
use snapshot::{RankSet, Role, Snapshot, StackId, Thread};

use crate::facts::{Facts, HashMap, IndexMap, Place, ranks_by, states_of, user_path};

/// Fewer samples say little about a loop.
const FEWEST_SAMPLES: usize = 4;

/// The innermost function of the user's that all samples of some ranks have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub ranks: RankSet,
    /// The line that called the function.
    pub caller: Option<Place>,
    /// The places seen in it, in the order of their lines.
    pub steps: Vec<LoopStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LoopStep {
    pub place: Place,
    /// The function that it calls there.
    pub callee: Option<String>,
    /// The MPI calls that were seen beneath it, if that is a function of the user's.
    pub calls: Vec<String>,
}

struct Sample<'a> {
    places: Vec<Place>,
    callee: Option<String>,
    call: Option<&'a str>,
}

/// By their stack and call. There is none without a frame of the user's.
type Samples<'a> = HashMap<(StackId, Option<&'a str>), Option<Rc<Sample<'a>>>>;

pub fn of_moving_ranks(facts: Facts) -> Vec<Loop> {
    let mut found: IndexMap<_, (RankSet, Vec<Rc<Sample>>)> = IndexMap::default();
    let (moving, mut known) = (states_of(facts.snapshot, &facts.moving), Samples::default());
    for (threads, own) in ranks_by(moving, |it| Some(&it.threads)) {
        for thread in threads.iter().filter(|it| !it.also_seen.is_empty()) {
            let samples = samples(facts.snapshot, thread, &mut known);
            let is_telling =
                thread.role == Role::Main || samples.iter().any(|it| it.call.is_some());
            if let Some(depth) = shared_depth(&samples).filter(|_| is_telling) {
                let places = &samples[0].places;
                let key = (places[..depth].to_vec(), places[depth].function.clone());
                let (ranks, all) = found.entry(key).or_default();
                ranks.insert_all(&own);
                all.extend(samples);
            }
        }
    }
    // Ranks that were only ever caught in one callee of a loop are in that loop too.
    found.sort_by(|a, _, b, _| a.0.len().cmp(&b.0.len()));
    let mut loops: Vec<(Vec<Place>, RankSet, Vec<Rc<Sample>>)> = Vec::new();
    for ((callers, _), (ranks, samples)) in found {
        let surrounds = |(outer, _, seen): &&mut (Vec<Place>, RankSet, Vec<Rc<Sample>>)| {
            let line = callers.get(outer.len());
            callers.starts_with(outer) && seen.iter().any(|it| it.places.get(outer.len()) == line)
        };
        match loops.iter_mut().find(surrounds) {
            Some((_, known, seen)) => {
                known.insert_all(&ranks);
                seen.extend(samples);
            }
            None => loops.push((callers, ranks, samples)),
        }
    }
    let loops = loops.into_iter().map(|(mut callers, ranks, samples)| Loop {
        ranks,
        steps: steps(&samples, callers.len()),
        caller: callers.pop(),
    });
    loops.sorted_by_key(|it| it.ranks.first()).collect()
}

fn samples<'a>(
    snapshot: &Snapshot,
    thread: &'a Thread,
    known: &mut Samples<'a>,
) -> Vec<Rc<Sample<'a>>> {
    let others = (thread.also_seen.iter()).map(|it| (Some(it.stack), it.call.as_deref()));
    let last = (thread.stack, thread.activity.call().map(|it| &*it.name));
    let samples = once(last).chain(others).filter_map(|(stack, call)| {
        let read = |&(stack, call): &_| {
            let path = user_path(snapshot, stack, call);
            (!path.places.is_empty()).then(|| {
                Rc::new(Sample {
                    places: path.places,
                    callee: path.callee,
                    call,
                })
            })
        };
        known.entry((stack?, call)).or_insert_with_key(read).clone()
    });
    samples.collect()
}

/// The depth of the innermost frame that all have: one function, called by the same lines.
fn shared_depth(samples: &[Rc<Sample>]) -> Option<usize> {
    let first = &samples
        .first()
        .filter(|_| samples.len() >= FEWEST_SAMPLES)?;
    let is_shared = |&depth: &usize| {
        samples.iter().all(|it| {
            it.places.get(depth).map(|it| &it.function) == Some(&first.places[depth].function)
                && (depth == 0 || it.places[depth - 1] == first.places[depth - 1])
        })
    };
    (0..first.places.len()).take_while(is_shared).last()
}

fn steps(samples: &[Rc<Sample>], depth: usize) -> Vec<LoopStep> {
    let mut calls: IndexMap<_, Vec<String>> = IndexMap::default();
    for sample in samples {
        let inner = sample.places.get(depth + 1);
        let callee = inner.map_or(&sample.callee, |it| &it.function);
        let beneath = calls.entry((&sample.places[depth], callee)).or_default();
        beneath.extend(inner.and(sample.call).map(String::from));
    }
    let steps = calls.into_iter().map(|((place, callee), calls)| LoopStep {
        place: place.clone(),
        callee: callee.clone(),
        calls: calls.into_iter().sorted().dedup().collect(),
    });
    steps.sorted_by_key(|it| it.place.line).collect()
}
