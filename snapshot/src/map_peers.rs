//! Converts between one rank's peers and the rules by which a record names them.

use std::sync::Arc;

use crate::{
    Envelope, Flow, History, Message, MpiState, Operation, PastCall, Peer, PeerRule, Rank, Request,
    Tally, Underlying,
};

impl From<MpiState> for MpiState<PeerRule> {
    fn from(state: MpiState) -> Self {
        state.map_peers(&PeerRule::from)
    }
}

impl MpiState<PeerRule> {
    /// A copy with the peers of `rank`, which must have this record.
    pub fn of(&self, rank: Rank) -> MpiState {
        self.clone().map_peers(&|rule| rule.of(rank))
    }
}

impl Request<PeerRule> {
    /// Of a point-to-point operation, with the peer of `rank`.
    #[inline]
    pub fn envelope_of(&self, rank: Rank) -> Option<Envelope> {
        self.operation.envelope().map(|it| it.of(rank))
    }

    pub fn of(&self, rank: Rank) -> Request {
        self.clone().map_peers(&|rule| rule.of(rank))
    }
}

impl Envelope<PeerRule> {
    #[inline]
    pub fn of(self, rank: Rank) -> Envelope {
        self.map_peers(&|rule| rule.of(rank))
    }
}

impl Peer<PeerRule> {
    #[inline]
    pub fn of(self, rank: Rank) -> Peer {
        self.map_peers(&|rule| rule.of(rank))
    }
}

fn each<T, U>(all: Vec<T>, map: impl Fn(T) -> U) -> Vec<U> {
    all.into_iter().map(map).collect()
}

impl<P: Copy> Peer<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Peer<Q> {
        match self {
            Self::Any => Peer::Any,
            Self::Outsider => Peer::Outsider,
            Self::Foreign(place) => Peer::Foreign(place),
            Self::Unknown => Peer::Unknown,
            Self::Rank(peer) => Peer::Rank(map(peer)),
        }
    }
}

impl<P: Copy> Operation<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Operation<Q> {
        match self {
            Self::Send(envelope, mode) => Operation::Send(envelope.map_peers(map), mode),
            Self::Receive(envelope) => Operation::Receive(envelope.map_peers(map)),
            Self::Probe(envelope) => Operation::Probe(envelope.map_peers(map)),
            Self::Collective(name, part) => Operation::Collective(name, part),
            Self::Other => Operation::Other,
        }
    }
}

impl<P: Copy> Envelope<P> {
    pub fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Envelope<Q> {
        Envelope {
            comm: self.comm,
            tag: self.tag,
            bytes: self.bytes,
            peer: self.peer.map_peers(map),
        }
    }
}

impl<P: Copy> Request<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Request<Q> {
        Request {
            certainty: self.certainty,
            internal: self.internal,
            matched: self.matched,
            unmatched: self.unmatched,
            posted_at: self.posted_at,
            operation: self.operation.map_peers(map),
        }
    }
}

impl<P: Copy> Message<P> {
    pub fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Message<Q> {
        Message {
            internal: self.internal,
            eager: self.eager,
            envelope: self.envelope.map_peers(map),
        }
    }
}

impl<P: Copy> Tally<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Tally<Q> {
        Tally {
            comm: self.comm,
            sent: self.sent,
            arrived: self.arrived,
            peer: map(self.peer),
        }
    }
}

impl<P: Copy> Flow<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Flow<Q> {
        Flow {
            comm: self.comm,
            sums: self.sums,
            last_tag: self.last_tag,
            last_bytes: self.last_bytes,
            last_site: self.last_site,
            peer: map(self.peer),
        }
    }
}

impl<P: Copy> PastCall<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> PastCall<Q> {
        PastCall {
            name: self.name,
            comm: self.comm,
            tag: self.tag,
            on_freed: self.on_freed,
            site: self.site,
            peer: self.peer.map(|it| it.map_peers(map)),
        }
    }
}

impl<P: Copy> Underlying<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> Underlying<Q> {
        Underlying {
            phase: self.phase,
            requests_complete: self.requests_complete,
            congested: self.congested,
            tallied: self.tallied,
            waits: self.waits,
            requests: each(self.requests, |it| it.map_peers(map)),
            unexpected: self.unexpected.map(|all| each(all, |it| it.map_peers(map))),
            tallies: self.tallies.map(|all| each(all, |it| it.map_peers(map))),
        }
    }
}

impl<P: Copy> History<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> History<Q> {
        History {
            strict: self.strict,
            made_strict: self.made_strict,
            is_counted: self.is_counted,
            freed: self.freed,
            collectives: self.collectives,
            shares: self.shares,
            epochs: self.epochs,
            sent: each(self.sent, |it| it.map_peers(map)),
            received: each(self.received, |it| it.map_peers(map)),
            completions_made: each(self.completions_made, |it| it.map_peers(map)),
            completions_seen: each(self.completions_seen, |it| it.map_peers(map)),
            calls: each(self.calls, |it| it.map_peers(map)),
            underlying: self.underlying.map(|it| it.map_peers(map).into()),
        }
    }
}

impl<P: Copy> MpiState<P> {
    fn map_peers<Q>(self, map: &impl Fn(P) -> Q) -> MpiState<Q> {
        MpiState {
            phase: self.phase,
            thread_level: self.thread_level,
            requests_complete: self.requests_complete,
            congested: self.congested,
            at_rest: self.at_rest,
            tallied: self.tallied,
            collectives_entered: self.collectives_entered,
            neighbours: self.neighbours,
            handles_errors: self.handles_errors,
            may_revoke: self.may_revoke,
            requests: each(self.requests, |it| it.map_peers(map)),
            unexpected: self.unexpected.map(|all| each(all, |it| it.map_peers(map))),
            tallies: self.tallies.map(|all| each(all, |it| it.map_peers(map))),
            history: self
                .history
                .map(|it| Arc::unwrap_or_clone(it).map_peers(map).into()),
        }
    }
}
