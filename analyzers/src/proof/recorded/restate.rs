//! Restates what recorders saw at the boundary of the library as what its queues must hold.

use std::collections::HashMap;
use std::mem::take;

use itertools::Itertools;
use snapshot::{
    Activity, Call, Certainty, CommId, PeerRule, RankState, Record, Snapshot, Thread, Variants,
    Wait, edit_records,
};

use super::buffers::adopt_waits;
use super::calls::{narrow_waits, release_unshown_waits};
use super::library::{Library, without_recorders};
use super::partners::name_awaited;
use crate::facts::{Awaited, Facts, MessageCounts, requests_of};
use crate::proof::buffers::{guess_waits, has_unread_call};
use crate::proof::rest::{index_of, is_deadlocked};

/// `None` if the snapshot can be read as it is.
pub fn restate(snapshot: &Snapshot) -> Option<Snapshot> {
    let mut restated = match snapshot.ranks.iter().find_map(|it| it.history()) {
        Some(_) => most_telling(snapshot),
        None => has_unread_call(snapshot).then(|| snapshot.clone())?,
    };
    guess_waits(&mut restated);
    Some(restated)
}

/// The job as its recorders saw it, unless the libraries alone show more. So a recorded job never
/// gets a weaker verdict than it would without recorders.
fn most_telling(snapshot: &Snapshot) -> Snapshot {
    let restated = by_recorders(snapshot, without_recorders(snapshot).as_ref());
    let histories = || snapshot.one_of_each().filter_map(|it| it.history());
    if histories().all(|it| it.underlying.is_none()) {
        return restated;
    }
    let (has_lost_count, is_proved) = (
        histories().any(|it| !it.is_counted),
        is_deadlocked(&restated),
    );
    // It is made again rather than kept, since it would lie beside the graph of that proof.
    let unrecorded = (has_lost_count || !is_proved).then(|| without_recorders(snapshot));
    let shows_more = |unrecorded: &Snapshot| {
        // A recorder lists no communicator that reaches beyond its own world.
        let tells_more = || {
            waits_across_worlds(unrecorded)
                || reads_more_waits(unrecorded, &restated, has_lost_count)
        };
        is_deadlocked(unrecorded) || (!is_proved && tells_more())
    };
    unrecorded.flatten().filter(shows_more).unwrap_or(restated)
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
    edit_records(&mut restated.ranks, discount);
    let mut counts = MessageCounts::new(&restated);
    apply(&mut restated, &mut counts);
    count_on_freed_communicators(&mut restated);
    let Some(snapshot) = unrecorded else {
        narrow_waits(&mut restated, &counts, None);
        return restated;
    };
    let index = &index_of(snapshot);
    let library = Library::new(Facts { snapshot, index });
    mark_unmatched(&mut restated, &library);
    name_awaited(&mut restated, &library);
    adopt_waits(&mut restated, &library);
    narrow_waits(&mut restated, &counts, Some(&library));
    release_unshown_waits(&mut restated, &library);
    restated
}

fn calls(state: &mut Record) -> impl Iterator<Item = &mut Call> {
    let threads = state.threads.iter_mut();
    threads.filter_map(|thread| match &mut thread.activity {
        Activity::Mpi(call) => Some(std::sync::Arc::make_mut(call)),
        _ => None,
    })
}

/// Sets aside what cannot be compared with the records of the other ranks.
fn discount(state: &mut Record) {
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

fn apply(snapshot: &mut Snapshot, counts: &mut MessageCounts) {
    let mut matched = take(&mut counts.matched).into_iter().peekable();
    let mut unreceived = take(&mut counts.unreceived).into_iter().peekable();
    let (mut variants, size) = (Variants::default(), snapshot.job.size);
    for (place, state) in (0..).zip(&mut snapshot.ranks) {
        let rank = state.rank;
        let matched = matched.peeking_take_while(|it| it.0 == place);
        let unreceived = unreceived.peeking_take_while(|it| it.0 == rank);
        let rule = |sender| PeerRule::moving(rank, sender, size);
        let change = (
            matched.map(|it| it.1 as usize).collect_vec(),
            unreceived.map(|it| it.1.map_peers(&rule)).collect_vec(),
        );
        if change == Default::default() {
            continue;
        }
        variants.change(state, change, |record, (matched, unreceived)| {
            let Some(mpi) = &mut record.mpi else { return };
            (matched.iter()).for_each(|&it| mpi.requests[it].matched = true);
            if !unreceived.is_empty() {
                mpi.unexpected.get_or_insert_default().extend(unreceived);
            }
        });
    }
}

fn mark_unmatched(snapshot: &mut Snapshot, library: &Library) {
    let mut variants = Variants::default();
    for state in &mut snapshot.ranks {
        let unmatched = library.unmatched(state.rank, requests_of(state));
        variants.change(state, unmatched, |record, unmatched| {
            let Some(mpi) = &mut record.mpi else { return };
            (unmatched.iter()).for_each(|&it| mpi.requests[it].unmatched = true);
        });
    }
}

fn count_on_freed_communicators(snapshot: &mut Snapshot) {
    let all = (0..).map(CommId).zip(&snapshot.communicators);
    let by_context: HashMap<_, _> = all.into_group_map_by(|(_, comm)| comm.context);
    let mut variants = Variants::default();
    for state in &mut snapshot.ranks {
        let find = |&(context, count): &(u64, u64)| {
            let mut namesakes = by_context.get(&context)?.iter();
            let &(id, _) = namesakes.find(|(_, comm)| comm.members.contains(state.rank))?;
            Some((id, count))
        };
        let freed = state.history().into_iter().flat_map(|it| &it.freed);
        let found = freed.filter_map(find).collect_vec();
        variants.change(state, found, |record, found| {
            let counts = record
                .mpi
                .as_mut()
                .and_then(|it| it.collectives_entered.as_mut());
            counts.into_iter().for_each(|it| it.extend(found));
        });
    }
}
