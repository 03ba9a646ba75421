//! Finds every number in a rank's state that means something only in context.
//!
//! Every field and variant is named below, so one that is added cannot be forgotten.

use std::sync::Arc;

use crate::{
    Activity, Call, Collective, CommId, Envelope, Epoch, EpochKind, Flow, History, LaunchProcess,
    Message, MpiState, Neighbours, Operation, Partners, PastCall, PastCollective, Peer, PeerRule,
    Process, Rank, RankSet, Record, Request, RequestId, Shares, StackId, SystemWait, Tally, Thread,
    Tid, Underlying, Wait,
};

pub(crate) enum Reference<'a> {
    Stack(&'a mut StackId),
    Comm(&'a mut CommId),
    Request(RequestId),
    Epoch(u32),
    /// A peer in a record.
    Peer(&'a mut PeerRule),
    /// Any other partner: a root, a target, or a peer outside a record.
    Rank(&'a mut Rank),
    Ranks(&'a mut RankSet),
    Thread(&'a mut Tid),
}

pub(crate) trait Walk {
    /// Visits the references, always in the same order.
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>));
}

/// Implements [`Walk`] by exhaustive patterns, each with the bindings to descend into.
macro_rules! walk {
    ($(impl $(<$peer:ident>)? for $type:ty { $($pattern:pat => [$($inner:ident),*]),* $(,)? })*) => {$(
        impl$(<$peer: Walk + Clone>)? Walk for $type {
            fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
                match self {
                    $($pattern => { $($inner.walk(visit);)* })*
                }
            }
        }
    )*};
}

macro_rules! leaves {
    ($($type:ty: $it:ident => $reference:expr;)*) => {$(
        impl Walk for $type {
            fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
                let $it = self;
                visit($reference);
            }
        }
    )*};
}

leaves! {
    StackId: it => Reference::Stack(it);
    CommId: it => Reference::Comm(it);
    RequestId: it => Reference::Request(*it);
    Rank: it => Reference::Rank(it);
    PeerRule: it => Reference::Peer(it);
    RankSet: it => Reference::Ranks(it);
    Tid: it => Reference::Thread(it);
}

walk! {
    impl for Record { Self { condition: _, progressed: _, threads, mpi } => [threads, mpi] }
    impl for LaunchProcess { Self { pid: _, parent: _, name: _, stack, activity } => [stack, activity] }
    impl for Thread {
        Self {
            tid, role: _, stack, activity, motion: _, circumstances: _, also_seen,
        } => [tid, stack, activity, also_seen]
    }
    impl for crate::Sighting { Self { stack, call: _ } => [stack] }
    impl for Activity {
        Self::Mpi(call) => [call],
        Self::System(wait) => [wait],
        Self::Computing | Self::Unknown => [],
    }
    impl for SystemWait {
        Self::Lock { lock: _, holder } => [holder],
        Self::Join { thread } => [thread],
        Self::Io { access: _, descriptor: _, channel: _, peers } => [peers],
        Self::FileLock { path: _, holder } => [holder],
        Self::Child { children } => [children],
        Self::Sleep | Self::ConditionVariable => [],
        Self::OpenMp(_) | Self::Python { object: _, children: _ } => [],
        Self::Torch { call: _, backend: _ } | Self::DataLoader { children: _ } => [],
        Self::Uninterruptible { syscall: _, path: _ } | Self::Other { syscall: _ } => [],
    }
    impl for Process { Self { pid: _, name: _, rank } => [rank] }
    impl for Call { Self { name: _, wait, certainty: _ } => [wait] }
    impl for Collective {
        Self {
            comm, sequence: _, root, steps, in_shared_memory: _, partners,
        } => [comm, root, steps, partners]
    }
    impl for Partners { Self { named, awaited, tag: _, peer_comm } => [named, awaited, peer_comm] }
    impl for Neighbours { Self { comm, sources, destinations } => [comm, sources, destinations] }
    impl<P> for MpiState<P> {
        Self {
            phase: _, thread_level: _, requests, requests_complete: _, unexpected, tallies,
            tallied, collectives_entered, history, congested: _, at_rest: _, handles_errors: _,
            may_revoke: _, neighbours,
        } => [requests, unexpected, tallies, tallied, collectives_entered, history, neighbours]
    }
    impl for (Tid, Wait) { (thread, wait) => [thread, wait] }
    impl for (CommId, u64) { (comm, _) => [comm] }
    impl<P> for Request<P> {
        Self {
            operation, certainty: _, internal: _, matched: _, unmatched: _, posted_at,
        } => [operation, posted_at]
    }
    impl<P> for Operation<P> {
        Self::Send(envelope, _) | Self::Receive(envelope) | Self::Probe(envelope) => [envelope],
        Self::Collective(_, collective) => [collective],
        Self::Other => [],
    }
    impl<P> for Envelope<P> { Self { comm, peer, tag: _, bytes: _ } => [comm, peer] }
    impl<P> for Peer<P> {
        Self::Rank(rank) => [rank],
        Self::Any | Self::Outsider | Self::Foreign(_) | Self::Unknown => [],
    }
    impl<P> for Message<P> { Self { envelope, internal: _, eager: _ } => [envelope] }
    impl<P> for Tally<P> { Self { comm, peer, sent: _, arrived: _ } => [comm, peer] }
    impl<P> for History<P> {
        Self {
            strict: _, made_strict, is_counted: _, sent, received, completions_made,
            completions_seen, freed: _, collectives, calls, epochs, underlying, shares,
        } => [
            made_strict, sent, received, completions_made, completions_seen, collectives, calls,
            epochs, underlying, shares
        ]
    }
    impl<P> for Flow<P> {
        Self { comm, peer, sums: _, last_tag: _, last_bytes: _, last_site } => [comm, peer, last_site]
    }
    impl for PastCollective {
        Self {
            comm, sequence: _, name: _, root, operation: _, bytes: _, site, digest: _,
        } => [comm, root, site]
    }
    impl for Shares { Self { comm, sequence: _, sent, expected } => [comm, sent, expected] }
    impl for (RankSet, u64) { (ranks, _) => [ranks] }
    impl<P> for PastCall<P> { Self { name: _, comm, peer, tag: _, on_freed: _, site } => [comm, peer, site] }
    impl for Epoch { Self { window, kind, stage: _, site } => [window, kind, site] }
    impl for EpochKind {
        Self::Lock { target, exclusive: _ } => [target],
        Self::Access(ranks) | Self::Exposure(ranks) => [ranks],
        Self::LockAll => [],
    }
}

impl Walk for Wait {
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
        match self {
            Self::All(requests) | Self::Any(requests) => requests.walk(visit),
            Self::Collective(collective) => collective.walk(visit),
            Self::Epoch(index) => visit(Reference::Epoch(*index)),
            Self::Unknown => {}
        }
    }
}

impl<P: Walk + Clone> Walk for Underlying<P> {
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
        let Self {
            phase: _,
            requests,
            requests_complete: _,
            congested: _,
            unexpected,
            tallies,
            tallied,
            waits,
        } = self;
        // Its requests are numbered apart from the rank's.
        let visit = &mut |reference: Reference<'_>| match reference {
            Reference::Request(_) => {}
            reference => visit(reference),
        };
        requests.walk(visit);
        unexpected.walk(visit);
        tallies.walk(visit);
        tallied.walk(visit);
        waits.walk(visit);
    }
}

impl<T: Walk> Walk for Option<T> {
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
        if let Some(item) = self {
            item.walk(visit);
        }
    }
}

impl<T: Walk> Walk for Vec<T> {
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
        for item in self {
            item.walk(visit);
        }
    }
}

impl<T: Walk> Walk for Box<T> {
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
        T::walk(self, visit);
    }
}

impl<T: Walk + Clone> Walk for Arc<T> {
    fn walk(&mut self, visit: &mut impl FnMut(Reference<'_>)) {
        Arc::make_mut(self).walk(visit);
    }
}
