//! Asks the library beneath a recorder whether a wait binds where the standard leaves that open: a
//! standard send may be buffered, and many collectives and locks need not wait.

use snapshot::{
    Activity, Call, Doubt, Envelope, Motion, MpiState, Operation, Peer, Rank, RankSet, RankState,
    Request, SendMode, Snapshot, Tag, Thread, Underlying, Wait,
};

use crate::facts::collectives::{Gathering, Gatherings};
use crate::facts::matching::{Matcher, Outlook};
use crate::proof::doubts::may_be_equal;
use crate::proof::recorded::restate::history;
use crate::tables::{HashMap, HashSet};

pub fn underlying(state: &RankState) -> Option<&Underlying> {
    history(state)?.underlying.as_deref()
}

/// The job as it would have been read without recorders, if the libraries were asked.
pub fn view(snapshot: &Snapshot) -> Option<Snapshot> {
    snapshot.ranks.iter().find_map(underlying)?;
    let restate = |state: &RankState| {
        let (own, mut threads) = (underlying(state), state.threads.clone());
        for thread in &mut threads {
            if let Some(call) = thread.activity.call() {
                let mut waits = own.into_iter().flat_map(|it| &it.waits);
                let wait = waits.find(|(tid, _)| *tid == thread.tid);
                let call = Call {
                    wait: wait.map_or(Wait::Unknown, |(_, wait)| wait.clone()),
                    ..Call::named(&call.name)
                };
                thread.activity = Activity::Mpi(call.into());
                if wait.is_none() && thread.motion == Motion::Settled {
                    thread.motion = Motion::Unproved(Doubt::Working);
                }
            }
        }
        RankState {
            host: state.host.clone(),
            threads,
            mpi: own.zip(state.mpi.as_ref()).map(|(own, recorded)| MpiState {
                thread_level: recorded.thread_level,
                handles_errors: recorded.handles_errors,
                may_revoke: recorded.may_revoke,
                ..own.state()
            }),
            ..*state
        }
    };
    Some(Snapshot {
        job: snapshot.job.clone(),
        ranks: snapshot.ranks.iter().map(restate).collect(),
        communicators: snapshot.communicators.clone(),
        stacks: snapshot.stacks.clone(),
        frames: snapshot.frames.clone(),
        backlogs: snapshot.backlogs.clone(),
        variables: snapshot.variables.clone(),
        ..Snapshot::default()
    })
}

/// What a [`view`] shows to be waiting for a further call of another rank.
pub struct Library<'a> {
    view: &'a Snapshot,
    matcher: Matcher<'a>,
    gatherings: Gatherings<'a>,
    /// The ranks whose requests were all read.
    whole: RankSet,
    /// The ranks with a receive that may be under way.
    receiving: RankSet,
    /// The ranks that moved during the watch, and may have sent their data a moment ago.
    progressed: RankSet,
    /// The ranks with no thread in the library's waiting loop.
    busy: RankSet,
}

/// Whether it is a send, and what a recorder and a library name alike in its envelope. The members
/// matter only to a wildcard.
type Transfer<'a> = (bool, Peer, Tag, Option<&'a RankSet>);

fn transfer<'a>(view: &'a Snapshot, request: &Request) -> Option<Transfer<'a>> {
    let envelope = request.operation.envelope().filter(|_| !request.internal)?;
    let members = match envelope.peer {
        Peer::Any => Some(&view.communicator(envelope.comm?)?.members),
        _ => None,
    };
    let is_send = matches!(request.operation, Operation::Send(..));
    Some((is_send, envelope.peer, envelope.tag, members))
}

fn bytes(request: &Request) -> Option<u64> {
    request.operation.envelope()?.bytes
}

impl<'a> Library<'a> {
    pub fn new(view: &'a Snapshot) -> Self {
        let matcher = Matcher::new(view);
        let ranks = |fits: &dyn Fn(&RankState) -> bool| {
            view.ranks
                .iter()
                .filter(|it| fits(it))
                .map(|it| it.rank)
                .collect()
        };
        let waits = |it: &Thread| {
            it.activity
                .call()
                .is_some_and(|it| it.wait != Wait::Unknown)
        };
        let mut library = Self {
            receiving: RankSet::new(),
            view,
            gatherings: Gatherings::new(view, &matcher),
            matcher,
            progressed: ranks(&|it| it.progressed),
            whole: ranks(&|it| it.mpi.as_ref().is_some_and(|it| it.requests_complete)),
            busy: ranks(&|it| !it.threads.iter().any(waits)),
        };
        library.receiving = ranks(&|state| {
            let requests = state.mpi.iter().flat_map(|it| &it.requests);
            let mut receives =
                requests.filter(|it| !it.internal && matches!(it.operation, Operation::Receive(_)));
            receives.any(|it| !library.lacks_a_partner(state.rank, it))
        });
        library
    }

