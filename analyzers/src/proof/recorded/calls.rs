//! Works out which of the waits that recorders saw bind a thread: those that the standard makes
//! wait, given the counts, and those that the library beneath shows to be waiting.

use itertools::Itertools;
use snapshot::shared::{Flow, MpiState, Request};
use snapshot::{
    Activity, Call, Certainty, Collective, Doubt, Envelope, Epoch, EpochKind, Motion, Operation,
    Peer, RankSet, RankState, RequestId, SendMode, Snapshot, TAG_LANES, Tag, Thread, Variants,
    Wait, calls,
};

use super::library::Library;
use super::partners;
use crate::facts::{
    CollectiveOp, Facts, HashSet, Index, IndexSet, MatchState, Matcher, Matching, MessageCounts,
    ranks_where, requests_of,
};
use crate::proof::collectives::{self, CollectiveWait, is_empty};
use crate::proof::doubts::Doubts;

/// How one of the requests that a call needs stands.
#[derive(Clone, Copy, PartialEq)]
enum Prospect {
    /// It cannot complete until another rank makes a call.
    Lacking,
    /// No partner is seen, but it may need none, or have had one.
    Doubtful,
    /// It may have completed, or be about to.
    MayBeDone,
}

/// One rank's requests, with what is needed to judge them.
struct RankRequests<'a> {
    snapshot: &'a Snapshot,
    matcher: Matching<'a>,
    counts: &'a MessageCounts,
    library: Option<&'a Library<'a>>,
    /// The ranks with a request of an unknown kind. It may be a receive whose cancel came too late.
    opaque: &'a RankSet,
    place: u32,
    state: &'a RankState,
    mpi: &'a MpiState,
    made_strict: HashSet<RequestId>,
    started_collectives: usize,
}

impl RankRequests<'_> {
    fn prospect(&self, id: RequestId) -> Option<Prospect> {
        let (rank, request) = (self.state.rank, self.mpi.request(id)?);
        if request.matched || self.matcher.state(rank, request) > MatchState::Unsure {
            return Some(Prospect::MayBeDone);
        }
        let is_lacking = match &request.operation {
            Operation::Other | Operation::Send(_, SendMode::Buffered) => {
                return Some(Prospect::MayBeDone);
            }
            Operation::Receive(it) | Operation::Probe(it) => self.counts.covers(rank, &it.of(rank)),
            Operation::Collective(name, part) => self.lacks_a_member(name.as_deref(), part),
            Operation::Send(it, mode) => {
                let is_synchronous =
                    *mode == SendMode::Synchronous || self.made_strict.contains(&id);
                let is_untaken = self.counts.is_untaken((self.place, id.0))
                    && !matches!(it.peer.of(rank), Peer::Rank(peer) if self.opaque.contains(peer));
                is_synchronous && is_untaken
            }
        };
        Some(if is_lacking || request.unmatched {
            Prospect::Lacking
        } else {
            Prospect::Doubtful
        })
    }

    fn lacks_a_member(&self, name: Option<&str>, part: &Collective) -> bool {
        if part.partners.is_some() {
            return self.library.is_some_and(|it| it.is_frozen);
        }
        let Some(comm) = part.comm.and_then(|id| self.snapshot.communicator(id)) else {
            return false;
        };
        let synchronizes = name.is_some_and(|it| calls::of(it).synchronizes())
            && comm.first_group.is_none()
            && !is_empty(self.state, part.comm, part.sequence);
        let is_held = |it: &Library| it.holds_started_collective(self.state.rank, &comm.members);
        synchronizes || (self.started_collectives == 1 && self.library.is_some_and(is_held))
    }

    /// Whether a request that needs no further call may end in an error.
    fn may_fail(&self, request: &Request) -> bool {
        let Operation::Receive(envelope) = &request.operation else {
            return request.operation == Operation::Other;
        };
        let shown = self.library.and_then(|it| it.is_receiving(self.state.rank));
        shown.unwrap_or_else(|| !self.has_room(&envelope.of(self.state.rank)))
    }

    /// Whether the counts show a receive's message to fit. Only the latest message's size is known,
    /// so it must be the only one outstanding.
    fn has_room(&self, receive: &Envelope) -> bool {
        let Peer::Rank(sender) = receive.peer else {
            return false;
        };
        let is_its = |flow: &Flow, own, peer| {
            let is_in_lane = match receive.tag {
                Tag::Value(tag) => flow.last_tag % TAG_LANES == tag % TAG_LANES,
                _ => true,
            };
            (Some(flow.comm), flow.peer.of(own)) == (receive.comm, peer) && is_in_lane
        };
        let sent = self.snapshot.rank(sender).map_or(&[][..], |it| it.sent());
        let mut sent = sent.iter().filter(|it| is_its(it, sender, self.state.rank));
        let received = self
            .state
            .received()
            .iter()
            .filter(|it| is_its(it, self.state.rank, sender));
        let count = |sum: u64, it: &Flow| sum.wrapping_add(it.sums.count);
        let outstanding = (sent.clone().fold(0, count)).wrapping_sub(received.fold(0, count));
        let sizes = |it: &Flow| it.last_bytes.zip(receive.bytes);
        outstanding == 1 && sent.all(|it| sizes(it).is_some_and(|(sent, room)| sent <= room))
    }

    /// The call with only the requests that may hold it up, and whether they are known to.
    fn narrow(&self, call: &Call) -> Option<(Call, bool)> {
        let (Wait::All(ids) | Wait::Any(ids)) = &call.wait else {
            return None;
        };
        let prospects: Vec<_> = ids.iter().map(|&id| (id, self.prospect(id))).collect();
        let those = |wanted| -> Vec<RequestId> {
            let all = prospects.iter().filter(|(_, it)| *it == Some(wanted));
            all.map(|&(id, _)| id).collect()
        };
        let (lacking, doubtful) = (those(Prospect::Lacking), those(Prospect::Doubtful));
        let (mut call, mut binds) = (call.clone(), doubtful.is_empty());
        if matches!(call.wait, Wait::Any(_)) {
            return Some((call, binds));
        }
        if self.mpi.handles_errors && call.properties().ends_on_error() {
            let requests =
                |ids: Vec<RequestId>| ids.into_iter().filter_map(|id| self.mpi.request(id));
            let is_receive = |it: &Request| matches!(it.operation, Operation::Receive(_));
            if requests(those(Prospect::MayBeDone)).any(|it| self.may_fail(it))
                || requests(doubtful.clone()).any(is_receive)
            {
                call.certainty = Certainty::Inferred;
            }
        }
        if !lacking.is_empty() {
            (call.wait, binds) = (Wait::All(lacking), true);
        } else if !doubtful.is_empty() && ids.len() > 1 {
            if doubtful.len() < ids.len() {
                call.certainty = Certainty::Inferred;
            }
            call.wait = Wait::Any(doubtful);
        }
        Some((call, binds))
    }
}

