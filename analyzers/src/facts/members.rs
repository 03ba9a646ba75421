//! Finds each rank's parts in collective operations.

use std::borrow::Cow;

use snapshot::calls::{self, Kind, Partnership, Properties};
use snapshot::shared::Request;
use snapshot::{
    Call, Certainty, Collective, CommId, Motion, Operation, Partners, RankSet, RankState, Role,
    Thread, Wait,
};

use super::requests::requests_of;

/// What tells one collective operation from another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    pub comm: Option<CommId>,
    pub name: Option<Cow<'a, str>>,
    pub sequence: Option<u64>,
    pub nonblocking: bool,
    /// Each world has an Init and a Finalize of its own.
    pub world: usize,
    /// Present if the rest of the communicator need not take part.
    pub partners: Option<Partners>,
}

impl<'a> Key<'a> {
    pub fn of_call(call: &'a Call, world: usize) -> Option<Self> {
        let whole_world = |name| Self {
            name: Some(Cow::Borrowed(name)),
            world,
            ..Self::default()
        };
        match (call.properties().kind, &call.wait) {
            // It joins the others only once its buffered sends have left.
            (Kind::Finalize, Wait::All(_) | Wait::Any(_)) => None,
            (Kind::Finalize, _) => Some(whole_world(&call.name)),
            // Ranks may start MPI by different calls.
            (Kind::Init, _) => Some(whole_world("MPI_Init")),
            (_, Wait::Collective(part)) => Self::on_communicator(Some(&call.name), part, false),
            _ => None,
        }
    }

    pub fn of_request(request: &'a Request) -> Option<Self> {
        match &request.operation {
            Operation::Collective(name, part) => Self::on_communicator(name.as_deref(), part, true),
            _ => None,
        }
    }

    fn on_communicator(name: Option<&'a str>, part: &Collective, started: bool) -> Option<Self> {
        Some(Self {
            comm: Some(part.comm?),
            name: name.map(|name| calls::plain(name).into()),
            sequence: part.sequence,
            nonblocking: started,
            world: 0,
            partners: name.and_then(|name| own_partners(name, part, started)),
        })
    }

    /// `None` for a collective of just its communicator.
    pub fn partnership(&self) -> Option<Partnership> {
        let has_all = |kind| matches!(kind, Partnership::Leaders | Partnership::Port);
        (self.properties().partnership()).filter(|&it| self.partners.is_some() || has_all(it))
    }

    pub fn into_owned(self) -> Key<'static> {
        let name = self.name.map(|name| name.into_owned().into());
        Key { name, ..self }
    }

    pub fn properties(&self) -> Properties {
        self.name.as_deref().map(calls::of).unwrap_or_default()
    }
}

/// What sets a part apart from others of its name and communicator.
fn own_partners(name: &str, part: &Collective, started: bool) -> Option<Partners> {
    let call = calls::of(name);
    let mut partners = part.partners.as_deref().cloned().unwrap_or_default();
    match call.partnership()? {
        // Setting up a persistent one is a collective of the communicator.
        Partnership::Neighbours if started || call.blocks() => {}
        // A part with a number is on a communicator of just the group.
        Partnership::Group if part.sequence.is_none() => {
            if !partners.named.is_empty() {
                partners.awaited = RankSet::new();
            }
        }
        // A leader of which only the peer communicator is known.
        Partnership::Leaders if partners.peer_comm == part.comm => {}
        _ => return None,
    }
    Some(partners)
}

/// One rank's part in a collective operation.
#[derive(Clone)]
pub struct Member<'a> {
    pub state: &'a RankState,
    pub key: Key<'a>,
    pub part: Option<&'a Collective>,
    /// The thread that is in it, if it is blocking.
    pub thread: Option<&'a Thread>,
    pub inferred: bool,
    /// Its thread has not settled, or its request is about to complete.
    pub is_active: bool,
}

/// A rank's parts: those of its threads, and then those that it has started.
pub fn members_of(state: &RankState, world: usize) -> impl Iterator<Item = Member<'_>> {
    let threads = state.threads.iter().filter(|t| t.role != Role::Helper);
    let blocking = threads.filter_map(move |thread| {
        let call = thread.activity.call()?;
        let key = Key::of_call(call, world)?;
        Some(Member {
            state,
            inferred: key.comm.is_some() && call.certainty == Certainty::Inferred,
            key,
            part: match &call.wait {
                Wait::Collective(part) => Some(part),
                _ => None,
            },
            thread: Some(thread),
            is_active: thread.motion != Motion::Settled,
        })
    });
    blocking.chain(requests_of(state).iter().filter_map(move |request| {
        let Operation::Collective(_, part) = &request.operation else {
            return None;
        };
        Some(Member {
            state,
            key: Key::of_request(request)?,
            part: Some(part),
            thread: None,
            inferred: request.certainty == Certainty::Inferred,
            is_active: request.matched,
        })
    }))
}

impl<'a> Member<'a> {
    /// The library's own messages that carry it out. Those on its communicator that it does not
    /// list count too, but only for the rank's `first` part in the operation.
    pub fn steps(&self, first: bool) -> impl Iterator<Item = &'a Request> + use<'a> {
        let (requests, comm) = (requests_of(self.state), self.key.comm);
        let listed = self.part.into_iter().flat_map(|part| &part.steps);
        let listed = listed.filter_map(|id| requests.get(id.0 as usize));
        let others = requests.iter().take_while(move |_| first && comm.is_some());
        listed.chain(others.filter(move |request| {
            request.internal && (request.operation.envelope()).is_some_and(|it| it.comm == comm)
        }))
    }

    /// Whether it is in a file collective and awaits no message, and so presumably the disk.
    pub fn is_at_the_disk(&self) -> bool {
        let mpi = self.state.mpi.as_ref();
        mpi.is_some_and(|mpi| mpi.requests_complete && mpi.sees_internal_traffic())
            && (self.part).is_none_or(|part| part.steps.is_empty() && !part.in_shared_memory)
            && self.key.properties().does_file_io()
            && self.steps(true).next().is_none()
    }
}
