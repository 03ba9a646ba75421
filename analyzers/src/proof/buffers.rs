//! Guesses which sends a call that empties a buffer waits for, where no library has told.
//!
//! A guess binds nothing. It only shows where the wait is likely to lead.

use std::sync::Arc;

use snapshot::calls::{self, Kind};
use snapshot::shared::{PastCall, Request};
use snapshot::{
    Activity, Certainty, Envelope, Operation, Peer, PeerRule, RankState, RequestId, SendMode,
    Snapshot, Thread, Wait,
};

use crate::facts::{HashMap, unreceived_at};

fn is_unread(thread: &Thread) -> bool {
    let call = thread.activity.call();
    call.is_some_and(|it| it.wait == Wait::Unknown && it.properties().kind == Kind::EmptyBuffer)
}

pub fn has_unread_call(snapshot: &Snapshot) -> bool {
    snapshot
        .one_of_each()
        .any(|it| it.threads.iter().any(is_unread))
}

/// Has each such call wait for its rank's messages that lie unreceived.
pub fn guess_waits(snapshot: &mut Snapshot) {
    if !has_unread_call(snapshot) {
        return;
    }
    let mut sent: HashMap<Peer, Vec<Envelope>> = HashMap::default();
    for state in &snapshot.ranks {
        for message in unreceived_at(state)
            .iter()
            .filter(|it| !it.internal && !it.eager)
        {
            let envelope = message.envelope.of(state.rank);
            sent.entry(envelope.peer).or_default().push(Envelope {
                peer: Peer::Rank(state.rank),
                ..envelope
            });
        }
    }
    for state in &mut snapshot.ranks {
        let Some(index) = state.threads.iter().position(is_unread) else {
            continue;
        };
        let Some(messages) = sent.remove(&Peer::Rank(state.rank)) else {
            continue;
        };
        let sends = likely_sends(state, messages);
        let ids = add_requests(state, sends);
        if let Activity::Mpi(call) = &mut state.threads[index].activity {
            let call = Arc::make_mut(call);
            (call.wait, call.certainty) = (Wait::All(ids), Certainty::Inferred);
        }
    }
}

/// Those that the rank is remembered to have buffered, or else all.
fn likely_sends(state: &RankState, messages: Vec<Envelope>) -> Vec<Request> {
    let is_buffered = |past: &&PastCall| {
        let call = calls::of(&past.name);
        call.starts.unwrap_or(call.kind) == Kind::Send(SendMode::Buffered)
    };
    let past = state.history().into_iter().flat_map(|it| &it.calls);
    let sites = past.filter(is_buffered).map(|it| {
        let peer = it.peer.map(|it| it.of(state.rank));
        ((it.comm, peer, it.tag), it.site)
    });
    let sites: HashMap<_, _> = sites.collect();
    let site = |it: &Envelope| sites.get(&(it.comm, Some(it.peer), Some(it.tag)));
    let is_any_known = messages.iter().any(|it| site(it).is_some());
    let likely = messages
        .iter()
        .filter(|it| !is_any_known || site(it).is_some());
    let send = |envelope: &Envelope| Request {
        posted_at: site(envelope).copied().flatten(),
        ..Request::new(Operation::Send(
            envelope.map_peers(&PeerRule::from),
            SendMode::FromBuffer,
        ))
    };
    likely.map(send).collect()
}

pub fn add_requests(state: &mut RankState, added: Vec<Request>) -> Vec<RequestId> {
    let requests = &mut state.mpi.get_or_insert_default().requests;
    let first = requests.len() as u32;
    requests.extend(added);
    (first..requests.len() as u32).map(RequestId).collect()
}
