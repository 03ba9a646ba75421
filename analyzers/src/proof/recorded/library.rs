//! Asks the library beneath a recorder whether a wait binds where the standard leaves that open: a
//! standard send may be buffered, and many collectives and locks need not wait.

use itertools::Itertools;
use snapshot::calls::Kind;
use snapshot::shared::{MpiState, Request, Underlying};
use snapshot::{
    Activity, Call, Doubt, Envelope, Motion, Operation, Peer, Rank, RankSet, RankState, Record,
    SendMode, Snapshot, Tag, Thread, Wait, calls, edit_records,
};

use crate::facts::{
    Awaited, CollectiveId, CollectiveOp, Facts, Gate, HashMap, HashSet, MatchState, callers,
    ranks_where, requests_of,
};
use crate::proof::collectives::{self, CollectiveWait};
use crate::proof::doubts::Doubts;
use crate::proof::rest::is_at_rest;

fn underlying(state: &Record) -> Option<&Underlying> {
    state.history()?.underlying.as_deref()
}

/// The job as it would have been read without recorders, if the libraries were asked.
pub fn without_recorders(snapshot: &Snapshot) -> Option<Snapshot> {
    snapshot.ranks.iter().find_map(|it| underlying(it))?;
    let restate = |state: &Record| {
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
        Record {
            threads,
            mpi: own.zip(state.mpi.as_ref()).map(|(own, recorded)| MpiState {
                thread_level: recorded.thread_level,
                handles_errors: recorded.handles_errors,
                may_revoke: recorded.may_revoke,
                at_rest: recorded.at_rest,
                ..own.state()
            }),
            ..*state
        }
    };
    let mut ranks = snapshot.ranks.clone();
    edit_records(&mut ranks, |record| *record = restate(record));
    Some(Snapshot {
        job: snapshot.job.clone(),
        ranks,
        communicators: snapshot.communicators.clone(),
        stacks: snapshot.stacks.clone(),
        frames: snapshot.frames.clone(),
        backlogs: snapshot.backlogs.clone(),
        variables: snapshot.variables.clone(),
        ..Snapshot::default()
    })
}

/// What the job [`without_recorders`] shows to be waiting for a further call of another rank.
pub struct Library<'a> {
    pub facts: Facts<'a>,
    doubts: Doubts<'a>,
    collectives: Vec<CollectiveWait>,
    /// The ranks with a receive that may be under way.
    receiving: RankSet,
    /// The ranks that moved during the watch, and may have sent their data a moment ago.
    progressed: RankSet,
    /// The ranks with no thread in the library's waiting loop.
    busy: RankSet,
    /// Every rank waits in a library that has nothing to do.
    pub is_frozen: bool,
}

/// Whether it is a send, and what a recorder and a library name alike in its envelope. The members
/// matter only to a wildcard.
type Transfer<'a> = (bool, Peer, Tag, Option<&'a RankSet>);

fn transfer<'a>(snapshot: &'a Snapshot, rank: Rank, request: &Request) -> Option<Transfer<'a>> {
    let is_copy = matches!(request.operation, Operation::Send(_, SendMode::FromBuffer));
    let envelope = request.envelope_of(rank);
    let envelope = envelope.filter(|_| !request.internal && !is_copy)?;
    let members = match envelope.peer {
        Peer::Any => Some(&snapshot.communicator(envelope.comm?)?.members),
        _ => None,
    };
    let is_send = matches!(request.operation, Operation::Send(..));
    Some((is_send, envelope.peer, envelope.tag, members))
}

fn bytes(request: &Request) -> Option<u64> {
    request.operation.envelope()?.bytes
}

