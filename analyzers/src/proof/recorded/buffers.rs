//! A recorder sees a buffered send end at once. The library shows which of them a later call awaits.

use std::sync::Arc;

use itertools::Itertools;
use snapshot::shared::{Flow, Request};
use snapshot::{Activity, Operation, Peer, RankState, SendMode, Snapshot, TAG_LANES, Tag, Wait};

use super::library::Library;
use crate::proof::buffers::add_requests;

/// Gives each call that empties a buffer the sends that the library shows it to wait for.
pub fn adopt_waits(snapshot: &mut Snapshot, library: &Library) {
    for place in 0..snapshot.ranks.len() {
        for index in 0..snapshot.ranks[place].threads.len() {
            let state = &snapshot.ranks[place];
            let call = state.threads[index].activity.call();
            let empties = call.is_some_and(|it| it.properties().empties_a_buffer());
            let shown = (empties && state.history().is_some())
                .then(|| library.awaited_requests(state.rank, index));
            let Some((sends, needs_all)) = shown.flatten() else {
                continue;
            };
            let sends = sends.into_iter().map(|it| as_recorded(snapshot, state, it));
            let (sends, state) = (sends.collect(), &mut snapshot.ranks[place]);
            let ids = add_requests(state, sends);
            if let Activity::Mpi(call) = &mut state.threads[index].activity {
                Arc::make_mut(call).wait = if needs_all {
                    Wait::All(ids)
                } else {
                    Wait::Any(ids)
                };
            }
        }
    }
}

/// With the recorder's communicator and line, where its counts leave no choice.
fn as_recorded(snapshot: &Snapshot, sender: &RankState, mut send: Request) -> Request {
    let Operation::Send(envelope, mode) = &mut send.operation else {
        return send;
    };
    *mode = SendMode::FromBuffer;
    let members = |comm| snapshot.communicator(comm).map(|it| &it.members);
    let is_latest = |flow: &Flow| match envelope.tag {
        Tag::Value(tag) => (flow.last_tag, flow.last_bytes) == (tag, envelope.bytes),
        _ => flow.last_bytes == envelope.bytes,
    };
    let fits = |flow: &&Flow| {
        Peer::Rank(flow.peer.of(sender.rank)) == envelope.peer.of(sender.rank)
            && (envelope.comm).is_none_or(|it| members(it) == members(flow.comm))
            && match envelope.tag {
                Tag::Value(tag) => flow.last_tag % TAG_LANES == tag % TAG_LANES,
                _ => is_latest(flow),
            }
    };
    if let Ok(flow) = sender.sent().iter().filter(fits).exactly_one() {
        if is_latest(flow) {
            (envelope.tag, send.posted_at) = (Tag::Value(flow.last_tag), flow.last_site);
        }
        envelope.comm = Some(flow.comm);
    }
    send
}
