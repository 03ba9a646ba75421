//! Joins the halves of a communicator that spans two worlds, where a library names only its own.
//!
//! The halves are paired by their context, and the ranks of the far one are taken to be in order.
//! So the communicator is inferred, and nothing that happens on it is a proof.

use std::collections::HashMap;
use std::sync::Arc;

use crate::walk::{Reference, Walk};
use crate::{
    CommId, Communicator, Envelope, Message, Operation, Peer, PeerRule, RankSet, Request, Snapshot,
    edit_records,
};

/// For each half, the other.
type Partners = HashMap<CommId, CommId>;

impl Snapshot {
    /// Afterwards, no peer is [`Peer::Foreign`].
    pub fn join_halves(&mut self) {
        if !self.communicators.iter().any(|it| it.has_outsiders) {
            return;
        }
        let partners = partners(&self.communicators);
        let joiner = Joiner {
            communicators: &self.communicators,
            partners: &partners,
        };
        edit_records(&mut self.ranks, |record| {
            let Some(mpi) = &mut record.mpi else { return };
            joiner.name_peers(&mut mpi.requests, &mut mpi.unexpected);
            let history = mpi.history.as_mut().map(Arc::make_mut);
            if let Some(own) = history.and_then(|it| it.underlying.as_mut()) {
                joiner.name_peers(&mut own.requests, &mut own.unexpected);
            }
        });
        self.unite(&partners);
    }

    fn unite(&mut self, partners: &Partners) {
        let mut ids: Vec<CommId> = Vec::new();
        for (id, comm) in (0..)
            .map(CommId)
            .zip(std::mem::take(&mut self.communicators))
        {
            match partners.get(&id).filter(|&&other| other < id) {
                Some(other) => {
                    ids.push(ids[other.0 as usize]);
                    unite(
                        &mut self.communicators[ids[other.0 as usize].0 as usize],
                        comm,
                    );
                }
                None => {
                    ids.push(CommId(self.communicators.len() as u32));
                    self.communicators.push(comm);
                }
            }
        }
        edit_records(&mut self.ranks, |record| {
            record.walk(&mut |reference| {
                if let Reference::Comm(id) = reference {
                    *id = ids.get(id.0 as usize).copied().unwrap_or(*id);
                }
            })
        });
    }
}

fn unite(one: &mut Communicator, other: Communicator) {
    if other.members.first() < one.members.first() {
        one.first_group = other.first_group;
    }
    one.members.insert_all(&other.members);
    one.name = one.name.take().or(other.name);
    (one.has_outsiders, one.is_inferred) = (false, true);
}

fn partners(communicators: &[Communicator]) -> Partners {
    let mut alike: HashMap<_, Vec<_>> = HashMap::new();
    for (id, comm) in (0..).map(CommId).zip(communicators) {
        if comm.has_outsiders {
            let key = (comm.context, comm.first_group.is_some(), comm.underlying);
            alike.entry(key).or_default().push((id, comm));
        }
    }
    let is_a_childs = |comm: &Communicator| comm.name.as_deref() == Some("MPI_COMM_PARENT");
    let pairs = alike.into_values().filter_map(|halves| {
        let [(a, one), (b, other)] = halves[..] else {
            return None;
        };
        let fit = one.members.intersection(&other.members).is_empty()
            && !(is_a_childs(one) && is_a_childs(other));
        fit.then_some([(a, b), (b, a)])
    });
    pairs.flatten().collect()
}

struct Joiner<'a> {
    communicators: &'a [Communicator],
    partners: &'a Partners,
}

impl Joiner<'_> {
    fn far_members(&self, comm: Option<CommId>) -> Option<&RankSet> {
        Some(&self.communicators[self.partners.get(&comm?)?.0 as usize].members)
    }

    fn name_peers(
        &self,
        requests: &mut [Request<PeerRule>],
        unexpected: &mut Option<Vec<Message<PeerRule>>>,
    ) {
        for request in requests {
            if let Operation::Send(it, _) | Operation::Receive(it) | Operation::Probe(it) =
                &mut request.operation
            {
                self.name_peer(it);
            }
        }
        (unexpected.iter_mut().flatten()).for_each(|it| self.name_peer(&mut it.envelope));
    }

    fn name_peer(&self, envelope: &mut Envelope<PeerRule>) {
        envelope.peer = match (envelope.peer, self.far_members(envelope.comm)) {
            (Peer::Foreign(place), Some(far)) => {
                (far.iter().nth(place as usize)).map_or(Peer::Unknown, |it| Peer::Rank(it.into()))
            }
            (Peer::Outsider, Some(_)) => Peer::Unknown,
            (Peer::Foreign(_), None) => Peer::Outsider,
            (peer, _) => peer,
        };
    }
}