fn may_be_equal(one: Option<u64>, other: Option<u64>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

/// Any other thread may yet end a wait that only seems to be what holds its rank up.
fn is_settled_in_mpi(state: &RankState) -> bool {
    let waits = |it: &Thread| it.activity.call().is_some() && it.motion == Motion::Settled;
    !state.threads.is_empty() && callers(state).all(|(_, it)| waits(it))
}

impl<'a> Library<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let (snapshot, doubts) = (facts.snapshot, Doubts::new(facts.snapshot));
        let waits = |it: &Thread| (it.activity.call()).is_some_and(|it| it.wait != Wait::Unknown);
        let mut library = Self {
            facts,
            collectives: collectives::waits(facts, &doubts),
            doubts,
            receiving: RankSet::new(),
            progressed: ranks_where(snapshot, |it| it.progressed),
            busy: ranks_where(snapshot, |it| !it.threads.iter().any(waits)),
            is_frozen: is_at_rest(snapshot) && snapshot.ranks.iter().all(is_settled_in_mpi),
        };
        library.receiving = ranks_where(snapshot, |state| {
            let is_receive = |it: &&Request| matches!(it.operation, Operation::Receive(_));
            let mut receives = requests_of(state).iter().filter(is_receive);
            receives.any(|it| !it.internal && !library.lacks_a_partner(state.rank, it))
        });
        library
    }

    pub fn lacks_a_partner(&self, rank: Rank, request: &Request) -> bool {
        let (snapshot, matcher) = (self.facts.snapshot, self.facts.matching());
        let Some(Envelope { comm, peer, .. }) = request.envelope_of(rank) else {
            return false;
        };
        let shows_every_offer = match (&request.operation, peer) {
            // Its announcement shows all that there is to know.
            (Operation::Send(_, mode), Peer::Rank(_)) => *mode != SendMode::Buffered,
            (_, Peer::Rank(peer)) => matcher.fully_read.contains(peer),
            (_, Peer::Any) => (comm.and_then(|id| snapshot.communicator(id))).is_some_and(|it| {
                !it.has_outsiders
                    && it.members.is_subset(&matcher.fully_read)
                    && self.doubts.on_communicator(comm).is_none()
            }),
            _ => false,
        };
        shows_every_offer
            && matcher.visible_state(rank, request) == MatchState::Unmatched
            && self.doubts.of_request(rank, request).is_none()
    }

    pub fn requests(&self, rank: Rank) -> &'a [Request] {
        self.facts
            .snapshot
            .rank(rank)
            .map_or(&[], |it| requests_of(it))
    }

    fn is_any_congested(&self, ranks: &RankSet) -> bool {
        !ranks.intersection(&self.facts.matcher.congested).is_empty()
    }

    /// The places of the recorded sends and receives that have no partner. Of several alike, the earlier
    /// ones find theirs first.
    pub fn unmatched(&self, rank: Rank, recorded: &[Request]) -> Vec<usize> {
        if recorded.is_empty() {
            return Vec::new();
        }
        let (mut sizes, mut ambiguous) = (HashMap::<_, Vec<_>>::default(), HashSet::default());
        let awaited = self.surely_awaited(rank);
        for request in self.requests(rank) {
            match transfer(self.facts.snapshot, rank, request) {
                // It may be buffered or freed, and only look like a recorded send that is over.
                Some(key @ (true, ..)) if !awaited.contains(&key) => {}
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
            let key = transfer(self.facts.snapshot, rank, request);
            ambiguous.extend(key.filter(|&key| *kinds.entry(key).or_insert(kind) != kind));
        }
        let is_unmatched = |request: &Request| {
            let key = transfer(self.facts.snapshot, rank, request);
            let key = key.filter(|key| !request.matched && !ambiguous.contains(key));
            let sizes = key.and_then(|key| sizes.get_mut(&key));
            (sizes.and_then(|all| all.pop_if(|it| may_be_equal(*it, bytes(request))))).is_some()
        };
        recorded.iter().positions(is_unmatched).rev().collect()
    }

    /// What the rank's calls wait for, less what may only be taken for a part of a longer wait.
    fn surely_awaited(&self, rank: Rank) -> HashSet<Transfer<'a>> {
        let snapshot = self.facts.snapshot;
        let is_guess = |call: &Call| {
            matches!(
                call.properties().kind,
                Kind::CompleteAll | Kind::SendReceive
            ) && !matches!(call.wait, Wait::All(_))
        };
        let mut all = HashSet::default();
        if let Some(state) = snapshot.rank(rank) {
            let threads = state.threads.iter();
            for thread in threads.filter(|it| !it.activity.call().is_some_and(is_guess)) {
                let awaited = Awaited::by(state, thread);
                all.extend(
                    awaited
                        .requests()
                        .filter_map(|it| transfer(snapshot, rank, it)),
                );
            }
        }
        all
    }

    /// The requests that a thread's call waits for, marked as above, and whether it needs all.
    pub fn awaited_requests(&self, rank: Rank, thread: usize) -> Option<(Vec<Request>, bool)> {
        let state = self.facts.snapshot.rank(rank)?;
        let awaited = Awaited::by(state, state.threads.get(thread)?);
        let marked = awaited.requests().map(|it| Request {
            matched: self.facts.matching().visible_state(rank, it) >= MatchState::InTransit,
            unmatched: self.lacks_a_partner(rank, it),
            ..it.clone()
        });
        (awaited.gate != Gate::Open).then(|| (marked.collect(), awaited.gate == Gate::All))
    }

    /// Whether one of the program's receives may have found its message and not yet ended.
    pub fn is_receiving(&self, rank: Rank) -> Option<bool> {
        let is_shown = self.facts.matcher.fully_read.contains(rank);
        is_shown.then(|| self.receiving.contains(rank))
    }

    fn is_held(&self, id: CollectiveId) -> bool {
        let own = &self.facts.collectives[id];
        self.collectives[id].binds()
            && !own.absent.is_empty()
            && !self.is_any_congested(&own.present)
    }

    /// Whether every member of a recorded, blocking collective waits there for one that is not.
    pub fn holds_collective(&self, recorded: &CollectiveOp) -> bool {
        let (snapshot, own) = (self.facts.snapshot, &self.facts.collectives);
        let first = recorded.present.first().and_then(|it| snapshot.rank(it));
        let threads = first.into_iter().flat_map(|it| &it.threads);
        let is_alike = |call: &&Call| Some(calls::plain(&call.name)) == recorded.name.as_deref();
        let calls = threads.filter_map(|it| it.activity.call()).filter(is_alike);
        let mut ids = calls
            .map(|call| own.of_call(call, recorded.world))
            .peekable();
        let holds_all = |id| self.is_held(id) && recorded.present.is_subset(&own[id].present);
        ids.peek().is_some()
            && recorded.ahead.intersection(&self.progressed).is_empty()
            && ids.all(|id| id.is_some_and(holds_all))
    }

    /// The same for the only nonblocking collective that a rank has under way.
    pub fn holds_started_collective(&self, rank: Rank, members: &RankSet) -> bool {
        let requests = self.requests(rank).iter();
        let mut own = requests.filter_map(|it| self.facts.collectives.of_request(it));
        // A member that is between two rounds shows no trace of it.
        own.any(|id| self.is_held(id))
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
        self.facts.matcher.fully_read.contains(rank)
            && self.requests(rank).iter().all(is_idle)
            && !self.is_any_congested(window)
            && self.doubts.between_hosts(window).is_none()
    }
}