/// A call that needs several requests shows only that one of them has not completed.
pub fn narrow_waits(snapshot: &mut Snapshot, counts: &MessageCounts, library: Option<&Library>) {
    let matcher = Matcher::new(snapshot);
    let is_unread = |it: &Request| it.operation == Operation::Other;
    let opaque = ranks_where(snapshot, |state| requests_of(state).iter().any(is_unread));
    let (mut changes, mut of_ranks) = (IndexSet::default(), Vec::new());
    for (place, state) in (0..).zip(&snapshot.ranks) {
        let (Some(mpi), Some(history)) = (&state.mpi, state.history()) else {
            continue;
        };
        let is_started = |it: &&Request| matches!(it.operation, Operation::Collective(..));
        let requests = RankRequests {
            snapshot,
            matcher: matcher.on(snapshot),
            counts,
            library,
            opaque: &opaque,
            place,
            state,
            mpi,
            made_strict: history.made_strict.iter().copied().collect(),
            started_collectives: mpi.requests.iter().filter(is_started).count(),
        };
        let narrow = |thread: &Thread| requests.narrow(thread.activity.call()?);
        let change = Vec::from_iter(state.threads.iter().map(narrow));
        of_ranks.push((place, changes.insert_full(change).0 as u32));
    }
    let mut variants = Variants::default();
    for (place, change) in of_ranks {
        variants.change(&mut snapshot.ranks[place as usize], change, |record, _| {
            for (thread, narrowed) in record.threads.iter_mut().zip(&changes[change as usize]) {
                let Some((call, binds)) = narrowed else {
                    continue;
                };
                thread.activity = Activity::Mpi(call.clone().into());
                if !binds && library.is_some() {
                    release(&mut thread.motion);
                }
            }
        });
    }
}

/// Releases the threads in collectives and window calls that need not wait, unless they do.
pub fn release_unshown_waits(snapshot: &mut Snapshot, library: &Library) {
    let index = &Index::new(snapshot);
    let waits = collectives::waits(Facts { snapshot, index }, &Doubts::new(snapshot));
    let binds = |(op, wait): (&CollectiveOp, CollectiveWait)| {
        let is_held = || match op.meeting {
            Some(_) => partners::is_held(library, op),
            None => library.holds_collective(op),
        };
        wait.must_wait || op.nonblocking || op.absent.is_empty() || is_held()
    };
    let binds = Vec::from_iter(index.collectives.all.iter().zip(waits).map(binds));
    let mut variants = Variants::default();
    for state in &mut snapshot.ranks {
        let history = state.mpi.as_ref().and_then(|it| it.history.as_ref());
        let epoch = |index: u32| history?.epochs.as_ref()?.get(index as usize);
        let is_held = |epoch: &Epoch| {
            let window = snapshot.communicators.get(epoch.window.0 as usize);
            matches!(epoch.kind, EpochKind::Exposure(_))
                || window.is_some_and(|it| library.is_idle_on(state.rank, &it.members))
        };
        let world = snapshot.job.world_of(state.rank);
        let is_bound = |call: &Call| match (index.collectives.of_call(call, world), &call.wait) {
            (Some(id), _) => binds[id],
            (_, &Wait::Epoch(index)) => epoch(index).is_some_and(is_held),
            _ => true,
        };
        let is_free = |thread: &Thread| !thread.activity.call().is_none_or(is_bound);
        let free = state.threads.iter().positions(is_free).collect_vec();
        if !free.is_empty() {
            variants.change(state, free, |record, free| {
                (free.iter()).for_each(|&it| release(&mut record.threads[it].motion));
            });
        }
    }
}

fn release(motion: &mut Motion) {
    if *motion == Motion::Settled {
        *motion = Motion::Unproved(Doubt::NeedNotWait);
    }
}
