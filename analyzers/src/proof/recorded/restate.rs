//! Restates what recorders saw at the boundary of the library as what its queues must hold.

use std::collections::HashMap;

use itertools::Itertools;
use snapshot::{Activity, Call, Certainty, CommId, RankState, Snapshot, Thread, Wait};

use super::buffers::adopt_waits;
use super::calls::{narrow_waits, release_unshown_waits};
use super::library::{Library, without_recorders};
use super::partners::name_awaited;
use crate::facts::{Awaited, Facts, MessageCounts, requests_of};
use crate::proof::buffers::{guess_waits, has_unread_call};
use crate::proof::rest::{index_of, is_deadlocked};

/// `None` if the snapshot can be read as it is.
pub fn restate(snapshot: &Snapshot) -> Option<Snapshot> {
    let mut restated = match snapshot.ranks.iter().find_map(RankState::history) {
        Some(_) => most_telling(snapshot),
        None => has_unread_call(snapshot).then(|| snapshot.clone())?,
    };
    guess_waits(&mut restated);
    Some(restated)
}

/// The job as its recorders saw it, unless the libraries alone show more. So a recorded job never
/// gets a weaker verdict than it would without recorders.
fn most_telling(snapshot: &Snapshot) -> Snapshot {
    let unrecorded = without_recorders(snapshot);
    let restated = by_recorders(snapshot, unrecorded.as_ref());
    let Some(unrecorded) = unrecorded else {
        return restated;
    };
    let mut histories = snapshot.ranks.iter().filter_map(RankState::history);
    let has_lost_count = histories.any(|it| !it.is_counted);
    let shows_more = match is_deadlocked(&restated) {
        true => has_lost_count && is_deadlocked(&unrecorded),
        // A recorder lists no communicator that reaches beyond its own world.
        false => {
            is_deadlocked(&unrecorded)
                || waits_across_worlds(&unrecorded)
                || reads_more_waits(&unrecorded, &restated, has_lost_count)
        }
    };
    if shows_more { unrecorded } else { restated }
}

/// Whether the libraries tell every wait that the recorders do, and more or more firmly.
fn reads_more_waits(unrecorded: &Snapshot, recorded: &Snapshot, has_lost_count: bool) -> bool {
    let is_read = |state: &RankState, thread: &Thread| {
        let call = thread.activity.call().filter(|it| it.properties().blocks());
        call.is_some_and(|it| it.wait != Wait::Unknown && !Awaited::by(state, thread).has_unread())
    };
    let mut adds = has_lost_count;
    for (own, seen) in unrecorded.ranks.iter().zip(&recorded.ranks) {
        if seen.mpi.is_some() && !own.mpi.as_ref().is_some_and(|it| it.requests_complete) {
            return false;
        }
        for (one, other) in own.threads.iter().zip(&seen.threads) {
            match (is_read(own, one), is_read(seen, other)) {
                (false, true) => return false,
                (true, false) => adds = true,
                _ => {}
            }
        }
    }
    adds
}

fn waits_across_worlds(snapshot: &Snapshot) -> bool {
    let job = &snapshot.job;
    let is_across = |comm: Option<CommId>| {
        let comm = comm.and_then(|id| snapshot.communicator(id));
        comm.is_some_and(|it| it.has_outsiders || job.spans_worlds(&it.members))
    };
    let waits = |state: &RankState| {
        let mut calls = state.threads.iter().filter_map(|it| it.activity.call());
        let mut requests = requests_of(state).iter();
        calls.any(|call| matches!(&call.wait, Wait::Collective(part) if is_across(part.comm)))
            || requests.any(|it| it.operation.envelope().is_some_and(|it| is_across(it.comm)))
    };
    !job.spawned.is_empty() && snapshot.ranks.iter().any(waits)
}

fn by_recorders(snapshot: &Snapshot, unrecorded: Option<&Snapshot>) -> Snapshot {
    let mut restated = snapshot.clone();
    restated.ranks.iter_mut().for_each(discount);
    let counts = MessageCounts::new(&restated);
    apply(&mut restated, &counts);
    count_on_freed_communicators(&mut restated);
    let Some(snapshot) = unrecorded else {
        narrow_waits(&mut restated, &counts, None);
        return restated;
    };
    let index = &index_of(snapshot);
    let library = Library::new(Facts { snapshot, index });
    for state in &mut restated.ranks {
        if let Some(mpi) = &mut state.mpi {
            library.mark_unmatched(state.rank, &mut mpi.requests);
        }
    }
    name_awaited(&mut restated, &library);
    adopt_waits(&mut restated, &library);
    narrow_waits(&mut restated, &counts, Some(&library));
    release_unshown_waits(&mut restated, &library);
    restated
}

fn calls(state: &mut RankState) -> impl Iterator<Item = &mut Call> {
    let threads = state.threads.iter_mut();
    threads.filter_map(|thread| match &mut thread.activity {
        Activity::Mpi(call) => Some(std::sync::Arc::make_mut(call)),
        _ => None,
    })
}

/// Sets aside what cannot be compared with the records of the other ranks.
fn discount(state: &mut RankState) {
    match state.history().map(|history| history.is_counted) {
        Some(true) => {}
        Some(false) => {
            for call in calls(state) {
                if matches!(call.wait, Wait::All(_) | Wait::Any(_)) {
                    call.certainty = Certainty::Inferred;
                }
            }
            (state.mpi.iter_mut()).for_each(|mpi| mpi.requests_complete = false);
        }
        // The library numbers communicators otherwise than a recorder does.
        None => {
            calls(state).for_each(|call| call.wait = Wait::Unknown);
            state.mpi = None;
        }
    }
}

fn apply(snapshot: &mut Snapshot, counts: &MessageCounts) {
    for &(place, index) in &counts.matched {
        if let Some(mpi) = &mut snapshot.ranks[place].mpi {
            mpi.requests[index].matched = true;
        }
    }
    for &(to, message) in &counts.unreceived {
        if let Some(place) = snapshot.place_of(to)
            && let Some(mpi) = &mut snapshot.ranks[place].mpi
        {
            mpi.unexpected.get_or_insert_default().push(message);
        }
    }
}

fn count_on_freed_communicators(snapshot: &mut Snapshot) {
    let all = (0..).map(CommId).zip(&snapshot.communicators);
    let by_context: HashMap<_, _> = all.into_group_map_by(|(_, comm)| comm.context);
    for state in &mut snapshot.ranks {
        let Some(mpi) = &mut state.mpi else { continue };
        for (context, count) in mpi.history.iter().flat_map(|it| &it.freed) {
            let mut namesakes = by_context.get(context).into_iter().flatten();
            let own = namesakes.find(|(_, comm)| comm.members.contains(state.rank));
            if let (Some(&(id, _)), Some(counts)) = (own, &mut mpi.collectives_entered) {
                counts.push((id, *count));
            }
        }
    }
}
