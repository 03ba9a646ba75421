//! One rank's stack and queues, for the views that do not merge ranks.

use std::collections::HashSet;
use std::ops::Range;

use analyzers::Endpoint;
use snapshot::{Envelope, Frame, Owner, Peer, RankState, RequestId, Tag, Wait};

/// The frames from `main` on, if it is there.
pub fn from_main(frames: &[&Frame]) -> Range<usize> {
    let is_main = |frame: &&Frame| frame.function.as_deref() == Some("main");
    frames.iter().position(is_main).unwrap_or(0)..frames.len()
}

/// The frames up to the MPI call. Those beyond differ from one moment to the next, unless the
/// library has called the program back.
pub fn up_to_mpi(frames: &[&Frame]) -> Range<usize> {
    // A thread of the library's own has made no call to stop at.
    if frames.iter().all(|frame| frame.owner != Owner::User) {
        return 0..frames.len();
    }
    let is_source = |frame: &&Frame| frame.owner == Owner::User && frame.line.is_some();
    let last_source = frames.iter().rposition(is_source).unwrap_or(0);
    let entry = (last_source..frames.len()).find(|&depth| frames[depth].owner == Owner::Mpi);
    0..entry.map_or(frames.len(), |depth| depth + 1)
}

/// The program's pending sends and receives, and the messages that lie unreceived. With each,
/// whether a call waits for it.
pub fn queued(state: &RankState) -> Vec<(Endpoint, bool)> {
    let Some(mpi) = &state.mpi else {
        return Vec::new();
    };
    let calls = state.threads.iter().filter_map(|it| it.activity.call());
    let awaited = calls.flat_map(|call| match &call.wait {
        Wait::All(ids) | Wait::Any(ids) => &ids[..],
        _ => &[],
    });
    let awaited: HashSet<&RequestId> = awaited.collect();
    let requests = (0..).zip(&mpi.requests).filter_map(|(id, request)| {
        let end = Endpoint::of_request(state.rank, request)?;
        Some((end, awaited.contains(&RequestId(id))))
    });
    let messages = mpi.unexpected.iter().flatten();
    let messages = messages.map(|it| (Endpoint::of_message(state.rank, it), false));
    let all = requests.chain(messages);
    all.filter(|(end, _)| !end.internal).collect()
}

/// Whether [`queued`] lacks nothing.
pub fn has_whole_queues(state: &RankState) -> bool {
    (state.mpi.as_ref()).is_some_and(|mpi| mpi.requests_complete && mpi.unexpected.is_some())
}

pub fn peer_and_tag(envelope: &Envelope) -> (String, String) {
    let peer = match envelope.peer {
        Peer::Rank(rank) => rank.to_string(),
        Peer::Any => "ANY".into(),
        Peer::Outsider | Peer::Foreign(_) | Peer::Unknown => "?".into(),
    };
    let tag = match envelope.tag {
        Tag::Value(tag) => tag.to_string(),
        Tag::Any => "ANY".into(),
        Tag::Unknown => "?".into(),
    };
    (peer, tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_of_the_programs_ends_a_stack() {
        use Owner::{Mpi, System, User};
        for (owners, kept) in [
            ([User, Mpi, Mpi, System], 2),
            ([System, Mpi, Mpi, System], 4),
        ] {
            let frames = owners.map(|owner| Frame {
                owner,
                ..Frame::default()
            });
            assert_eq!(up_to_mpi(&frames.each_ref()), 0..kept);
        }
    }
}
