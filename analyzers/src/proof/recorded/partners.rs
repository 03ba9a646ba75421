//! Asks the library beneath a recorder which partners a collective waits for. No standard says that
//! a neighbour, a member of a group or a leader cannot have left, so only the library can bind it.

use std::sync::Arc;

use itertools::Itertools;
use snapshot::shared::Request;
use snapshot::{
    Activity, Collective, Motion, Operation, Partners, Rank, RankSet, RankState, Snapshot, Thread,
    Wait, calls,
};

use super::library::Library;
use crate::facts::{CollectiveOp, requests_of};

/// Tells each recorded call whom its steps wait for, and marks the requests that are held.
pub fn name_awaited(snapshot: &mut Snapshot, library: &Library) {
    let has_partners = |state: &&mut RankState| {
        let calls = state.threads.iter().filter_map(|it| it.activity.call());
        let mut blocking = calls.map(|call| &call.wait);
        let mut started = requests_of(state).iter().map(|it| &it.operation);
        blocking.any(|it| matches!(it, Wait::Collective(part) if part.partners.is_some()))
            || started
                .any(|it| matches!(it, Operation::Collective(_, part) if part.partners.is_some()))
    };
    for state in snapshot.ranks.iter_mut().filter(has_partners) {
        let rank = state.rank;
        for thread in &mut state.threads {
            if let Activity::Mpi(call) = &mut thread.activity
                && matches!(&call.wait, Wait::Collective(part) if part.partners.is_some())
                && let Wait::Collective(part) = &mut Arc::make_mut(call).wait
            {
                let own = threads(library, rank).find(|it| it.tid == thread.tid);
                name(
                    part,
                    rank,
                    &own.map_or(Vec::new(), |it| steps_of(library, rank, it)),
                );
            }
        }
        let requests = state.mpi.iter_mut().flat_map(|it| &mut it.requests);
        let started = requests.filter(|it| matches!(it.operation, Operation::Collective(..)));
        // The library's nonblocking collectives have no names to tell several apart by.
        if let Ok(request) = started.exactly_one()
            && let Operation::Collective(_, part) = &mut request.operation
            && part.partners.is_some()
        {
            let parts = library
                .requests(rank)
                .iter()
                .flat_map(|it| match &it.operation {
                    Operation::Collective(_, part) => steps(library, rank, part),
                    _ => Vec::new(),
                });
            let steps = parts.collect_vec();
            name(part, rank, &steps);
            request.unmatched = held_by(library, rank, &steps).is_some();
        }
    }
}

fn name(part: &mut Collective, rank: Rank, steps: &[&Request]) {
    if let Some(partners) = &mut part.partners {
        partners.awaited = peers_of(rank, steps);
    }
}

fn peers_of(rank: Rank, steps: &[&Request]) -> RankSet {
    let steps = steps.iter().map(|it| it.of(rank)).collect_vec();
    Partners::shown_by(steps.iter()).awaited
}

/// Whether every member of a recorded, blocking operation waits there for one that it lacks.
pub fn is_held(library: &Library, op: &CollectiveOp) -> bool {
    let is_its = |thread: &&Thread| {
        let call = thread.activity.call();
        call.is_some_and(|it| Some(calls::plain(&it.name)) == op.name.as_deref())
    };
    let is_party = |rank| op.present.contains(rank) || op.absent.contains(rank);
    let holds = |rank, thread: &Thread| {
        let peers = held_by(library, rank, &steps_of(library, rank, thread));
        thread.motion == Motion::Settled && peers.is_some_and(|it| it.iter().all(is_party))
    };
    let waits = |rank| {
        let mut own = threads(library, rank).filter(is_its).peekable();
        own.peek().is_some() && own.all(|it| holds(rank, it))
    };
    library.is_frozen || op.present.iter().all(waits)
}

/// The peers of some steps, if each is known and none can complete until its peer acts.
fn held_by(library: &Library, rank: Rank, steps: &[&Request]) -> Option<RankSet> {
    let peers = peers_of(rank, steps);
    let is_held = steps.iter().all(|it| library.lacks_a_partner(rank, it));
    (is_held && !peers.is_empty()).then_some(peers)
}

fn threads<'a>(library: &Library<'a>, rank: Rank) -> impl Iterator<Item = &'a Thread> + use<'a> {
    let state = library.facts.snapshot.rank(rank);
    state.into_iter().flat_map(|it| &it.threads)
}

fn steps_of<'a>(library: &Library<'a>, rank: Rank, thread: &Thread) -> Vec<&'a Request> {
    match thread.activity.call().map(|it| &it.wait) {
        Some(Wait::Collective(part)) => steps(library, rank, part),
        _ => Vec::new(),
    }
}

fn steps<'a>(library: &Library<'a>, rank: Rank, part: &Collective) -> Vec<&'a Request> {
    let all = library.requests(rank);
    let steps = part.steps.iter().map(|id| all.get(id.0 as usize));
    Option::from_iter(steps).unwrap_or_default()
}
