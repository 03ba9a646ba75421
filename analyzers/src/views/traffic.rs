//! Condenses any number of sends and receives into a few lines.

use std::hash::Hash;
use std::iter::successors;

use snapshot::shared::{Message, Request};
use snapshot::{Job, Operation, Peer, Rank, RankSet, RankState, RequestId, Tag, parallel};

use crate::blame::{Describer, Pending};
use crate::facts::{Awaited, HashSet, IndexMap, Spread, requests_of, unreceived_at};

/// Alike operations of one or more ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The first of them. All share its direction, its state and the sort of its peer.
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
pub enum Entry<'a> {
    Awaited(Rank, &'a Request),
    Posted(Rank, &'a Request),
    Unreceived(Rank, &'a Message),
}

impl Entry<'_> {
    /// The same entry of another rank that has the same record.
    pub fn of(mut self, other: Rank) -> Self {
        let (Self::Awaited(rank, _) | Self::Posted(rank, _) | Self::Unreceived(rank, _)) =
            &mut self;
        *rank = other;
        self
    }

    /// `None` unless it is point-to-point, and the program's own.
    pub fn describe(self, describer: Describer) -> Option<Pending> {
        match self {
            Self::Awaited(rank, request) => describer.pending(rank, request, true),
            Self::Posted(rank, request) => describer.pending(rank, request, false),
            Self::Unreceived(rank, message) => describer.unreceived(rank, message),
        }
    }
}

/// The receives, then the sends, then the unreceived messages, each in about `limit` lines.
pub fn queues<'a>(
    states: impl Iterator<Item = &'a RankState>,
    describer: Describer,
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
    let condensed = queues.iter().map(|q| condense(q, describer, limit));
    condensed.flatten().collect()
}

/// What the program itself has posted on a rank, and what lies unreceived there.
pub fn all_of(state: &RankState) -> impl Iterator<Item = Entry<'_>> {
    let mut awaited: HashSet<RequestId> = HashSet::default();
    for thread in &state.threads {
        awaited.extend(Awaited::by(state, thread).ids.iter());
    }
    let requests = (0..).map(RequestId).zip(requests_of(state));
    let requests = requests.filter(|(_, it)| !it.internal && it.operation.envelope().is_some());
    let requests = requests.map(move |(id, request)| match awaited.contains(&id) {
        true => Entry::Awaited(state.rank, request),
        false => Entry::Posted(state.rank, request),
    });
    let messages = unreceived_at(state).iter().filter(|it| !it.internal);
    requests.chain(messages.map(|message| Entry::Unreceived(state.rank, message)))
}

/// How peers are told apart.
#[derive(Clone, Copy, PartialEq)]
enum Peers {
    Absolute,
    Relative,
    Pooled,
}

/// Uses the most exact grouping that needs no more than `limit` lines.
pub fn condense(all: &[Entry], describer: Describer, limit: usize) -> Vec<Traffic> {
    let job = &describer.facts.snapshot.job;
    let attempt = |peers, exact, limit| {
        let parts = parallel::by_ranges(all.len(), |range| {
            let described = all[range].iter().filter_map(|it| it.describe(describer));
            lines(described, job, peers, exact, limit)
        });
        let joined = join(Option::from_iter(parts)?);
        (joined.len() <= limit).then_some(joined)
    };
    let either_within = |exact, limit| {
        let absolute = attempt(Peers::Absolute, exact, limit);
        // `rank+1` is worth reading only where it stands for several ranks.
        if all.len() <= 2 && absolute.is_some() {
            return absolute;
        }
        let fewer = absolute.as_ref().map(|lines| lines.len().saturating_sub(1));
        attempt(Peers::Relative, exact, fewer.unwrap_or(limit)).or(absolute)
    };
    // Under a high limit, the way that needs a line for each rank is given up before it has them.
    let either = |exact| {
        let lower = successors(Some(256_usize), |it| it.checked_mul(16));
        let limits = lower.take_while(|&it| it < limit.min(all.len()));
        limits
            .chain([limit])
            .find_map(|it| either_within(exact, it))
    };
    let found = either(true).or_else(|| either(false));
    let mut lines = found
        .or_else(|| attempt(Peers::Pooled, false, usize::MAX))
        .unwrap_or_default();
    lines.sort_by_key(|line| (!line.example.awaited, line.example.state));
    lines
}

fn lines<I: Iterator<Item = Pending>>(
    all: I,
    job: &Job,
    by: Peers,
    exact: bool,
    limit: usize,
) -> Option<IndexMap<impl Hash + Eq + use<I>, Traffic>> {
    let mut lines = IndexMap::default();
    for pending in all {
        let envelope = pending.envelope;
        let (peer, special) = match envelope.peer {
            Peer::Rank(peer) => (Some(peer), None),
            special => (None, Some(special)),
        };
        let (distance, offset) = peer.and_then(|it| way_to(job, pending.rank, it)).unzip();
        let miss = pending.near_miss;
        let key = (
            (pending.direction, pending.state, special),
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
        line.wraps |= offset != distance;
        line.widen(&pending, offset, envelope.tag, envelope.bytes);
        if lines.len() > limit {
            return None;
        }
    }
    Some(lines)
}

/// Each part has the lines of some consecutive entries.
fn join<K: Hash + Eq>(parts: Vec<IndexMap<K, Traffic>>) -> Vec<Traffic> {
    let mut parts = parts.into_iter();
    let mut lines = parts.next().unwrap_or_default();
    for (key, more) in parts.flatten() {
        let Some(line) = lines.get_mut(&key) else {
            lines.insert(key, more);
            continue;
        };
        line.count += more.count;
        line.ranks.insert_all(&more.ranks);
        line.peers.insert_all(&more.peers);
        line.wraps |= more.wraps;
        line.several_communicators |= more.several_communicators;
        line.tags.include(more.tags.least);
        line.bytes.include(more.bytes.least);
        line.widen(&more.example, more.offset, more.tags.most, more.bytes.most);
    }
    lines.into_values().collect()
}

impl Traffic {
    fn widen(&mut self, other: &Pending, offset: Option<i64>, tag: Tag, bytes: Option<u64>) {
        self.offset = self.offset.filter(|_| self.offset == offset);
        self.tags.include(tag);
        self.bytes.include(bytes);
        self.several_communicators |= other.envelope.comm != self.example.envelope.comm;
        if other.posted_at != self.example.posted_at {
            self.example.posted_at = None;
        }
    }
}

/// The distance to a peer, and the shortest way round. Among several worlds, neither means much.
pub fn way_to(job: &Job, from: Rank, to: Rank) -> Option<(i64, i64)> {
    let distance = i64::from(to.0) - i64::from(from.0);
    (job.spawned.is_empty()).then(|| (distance, shortest_way_round(distance, job.size)))
}

fn shortest_way_round(distance: i64, size: u32) -> i64 {
    let size = i64::from(size.max(1));
    let forward = distance.rem_euclid(size);
    if 2 * forward > size {
        forward - size
    } else {
        forward
    }
}
