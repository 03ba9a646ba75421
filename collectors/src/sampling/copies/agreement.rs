//! Puts together what the copies of a host's ranks said. The readings must be of one moment.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use snapshot::{
    Certainty, CommId, Envelope, Operation, Peer, Rank, RankSet, Request, SendMode, Tag, Wait,
};

use crate::mpi::Reading;
use crate::mpi::common::{fill_in, is_whole, may_be};
use crate::sampling::sample::RankSample;

/// What names a communicator across ranks.
type Identity = (u64, RankSet);

fn identity(reading: &Reading, id: CommId) -> Option<Identity> {
    let comm = reading.communicators.get(id.0 as usize)?;
    Some((comm.context, comm.members.clone()))
}

fn id_of(reading: &Reading, (context, members): &Identity) -> Option<CommId> {
    let mut all = reading.communicators.iter();
    let place = all.position(|it| it.context == *context && it.members == *members)?;
    Some(CommId(place as u32))
}

/// A context was learned, and one collective that is taken for two would fake a deadlock. So its
/// communicator is certain only if all members know it by that context.
pub(super) fn doubt_lone_contexts(samples: &mut [(Rank, &mut RankSample)]) {
    let mut known: HashMap<Identity, RankSet> = HashMap::new();
    let mut listing = RankSet::new();
    for (rank, sample) in samples.iter() {
        for comm in sample
            .library_reading()
            .iter()
            .flat_map(|it| &it.communicators)
        {
            known
                .entry((comm.context, comm.members.clone()))
                .or_default()
                .insert(*rank);
            listing.insert(*rank);
        }
    }
    let is_agreed = |it: &Identity| it.1.intersection(&listing).is_subset(&known[it]);
    let lone: HashSet<_> = known.keys().filter(|it| !is_agreed(it)).collect();
    for (_, sample) in samples.iter_mut().filter(|_| !lone.is_empty()) {
        let (Some(reading), calls) = sample.library_state() else {
            continue;
        };
        for call in calls {
            if let Wait::Collective(part) = &call.call.wait
                && let Some(own) = part.comm.and_then(|id| identity(reading, id))
                && lone.contains(&(own.0 & crate::mpi::copy::CONTEXT_BITS, own.1))
            {
                call.call.certainty = Certainty::Inferred;
            }
        }
    }
}

/// Completes each send that shows only a part of its envelope, if what lies unreceived leaves no
/// choice. That is certain only in a job at rest, where every pending send lies at its receiver.
pub(super) fn label_sends(samples: &mut [(Rank, &mut RankSample)], is_job_at_rest: bool) {
    let mut from: HashMap<Peer, Vec<(Identity, Envelope)>> = HashMap::new();
    let mut unlisted = HashSet::new();
    for (receiver, sample) in samples.iter() {
        let Some(reading) = sample.library_reading() else {
            continue;
        };
        unlisted.extend(
            reading
                .state
                .unexpected
                .is_none()
                .then_some(Peer::Rank(*receiver)),
        );
        for message in reading.state.unexpected.iter().flatten() {
            let sent = Envelope {
                peer: Peer::Rank(*receiver),
                ..message.envelope
            };
            let comm = sent.comm.and_then(|id| identity(reading, id));
            from.entry(message.envelope.peer)
                .or_default()
                .extend(comm.map(|it| (it, sent)));
        }
    }
    for (sender, sample) in samples {
        if let (Some(reading), _) = sample.library_state() {
            let messages = from.remove(&Peer::Rank(*sender)).unwrap_or_default();
            let own = |(comm, sent): &(Identity, Envelope)| Envelope {
                comm: id_of(reading, comm),
                ..*sent
            };
            let messages = messages.iter().map(own).collect_vec();
            for request in &mut reading.state.requests {
                doubt_learned_peer(request, &messages, &unlisted);
                if !is_job_at_rest
                    && matches!(&request.operation, Operation::Send(it, _) if !is_whole(it))
                {
                    request.certainty = Certainty::Inferred;
                }
            }
            let sends =
                reading
                    .state
                    .requests
                    .iter_mut()
                    .filter_map(|it| match &mut it.operation {
                        Operation::Send(envelope, _) => Some(envelope),
                        _ => None,
                    });
            label(sends.collect(), messages);
        }
    }
}

