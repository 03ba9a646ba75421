//! Whether a library's state shows that a request without a partner really waits for one.
//!
//! Time shows nothing of the kind: a message may be on its way for minutes.

use std::cell::{OnceCell, RefCell};

use snapshot::{
    CommId, Envelope, Motion, MpiState, Operation, Peer, Phase, Rank, RankSet, RankState, Request,
    Snapshot, Tag, Thread,
};

use crate::blame::causes::Hindrance;
use crate::facts::collectives::states_of;
use crate::tables::HashMap;

/// The receiver, and the envelope with the sender as its peer and with no size.
type Announcement = (Rank, Envelope, bool);

pub struct Evidence<'a> {
    snapshot: &'a Snapshot,
    /// With the sizes announced.
    announcements: OnceCell<HashMap<Announcement, Vec<Option<u64>>>>,
    is_at_rest: OnceCell<bool>,
    doubts_among: RefCell<HashMap<Option<CommId>, Option<Hindrance>>>,
}

impl<'a> Evidence<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            announcements: OnceCell::new(),
            is_at_rest: OnceCell::new(),
            doubts_among: RefCell::default(),
        }
    }

    /// Why a request that nothing fits may complete all the same. Requests that a recorder saw are
    /// judged by [`crate::proof::recorded::calls`].
    pub fn doubt(&self, rank: Rank, request: &Request) -> Option<Hindrance> {
        let own = self.snapshot.rank(rank)?;
        let envelope = request.operation.envelope()?;
        if own.mpi.as_ref()?.history.is_some() {
            return None;
        }
        let peer = match envelope.peer {
            Peer::Rank(peer) => self.snapshot.rank(peer),
            _ => None,
        };
        let Operation::Send(..) = request.operation else {
            return unseen_between([own, peer?], envelope.comm);
        };
        let is_shown = peer.is_some_and(|peer| {
            self.is_announced(rank, peer.rank, envelope, request.internal)
                || (own.host == peer.host && peer.mpi.as_ref().is_some_and(has_shut_down))
                || (has_freed(peer, envelope.comm) && self.is_at_rest())
        });
        (!is_shown).then_some(Hindrance::Unannounced(rank))
    }

    /// Whether the receiver holds a note that this send waits for a receive.
    fn is_announced(&self, from: Rank, to: Rank, envelope: &Envelope, internal: bool) -> bool {
        let key = |to, envelope: &Envelope, peer, internal| {
            let bytes = None;
            (
                to,
                Envelope {
                    peer,
                    bytes,
                    ..*envelope
                },
                internal,
            )
        };
        let all = self.announcements.get_or_init(|| {
            let mut all: HashMap<_, Vec<_>> = HashMap::default();
            for state in &self.snapshot.ranks {
                let messages = state
                    .mpi
                    .iter()
                    .flat_map(|it| it.unexpected.iter().flatten());
                for message in messages.filter(|it| !it.eager) {
                    let envelope = &message.envelope;
                    let key = key(state.rank, envelope, envelope.peer, message.internal);
                    let sizes = all.entry(key).or_default();
                    if sizes.last() != Some(&envelope.bytes) {
                        sizes.push(envelope.bytes);
                    }
                }
            }
            all
        });
        // A receiver that has freed the communicator may still list the notice.
        let nameless = Envelope {
            comm: None,
            ..*envelope
        };
        let keys = [envelope, &nameless].map(|it| key(to, it, Peer::Rank(from), internal));
        let mut sizes = keys.iter().filter_map(|key| all.get(key)).flatten();
        envelope.tag != Tag::Unknown && sizes.any(|&it| may_be_equal(it, envelope.bytes))
    }

    /// Whether all ranks are on one host, waiting, and moving no data. No buffer is then taken, so
    /// a short message would have gone out.
    fn is_at_rest(&self) -> bool {
        *self.is_at_rest.get_or_init(|| {
            let ranks = &self.snapshot.ranks;
            let waits = |it: &Thread| it.activity.call().is_some() && it.motion == Motion::Settled;
            let is_idle =
                |it: &MpiState| it.requests_complete && it.requests.iter().all(|it| !it.matched);
            ranks.len() == self.snapshot.job.size as usize
                && ranks.iter().all(|it| {
                    it.host == ranks[0].host
                        && it.threads.iter().any(waits)
                        && it.mpi.as_ref().is_some_and(is_idle)
                })
        })
    }

    /// Whether a message on a communicator could be on its way with nothing to show it.
    pub fn doubt_among(&self, members: &RankSet, comm: Option<CommId>) -> Option<Hindrance> {
        let states = || states_of(self.snapshot, members);
        *self
            .doubts_among
            .borrow_mut()
            .entry(comm)
            .or_insert_with(|| {
                let uncounted = states().find(|it| !counts(it, comm))?;
                states().find_map(|other| unseen_between([uncounted, other], comm))
            })
    }

    /// Two of `members` that run on different hosts.
    pub fn spread(&self, members: &RankSet) -> Option<Hindrance> {
        let mut states = states_of(self.snapshot, members);
        let first = states.next()?;
        let other = states.find(|it| it.host != first.host)?;
        Some(Hindrance::BetweenHosts(first.rank, other.rank))
    }
}

/// Such a library has dropped its queues, and takes in no message any more.
fn has_shut_down(mpi: &MpiState) -> bool {
    mpi.phase == Phase::Finalizing && mpi.unexpected.is_none()
}

/// Freeing a communicator drops its notices. The libraries that count buffer only short messages.
fn has_freed(state: &RankState, comm: Option<CommId>) -> bool {
    let mpi = state.mpi.as_ref().filter(|it| !it.tallied.is_empty());
    mpi.zip(comm)
        .is_some_and(|(mpi, comm)| !mpi.tallied.contains(&comm))
}

pub fn may_be_equal(one: Option<u64>, other: Option<u64>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

/// Within a host, a message is in its sender's requests or within its receiver's reach.
fn unseen_between(ends: [&RankState; 2], comm: Option<CommId>) -> Option<Hindrance> {
    let [one, other] = ends;
    (one.host != other.host && !ends.iter().all(|end| counts(end, comm)))
        .then_some(Hindrance::BetweenHosts(one.rank, other.rank))
}

fn counts(state: &RankState, comm: Option<CommId>) -> bool {
    state.mpi.as_ref().is_some_and(|mpi| {
        let covers = |comm| mpi.tallied.is_empty() || mpi.tallied.contains(&comm);
        mpi.history.is_some() || (mpi.tallies.is_some() && comm.is_some_and(covers))
    })
}
