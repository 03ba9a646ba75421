//! Completes the sends that keep no envelope of their own, from what their receivers hold.

use std::collections::HashMap;

use snapshot::{Operation, Peer, Rank};

use crate::mpi::Reading;

/// The readings must be of one moment, since a request's address is soon used again.
pub(super) fn label_sends(mut readings: Vec<(Rank, &mut Reading)>) {
    let mut announced = HashMap::new();
    for (receiver, reading) in &readings {
        for &(request, message) in &reading.announcements {
            announced.insert((message.envelope.peer, request), (*receiver, message));
        }
    }
    for (sender, reading) in &mut readings {
        for &(address, id) in &reading.announced_sends {
            if let Some(&(receiver, message)) = announced.get(&(Peer::Rank(*sender), address))
                && let Some(request) = reading.state.requests.get_mut(id.0 as usize)
                && let Operation::Send(envelope, _) = &mut request.operation
            {
                envelope.peer = Peer::Rank(receiver);
                envelope.tag = message.envelope.tag;
                envelope.bytes = message.envelope.bytes;
                request.internal = message.internal;
            }
        }
    }
}
