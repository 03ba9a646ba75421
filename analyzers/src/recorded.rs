//! Restates what recorders saw at the boundary of the library as what its queues must hold.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use snapshot::{
    Activity, Call, Certainty, CommId, Envelope, History, Operation, Peer, Rank, RankSet,
    RankState, Request, RequestId, SendMode, Snapshot, StackId, Tag, Wait,
};

use crate::matching::{Matcher, Outlook};
use crate::roll_call::is_synchronizing;
use crate::streams::{self, Findings};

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
    let mut restated = snapshot.clone();
    restated.ranks.iter_mut().for_each(discount);
    let found = streams::join(&restated);
    apply(&mut restated, &found);
    count_on_freed_communicators(&mut restated);
    narrow_waits(&mut restated, &found);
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

/// How one of several requests that a call needs stands.
#[derive(Clone, Copy, PartialEq)]
enum Prospect {
    /// It cannot have completed.
    Lacking,
    /// No partner is seen, but it may need none, or have had one.
    Doubtful,
    /// It may have completed, or be about to.
    Hopeful,
}

/// A call that needs several requests shows only that one of them has not completed.
fn narrow_waits(snapshot: &mut Snapshot, found: &Findings) {
    let matcher = Matcher::new(snapshot);
    let mut made_strict = HashSet::new();
    for (place, state) in snapshot.ranks.iter().enumerate() {
        let ids = history(state).into_iter().flat_map(|it| &it.made_strict);
        made_strict.extend(ids.map(|id| (place, id.0 as usize)));
    }
    let prospect = |slot: streams::Slot, request: &Request| {
        let has_partner =
            || matcher.outlook(snapshot.ranks[slot.0].rank, request) > Outlook::Unsure;
        let is_lacking = match &request.operation {
            _ if request.matched || has_partner() => return Prospect::Hopeful,
            Operation::Other | Operation::Send(_, SendMode::Buffered) => return Prospect::Hopeful,
            Operation::Receive(it) | Operation::Probe(it) => {
                it.comm.is_some_and(|comm| found.counted.contains(&comm))
            }
            Operation::Collective(name, _) => name.as_deref().is_some_and(is_synchronizing),
            Operation::Send(_, mode) => {
                found.untaken.contains(&slot)
                    && (*mode == SendMode::Synchronous || made_strict.contains(&slot))
            }
        };
        if is_lacking {
            Prospect::Lacking
        } else {
            Prospect::Doubtful
        }
    };
    let mut narrowed = Vec::new();
    for (place, state) in snapshot.ranks.iter().enumerate() {
        for (index, thread) in state.threads.iter().enumerate() {
            let (Some(mpi), Some(call)) = (&state.mpi, thread.activity.call()) else {
                continue;
            };
            let Wait::All(ids) = &call.wait else { continue };
            let those = |wanted| -> Vec<RequestId> {
                let of = |id: RequestId| Some(prospect((place, id.0 as usize), mpi.request(id)?));
                let all = ids.iter().copied();
                all.filter(|&id| of(id) == Some(wanted)).collect()
            };
            let (lacking, doubtful) = (those(Prospect::Lacking), those(Prospect::Doubtful));
            let mut call = call.clone();
            if !lacking.is_empty() {
                call.wait = Wait::All(lacking);
            } else if !doubtful.is_empty() && ids.len() > 1 {
                if doubtful.len() < ids.len() {
                    call.certainty = Certainty::Inferred;
                }
                call.wait = Wait::Any(doubtful);
            }
            narrowed.push((place, index, call));
        }
    }
    for (place, index, call) in narrowed {
        snapshot.ranks[place].threads[index].activity = Activity::Mpi(call.into());
    }
}