    fn lacks_a_partner(&self, rank: Rank, request: &Request) -> bool {
        let (matcher, evidence) = (&self.matcher, &self.matcher.evidence);
        let Some(&Envelope { comm, peer, .. }) = request.operation.envelope() else {
            return false;
        };
        let shows_every_offer = match (&request.operation, peer) {
            // Its announcement shows all that there is to know.
            (Operation::Send(_, mode), Peer::Rank(_)) => *mode != SendMode::Buffered,
            (_, Peer::Rank(peer)) => matcher.shows_all_requests(peer),
            (_, Peer::Any) => comm
                .and_then(|id| self.view.communicator(id))
                .is_some_and(|it| {
                    !it.has_outsiders
                        && it.members.is_subset(&self.whole)
                        && evidence.doubt_among(&it.members, comm).is_none()
                }),
            _ => false,
        };
        shows_every_offer
            && matcher.visible_outlook(rank, request) == Outlook::Unmatched
            && evidence.doubt(rank, request).is_none()
    }

    fn state(&self, rank: Rank) -> Option<&'a MpiState> {
        self.view.rank(rank)?.mpi.as_ref()
    }

    /// Marks the recorded sends and receives that have no partner. Of several alike, the earlier
    /// ones find theirs first.
    pub fn mark_unmatched(&self, rank: Rank, recorded: &mut [Request]) {
        let (mut sizes, mut ambiguous) = (HashMap::<_, Vec<_>>::default(), HashSet::default());
        for request in self.state(rank).into_iter().flat_map(|it| &it.requests) {
            match transfer(self.view, request) {
                Some(key) if self.lacks_a_partner(rank, request) => {
                    sizes.entry(key).or_default().push(bytes(request));
                }
                key => ambiguous.extend(key),
            }
        }
        // Otherwise a later one may complete before an earlier one.
        let mut kinds = HashMap::default();
        for request in recorded.iter().filter(|it| !it.matched) {
            let mode = match request.operation {
                Operation::Send(_, mode) => Some(mode),
                _ => None,
            };
            let kind = (request.operation.envelope().map(|it| it.comm), mode);
            let key = transfer(self.view, request);
            ambiguous.extend(key.filter(|&key| *kinds.entry(key).or_insert(kind) != kind));
        }
        for request in recorded.iter_mut().rev().filter(|it| !it.matched) {
            let key = transfer(self.view, request).filter(|key| !ambiguous.contains(key));
            if let Some(sizes) = key.and_then(|key| sizes.get_mut(&key)) {
                request.unmatched = sizes
                    .pop_if(|it| may_be_equal(*it, bytes(request)))
                    .is_some();
            }
        }
    }

    /// Whether one of the program's receives may have found its message and not yet ended.
    pub fn is_receiving(&self, rank: Rank) -> Option<bool> {
        self.whole
            .contains(rank)
            .then(|| self.receiving.contains(rank))
    }

    fn is_held(&self, own: &Gathering) -> bool {
        !own.live
            && own.doubt.is_none()
            && !own.absent.is_empty()
            && own.present.intersection(&self.matcher.congested).is_empty()
    }

    /// Whether every member of a recorded, blocking collective waits there for one that is not.
    pub fn holds_collective(&self, recorded: &Gathering) -> bool {
        let first = recorded.present.first().and_then(|it| self.view.rank(it));
        let threads = first.into_iter().flat_map(|it| &it.threads);
        let calls = threads.filter_map(|it| it.activity.call());
        let mut found = calls
            .filter(|call| {
                call.name.strip_suffix("_c").or(Some(&call.name)) == recorded.name.as_deref()
            })
            .map(|call| Some(self.gatherings.get(self.gatherings.of_call(call)?)))
            .peekable();
        found.peek().is_some()
            && recorded.ahead.intersection(&self.progressed).is_empty()
            && found.all(|own| {
                own.is_some_and(|own| self.is_held(own) && recorded.present.is_subset(&own.present))
            })
    }

    /// The same for the only nonblocking collective that a rank has under way.
    pub fn holds_started_collective(&self, rank: Rank, members: &RankSet) -> bool {
        let requests = self.state(rank).into_iter().flat_map(|it| &it.requests);
        let mut own = requests.filter_map(|it| self.gatherings.of_request(it));
        // A member that is between two rounds shows no trace of it.
        own.any(|id| self.is_held(self.gatherings.get(id)))
            && members.intersection(&self.progressed).is_empty()
            && members.intersection(&self.busy).is_empty()
    }

    /// Whether nothing but another rank's lock or epoch can hold up a call on a window. No counts
    /// cover one-sided traffic between hosts.
    pub fn is_idle_on(&self, rank: Rank, window: &RankSet) -> bool {
        let is_idle = |request: &Request| match request.operation {
            Operation::Send(..) => self.lacks_a_partner(rank, request),
            _ => !request.matched,
        };
        let state = self.state(rank).filter(|it| it.requests_complete);
        state.is_some_and(|it| it.requests.iter().all(is_idle))
            && window.intersection(&self.matcher.congested).is_empty()
            && self.matcher.evidence.spread(window).is_none()
    }
}
