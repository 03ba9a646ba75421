//! Rewrites the indices in a rank's state, as when it moves to another snapshot's tables.

use std::sync::Arc;

use crate::walk::{Reference, Walk};
use crate::{Call, CommId, Communicator, History, MpiState, Rank, StackId, Wait};

/// Moves every rank up, and round from the end of a job to its start.
#[derive(Clone, Copy)]
pub struct Rotation {
    /// Less than `size`.
    pub by: u32,
    pub size: u32,
}

impl Rotation {
    pub fn rank(self, rank: Rank) -> Rank {
        Rank((rank.0 % self.size + self.by) % self.size)
    }

    pub fn state(self, state: &mut MpiState) {
        self.all_in(state);
    }

    pub fn call(self, call: &mut Call) {
        self.all_in(call);
    }

    pub fn communicator(self, comm: &mut Communicator) {
        comm.members = comm.members.rotated(self.by, self.size);
        if let Some(group) = &mut comm.first_group {
            *group = group.rotated(self.by, self.size);
            if group.first() != comm.members.first() {
                *group = comm.members.difference(group);
            }
        }
    }

    fn all_in(self, facts: &mut impl Walk) {
        facts.walk(&mut |reference| match reference {
            Reference::Rank(rank) => *rank = self.rank(*rank),
            Reference::Ranks(ranks) => *ranks = ranks.rotated(self.by, self.size),
            _ => {}
        });
    }
}

impl MpiState {
    /// Rewrites every stack index.
    pub fn renumber_stacks(&mut self, mut renumber: impl FnMut(StackId) -> Option<StackId>) {
        let posted = self.requests.iter_mut().map(|it| &mut it.posted_at);
        for site in posted.chain(
            self.history
                .iter_mut()
                .flat_map(|it| Arc::make_mut(it).sites()),
        ) {
            *site = site.and_then(&mut renumber);
        }
    }

    /// Rewrites every communicator index.
    pub fn renumber_communicators(&mut self, mut renumber: impl FnMut(CommId) -> CommId) {
        self.walk(&mut |reference| {
            if let Reference::Comm(id) = reference {
                *id = renumber(*id);
            }
        });
    }
}

impl Call {
    /// As [`MpiState::renumber_communicators`].
    pub fn renumber_communicators(&mut self, mut renumber: impl FnMut(CommId) -> CommId) {
        if let Wait::Collective(collective) = &mut self.wait {
            collective.comm = collective.comm.map(&mut renumber);
            if let Some(partners) = &mut collective.partners {
                partners.peer_comm = partners.peer_comm.map(renumber);
            }
        }
    }
}

impl History {
    fn sites(&mut self) -> impl Iterator<Item = &mut Option<StackId>> {
        let flows = [
            &mut self.sent,
            &mut self.received,
            &mut self.completions_made,
            &mut self.completions_seen,
        ];
        (flows.into_iter().flatten().map(|it| &mut it.last_site))
            .chain(self.collectives.iter_mut().map(|it| &mut it.site))
            .chain(self.calls.iter_mut().map(|it| &mut it.site))
            .chain(self.epochs.iter_mut().flatten().map(|it| &mut it.site))
    }
}
