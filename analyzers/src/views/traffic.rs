//! Condenses any number of sends and receives into a few lines.

use snapshot::{
    Message, Operation, Peer, Rank, RankSet, RankState, Request, RequestId, Snapshot, Tag,
};

use crate::facts::matching::{Matcher, Pending};
use crate::proof::waits::awaited;
use crate::tables::{HashSet, IndexMap};

/// The least and the greatest of some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread<T> {
    pub least: T,
    pub most: T,
}

impl<T: Copy + Ord> Spread<T> {
    pub(crate) fn of(value: T) -> Self {
        Self {
            least: value,
            most: value,
        }
    }

    pub(crate) fn include(&mut self, value: T) {
        self.least = self.least.min(value);
        self.most = self.most.max(value);
    }
}

/// Alike operations of one or more ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The first of them. All share its direction, its outlook and the sort of its peer.
    pub example: Pending,
    pub count: usize,
    pub ranks: RankSet,
    pub peers: RankSet,
    /// The peer's distance from each rank, if that is the same for all.
    pub offset: Option<i64>,
    /// The offset holds only if the last rank is followed by the first.
    pub wraps: bool,
    pub tags: Spread<Tag>,
    pub bytes: Spread<Option<u64>>,
    pub several_communicators: bool,
}

/// What a [`Pending`] is made from. It takes a seventh of the room, and a job has millions.
#[derive(Clone, Copy)]
pub(crate) enum Entry<'a> {
    Awaited(Rank, &'a Request),
    Posted(Rank, &'a Request),
    Unreceived(Rank, &'a Message),
}

impl Entry<'_> {
    /// `None` unless it is point-to-point.
    pub(crate) fn describe(self, matcher: &Matcher) -> Option<Pending> {
        match self {
            Self::Awaited(rank, request) => matcher.pending(rank, request, true),
            Self::Posted(rank, request) => matcher.pending(rank, request, false),
            Self::Unreceived(rank, message) => Some(Pending::unreceived(rank, message)),
        }
    }
}

/// Every rank's sends, receives and unreceived messages. Each of the three takes at most `limit`
/// lines where blurring tags, sizes and peers can achieve that.
pub fn queues(snapshot: &Snapshot, limit: usize) -> Vec<Traffic> {
    queues_among(snapshot, None, limit)
}

/// As [`queues`], for only some ranks if they are given.
pub fn queues_among(snapshot: &Snapshot, ranks: Option<&RankSet>, limit: usize) -> Vec<Traffic> {
    let snapshot = &*crate::proof::recorded::restate::restate(snapshot);
    let matcher = Matcher::new(snapshot);
    let is_wanted = |state: &&RankState| ranks.is_none_or(|ranks| ranks.contains(state.rank));
    let states = snapshot.ranks.iter().filter(is_wanted);
    traffic_of(states, &matcher, snapshot.job.size, limit)
}

/// As [`queues`], for each of `ranks` that was read, by itself and with a limit of its own.
pub fn queues_by_rank(
    snapshot: &Snapshot,
    ranks: &RankSet,
    limit: impl Fn(Rank) -> usize,
    mut visit: impl FnMut(Rank, Vec<Traffic>),
) {
    let snapshot = &*crate::proof::recorded::restate::restate(snapshot);
    let (matcher, size) = (Matcher::new(snapshot), snapshot.job.size);
    for state in crate::facts::collectives::states_of(snapshot, ranks) {
        let own = std::iter::once(state);
        visit(
            state.rank,
            traffic_of(own, &matcher, size, limit(state.rank)),
        );
    }
}

fn traffic_of<'a>(
    states: impl Iterator<Item = &'a RankState>,
    matcher: &Matcher,
    size: u32,
    limit: usize,
) -> Vec<Traffic> {
    let mut queues: [Vec<Entry>; 3] = Default::default();
    for entry in states.flat_map(all_of) {
        let queue = match entry {
            Entry::Awaited(_, request) | Entry::Posted(_, request) => {
                usize::from(matches!(request.operation, Operation::Send(..)))
            }
            Entry::Unreceived(..) => 2,
        };
        queues[queue].push(entry);
    }
    let condensed = queues.iter().map(|q| condense(q, matcher, size, limit));
    condensed.flatten().collect()
}

fn awaited_by_any_thread(state: &RankState) -> HashSet<RequestId> {
    let mut ids = HashSet::default();
    for call in state.threads.iter().filter_map(|t| t.activity.call()) {
        if let Some(mpi) = &state.mpi {
            ids.extend(awaited(mpi, call).0.iter());
        }
    }
    ids
}

