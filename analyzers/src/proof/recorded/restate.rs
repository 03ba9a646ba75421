//! Restates what recorders saw at the boundary of the library as what its queues must hold.

use std::borrow::Cow;
use std::collections::HashMap;

use itertools::Itertools;
use snapshot::{
    Activity, Call, Certainty, CommId, Envelope, History, Peer, Rank, RankSet, RankState, Snapshot,
    StackId, Tag, Wait,
};

use crate::facts::message_counts::{self, Findings};
use crate::proof::recorded::calls;
use crate::proof::recorded::library::Library;

pub fn history(state: &RankState) -> Option<&History> {
    state.mpi.as_ref()?.history.as_deref()
}

/// The recorded ranks whose TCP connections hold undelivered bytes. These may be the library's own
/// traffic, which no recorder counts.
pub fn backlogged(snapshot: &Snapshot) -> RankSet {
    let ranks = snapshot.backlogs.iter().map(|backlog| backlog.rank);
    ranks
        .filter(|&rank| snapshot.rank(rank).and_then(history).is_some())
        .collect()
}

/// Where the latest message of a tag was sent, by its sender, receiver and communicator.
pub struct Senders(HashMap<(Peer, Rank, Option<CommId>, Tag), StackId>);

impl Senders {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut sites = HashMap::new();
        for state in &snapshot.ranks {
            for flow in history(state).into_iter().flat_map(|it| &it.sent) {
                let key = (
                    Peer::Rank(state.rank),
                    flow.peer,
                    Some(flow.comm),
                    Tag::Value(flow.last_tag),
                );
                sites.extend(flow.last_site.map(|site| (key, site)));
            }
        }
        Self(sites)
    }

    pub fn site(&self, receiver: Rank, message: &Envelope) -> Option<StackId> {
        self.0
            .get(&(message.peer, receiver, message.comm, message.tag))
            .copied()
    }
}

pub fn restate(snapshot: &Snapshot) -> Cow<'_, Snapshot> {
    if snapshot.ranks.iter().all(|state| history(state).is_none()) {
        return Cow::Borrowed(snapshot);
    }
    let view = crate::proof::recorded::library::view(snapshot);
    // A recorder that has lost count proves little, but the library's queues may prove the rest.
    let has_lost_count = snapshot
        .ranks
        .iter()
        .filter_map(history)
        .any(|it| !it.is_counted);
    let view = match view {
        Some(view) if has_lost_count && crate::proof::waits::is_deadlocked(&view) => {
            return Cow::Owned(view);
        }
        view => view,
    };
    let mut restated = snapshot.clone();
    restated.ranks.iter_mut().for_each(discount);
    let found = streams::join(&restated);
    apply(&mut restated, &found);
    count_on_freed_communicators(&mut restated);
    let library = view.as_ref().map(Library::new);
    for state in &mut restated.ranks {
        if let (Some(library), Some(mpi)) = (&library, &mut state.mpi) {
            library.mark_unmatched(state.rank, &mut mpi.requests);
        }
    }
    binding::narrow_waits(&mut restated, &found, library.as_ref());
    if let Some(library) = &library {
        binding::doubt_unshown_waits(&mut restated, library);
    }
    Cow::Owned(restated)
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
    match history(state).map(|history| history.is_counted) {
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

fn apply(snapshot: &mut Snapshot, found: &Findings) {
    for &(place, index) in &found.matched {
        if let Some(mpi) = &mut snapshot.ranks[place].mpi {
            mpi.requests[index].matched = true;
        }
    }
    for &(to, message) in &found.unreceived {
        if let Ok(place) = snapshot.ranks.binary_search_by_key(&to, |state| state.rank)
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