/// A library has more ways to send than were tried, and one may leave an earlier peer in place.
/// `unlisted` are the ranks that could hold the send's message unseen.
fn doubt_learned_peer(request: &mut Request, messages: &[Envelope], unlisted: &HashSet<Peer>) {
    let is_held = |send: &Envelope| messages.iter().any(|it| may_be(it, send));
    if let Operation::Send(send, SendMode::Unknown) = &mut request.operation
        && is_whole(send)
        && !is_held(send)
        && !unlisted.contains(&send.peer)
    {
        let peer = Peer::Unknown;
        match is_held(&Envelope { peer, ..*send }) {
            true => send.peer = peer,
            false => request.certainty = Certainty::Inferred,
        }
    }
}

/// A request that lacks its tag may keep the destination of an earlier send, so that counts only
/// where a message bears it out.
fn label(sends: Vec<&mut Envelope>, mut messages: Vec<Envelope>) {
    let (whole, partial) = sends.into_iter().partition(|it| is_whole(it));
    assign(whole, &mut messages);
    let mut rest = assign(partial, &mut messages);
    for send in rest.iter_mut().filter(|it| it.tag == Tag::Unknown) {
        send.peer = Peer::Unknown;
    }
    assign(rest, &mut messages);
}

/// Takes out the messages that fit, and gives the sends for which there is none.
fn assign<'a>(sends: Vec<&'a mut Envelope>, messages: &mut Vec<Envelope>) -> Vec<&'a mut Envelope> {
    let mut groups: IndexMap<Envelope, Vec<_>> = IndexMap::new();
    for send in sends {
        groups.entry(*send).or_default().push(send);
    }
    let mut rest = Vec::new();
    for (known, alike) in groups {
        let fitting = messages
            .extract_if(.., |it| may_be(it, &known))
            .collect_vec();
        // Any of them may have been short enough to go out, and have no pending send.
        let is_plain = fitting.len() <= alike.len() || fitting.iter().all_equal();
        let mut alike = alike.into_iter();
        for (message, send) in fitting.iter().zip(&mut alike).filter(|_| is_plain) {
            fill_in(send, message);
            send.bytes = send.bytes.or(message.bytes);
        }
        rest.extend(alike);
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to(peer: Option<u32>, tag: Option<i32>) -> Envelope {
        Envelope {
            comm: Some(CommId(0)),
            peer: peer.map_or(Peer::Unknown, |it| Peer::Rank(Rank(it))),
            tag: tag.map_or(Tag::Unknown, Tag::Value),
            bytes: None,
        }
    }

    fn labelled(send: Envelope, messages: &[Envelope]) -> (Envelope, Certainty) {
        let mut request = Request::new(Operation::Send(send, SendMode::Unknown));
        doubt_learned_peer(&mut request, messages, &HashSet::new());
        let mut send = *request.operation.envelope().unwrap();
        label(vec![&mut send], messages.to_vec());
        (send, request.certainty)
    }

    #[test]
    fn a_send_is_what_its_message_bears_out() {
        let (held, other) = (to(Some(3), Some(6)), to(Some(2), Some(7)));
        for send in [
            held,
            to(Some(3), None),
            to(Some(4), Some(6)),
            to(None, Some(6)),
        ] {
            assert_eq!(labelled(send, &[other, held]), (held, Certainty::Exact));
        }
        assert_eq!(labelled(to(Some(4), None), &[held]).0, held);
        assert_eq!(
            labelled(to(Some(4), None), &[other, held]).0,
            to(None, None)
        );
        assert_eq!(labelled(held, &[other]), (held, Certainty::Inferred));
    }
}