/// What the program itself has posted on a rank, and what lies unreceived there.
pub(crate) fn all_of(state: &RankState) -> impl Iterator<Item = Entry<'_>> {
    state.mpi.iter().flat_map(move |mpi| {
        let awaited = awaited_by_any_thread(state);
        let is_listed = |it: &Request| !it.internal && it.operation.envelope().is_some();
        let requests = (0..)
            .zip(&mpi.requests)
            .filter(move |(_, it)| is_listed(it));
        let messages = mpi.unexpected.iter().flatten().filter(|m| !m.internal);
        requests
            .map(
                move |(id, request)| match awaited.contains(&RequestId(id)) {
                    true => Entry::Awaited(state.rank, request),
                    false => Entry::Posted(state.rank, request),
                },
            )
            .chain(messages.map(|message| Entry::Unreceived(state.rank, message)))
    })
}

/// How peers are told apart.
#[derive(Clone, Copy, PartialEq)]
enum Peers {
    Absolute,
    Relative,
    Pooled,
}

/// Uses the most exact grouping that needs no more than `limit` lines.
pub(crate) fn condense(all: &[Entry], matcher: &Matcher, size: u32, limit: usize) -> Vec<Traffic> {
    let described = || all.iter().filter_map(|entry| entry.describe(matcher));
    let attempt = |peers, exact, limit| lines(described(), size, peers, exact, limit);
    let either = |exact| {
        let absolute = attempt(Peers::Absolute, exact, limit);
        // `rank+1` is worth reading only where it stands for several ranks.
        if all.len() <= 2 && absolute.is_some() {
            return absolute;
        }
        let fewer = absolute.as_ref().map(|lines| lines.len().saturating_sub(1));
        attempt(Peers::Relative, exact, fewer.unwrap_or(limit)).or(absolute)
    };
    let found = either(true).or_else(|| either(false));
    let mut lines = found
        .or_else(|| attempt(Peers::Pooled, false, usize::MAX))
        .unwrap_or_default();
    lines.sort_by_key(|line| (!line.example.awaited, line.example.outlook));
    lines
}

fn lines(
    all: impl Iterator<Item = Pending>,
    size: u32,
    by: Peers,
    exact: bool,
    limit: usize,
) -> Option<Vec<Traffic>> {
    let mut lines = IndexMap::default();
    for pending in all {
        let envelope = pending.envelope;
        let (peer, special) = match envelope.peer {
            Peer::Rank(peer) => (Some(peer), None),
            special => (None, Some(special)),
        };
        let distance = peer.map(|peer| i64::from(peer.0) - i64::from(pending.rank.0));
        let offset = distance.map(|distance| shortest_way_round(distance, size));
        let miss = pending.near_miss;
        let key = (
            (pending.direction, pending.outlook, special),
            (pending.awaited, pending.inferred, pending.synchronous),
            peer.filter(|_| by == Peers::Absolute),
            offset.filter(|_| by == Peers::Relative),
            miss.map(|miss| (miss.difference, miss.later_round)),
            matches!(envelope.tag, Tag::Value(_)),
            exact.then_some((envelope.comm, envelope.tag, envelope.bytes)),
            exact.then_some((pending.posted_at, miss.map(|miss| miss.envelope.tag))),
        );
        let line = lines.entry(key).or_insert_with(|| Traffic {
            example: pending,
            count: 0,
            ranks: RankSet::new(),
            peers: RankSet::new(),
            offset,
            wraps: false,
            tags: Spread::of(envelope.tag),
            bytes: Spread::of(envelope.bytes),
            several_communicators: false,
        });
        line.count += 1;
        line.ranks.insert(pending.rank);
        if let Some(peer) = peer {
            line.peers.insert(peer);
        }
        line.offset = line.offset.filter(|_| line.offset == offset);
        line.wraps |= offset != distance;
        line.tags.include(envelope.tag);
        line.bytes.include(envelope.bytes);
        line.several_communicators |= envelope.comm != line.example.envelope.comm;
        if pending.posted_at != line.example.posted_at {
            line.example.posted_at = None;
        }
        if lines.len() > limit {
            return None;
        }
    }
    Some(lines.into_values().collect())
}

pub(crate) fn shortest_way_round(distance: i64, size: u32) -> i64 {
    let size = i64::from(size.max(1));
    let forward = distance.rem_euclid(size);
    if 2 * forward > size {
        forward - size
    } else {
        forward
    }
}
