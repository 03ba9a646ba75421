//! A rank's requests, and those of them that a thread waits for.

use std::borrow::Cow;

use snapshot::calls::{self, Kind};
use snapshot::shared::{Message, Request};
use snapshot::{Certainty, Operation, RankState, Record, RequestId, Thread, Wait};

use super::threads::polling_call;

#[inline]
pub fn requests_of(state: &Record) -> &[Request] {
    state.mpi.as_ref().map_or(&[], |mpi| &mpi.requests)
}

#[inline]
pub fn unreceived_at(state: &Record) -> &[Message] {
    let messages = state.mpi.as_ref().and_then(|mpi| mpi.unexpected.as_deref());
    messages.unwrap_or_default()
}

/// How many of the things that something waits for must come before it can go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    /// None, for all that is known. They only tell where the wait seems to lead.
    #[default]
    Open,
    All,
    Any,
}

/// The requests that a thread's call waits for.
#[derive(Default)]
pub struct Awaited<'a> {
    pub ids: Cow<'a, [RequestId]>,
    pub gate: Gate,
    of_the_rank: &'a [Request],
}

impl<'a> Awaited<'a> {
    pub fn by(state: &'a RankState, thread: &'a Thread) -> Self {
        let (Some(mpi), Some(call)) = (&state.mpi, thread.activity.call()) else {
            return Self::default();
        };
        let awaited = |ids, gate| Self {
            ids,
            gate,
            of_the_rank: &mpi.requests,
        };
        let (listed, gate): (&[RequestId], _) = match &call.wait {
            Wait::All(ids) if mpi.handles_errors && call.properties().ends_on_error() => {
                (ids, Gate::Any)
            }
            Wait::All(ids) => (ids, Gate::All),
            Wait::Any(ids) => (ids, Gate::Any),
            Wait::Collective(_) | Wait::Epoch(_) | Wait::Unknown => (&[], Gate::Open),
        };
        if gate != Gate::Open && call.certainty == Certainty::Exact {
            return awaited(listed.into(), gate);
        }
        // A blocking send or receive is one of the rank's requests, even if we cannot tell which.
        let call = call.properties();
        if !(mpi.requests_complete && mpi.sees_completions() && (call.sends() || call.receives())) {
            return awaited(listed.into(), Gate::Open);
        }
        let fits = |request: &Request| match request.operation {
            _ if request.internal => false,
            Operation::Send(..) => call.sends(),
            Operation::Receive(_) => call.receives(),
            Operation::Other => true,
            Operation::Probe(_) | Operation::Collective(..) => false,
        };
        let candidates = (0..).zip(&mpi.requests).filter(|(_, it)| fits(it));
        let ids = candidates.map(|(id, _)| RequestId(id));
        awaited(ids.collect(), Gate::Any)
    }

    pub fn requests(&self) -> impl Iterator<Item = &'a Request> {
        (self.ids.iter()).filter_map(|id| self.of_the_rank.get(id.0 as usize))
    }

    pub fn has_alternatives(&self) -> bool {
        self.gate == Gate::Any && self.ids.len() > 1
    }

    /// Whether one of the requests is of an unknown kind.
    pub fn has_unread(&self) -> bool {
        self.requests().any(|it| it.operation == Operation::Other)
    }
}

/// For a thread that loops around a test of unknown requests, those that it may be after.
pub fn possibly_tested<'a>(
    state: &'a RankState,
    thread: &Thread,
) -> impl Iterator<Item = &'a Request> + use<'a> {
    let call = polling_call(thread).map(calls::of).unwrap_or_default();
    let probes = call.kind == Kind::Probe;
    let is_unread = (thread.activity.call()).is_none_or(|call| call.wait == Wait::Unknown);
    let requests = match (call.completes_requests() || probes) && is_unread {
        true => requests_of(state).iter(),
        false => [].iter(),
    };
    requests.filter(move |it| !it.internal && probes == matches!(it.operation, Operation::Probe(_)))
}
