//! Joins the senders' counts with the receivers', which tells what was sent and not received.

use std::collections::BTreeMap;

use snapshot::{
    CommId, Envelope, Message, Peer, Rank, RankSet, RequestId, Snapshot, Sums, Tag, Wait,
};

use super::requests::requests_of;
use super::streams::{self, RequestAt, Route, Stream};
use super::tables::{HashMap, HashSet};
use super::threads::callers;

/// How many unreceived messages are spelled out, beyond the first of each kind.
const MOST_MESSAGES: u64 = 1 << 18;

/// What the counts show of the pending requests, and of the messages that none stands for.
#[derive(Default)]
pub struct MessageCounts {
    /// Requests that have found their partners, sorted.
    pub matched: Vec<RequestAt>,
    /// Sends that no receive can have taken yet, sorted.
    untaken: Vec<RequestAt>,
    /// By their receiver, messages that neither a pending send nor a matched receive stands for.
    pub unreceived: Vec<(Rank, Message)>,
    /// Communicators whose every member shows its counts. Freeing one takes them away.
    counted: HashSet<CommId>,
    counters: HashMap<CommId, RankSet>,
}

/// The tags that add up to these sums, if nothing else does.
fn tags_of(sums: Sums) -> Option<BTreeMap<i32, u64>> {
    let (count, tags, squares) = (sums.count, sums.tags, sums.squares);
    if count == 0 {
        return (tags == 0).then(BTreeMap::new);
    }
    // No square exceeds the sum times the greatest tag, so below this the squares have not wrapped.
    let is_exact = count < 1 << 32 && tags.checked_mul(tags.min(1 << 31)).is_some();
    let variance = (u128::from(count) * u128::from(squares)).checked_sub(u128::from(tags).pow(2));
    let tag = |value: u64| i32::try_from(value).ok();
    match (count, variance.filter(|_| is_exact)?) {
        (_, 0) => Some([(tag(tags / count)?, count)].into()),
        (2, variance) => {
            let low = tags.checked_sub(variance.isqrt() as u64)? / 2;
            Some([(tag(low)?, 1), (tag(tags - low)?, 1)].into())
        }
        _ => None,
    }
}

fn by_tag(requests: &[(i32, RequestAt)]) -> HashMap<i32, Vec<RequestAt>> {
    let mut all = HashMap::<_, Vec<_>>::default();
    for &(tag, request) in requests {
        all.entry(tag).or_default().push(request);
    }
    all
}

impl MessageCounts {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut found = Self::default();
        for state in snapshot.ranks.iter().filter(|it| it.has_full_counts()) {
            let listed = state.mpi.iter().flat_map(|it| &it.collectives_entered);
            for &(comm, _) in listed.flatten() {
                found.counters.entry(comm).or_default().insert(state.rank);
            }
        }
        for (comm, it) in (0..).map(CommId).zip(&snapshot.communicators) {
            if it.members.iter().all(|rank| found.counts(rank, comm)) {
                found.counted.insert(comm);
            }
        }
        streams::for_each(snapshot, |route, stream| {
            if found.counts(route.to, route.comm) && found.counts(route.from, route.comm) {
                found.add(snapshot, route, stream);
            }
        });
        found.matched.sort_unstable();
        found.untaken.sort_unstable();
        found
    }

    fn counts(&self, rank: Rank, comm: CommId) -> bool {
        self.counters.get(&comm).is_some_and(|it| it.contains(rank))
    }

    pub fn is_untaken(&self, send: RequestAt) -> bool {
        self.untaken.binary_search(&send).is_ok()
    }

    /// Whether the counts would show any message that was sent for a receive or a probe.
    pub fn covers(&self, receiver: Rank, envelope: &Envelope) -> bool {
        envelope.comm.is_some_and(|comm| match envelope.peer {
            Peer::Rank(sender) => self.counts(sender, comm) && self.counts(receiver, comm),
            _ => self.counted.contains(&comm),
        })
    }

    fn add(&mut self, snapshot: &Snapshot, route: Route, stream: &Stream) {
        let left = stream.left();
        let (mut sends, receives) = (by_tag(&stream.sends), by_tag(&stream.receives));
        let as_pending = || {
            let counts = sends.iter().map(|(&tag, all)| (tag, all.len() as u64));
            (left == stream.sends.iter().map(|&(tag, _)| tag).collect()).then(|| counts.collect())
        };
        let Some(outstanding) = tags_of(left).or_else(as_pending) else {
            // Ranks that were read while they ran may show more received than sent.
            let count = i64::try_from(left.count).map_or(1, |_| left.count);
            let blocking = stream.sends.iter().filter(|it| blocks(snapshot, it.1));
            let unknown = count.saturating_sub(blocking.count() as u64);
            return self.list(route, Tag::Unknown, None, unknown);
        };
        for (tag, count) in outstanding {
            let sends = sends.remove(&tag).unwrap_or_default();
            let receives = receives.get(&tag).filter(|_| !stream.is_contested);
            // Messages of one tag are taken in order, by receives in order.
            let takers = receives.into_iter().flatten().take(count as usize);
            let taken = takers.map(|&slot| self.matched.push(slot)).count();
            let ends_with_a_blocking_send = sends
                .last()
                .is_some_and(|&it| is_the_last_call(snapshot, it));
            let delivered = match taken {
                0 => sends.len().saturating_sub(count as usize),
                // Which sends were taken is unknown, except that the very last message was not.
                _ if (taken as u64) < count && ends_with_a_blocking_send => sends.len() - 1,
                _ => sends.len(),
            };
            let (delivered, pending) = sends.split_at(delivered);
            self.matched.extend(delivered);
            // Otherwise the outstanding messages may be later ones, whose sends have completed.
            let latest = stream.sent.filter(|flow| flow.last_tag == tag);
            if stream.received.count == 0 {
                self.untaken.extend(pending);
            } else if let (Some(flow), Some(&(place, index))) = (latest, pending.last()) {
                let site = requests_of(&snapshot.ranks[place as usize])[index as usize].posted_at;
                let is_latest = (site.is_some() && site == flow.last_site)
                    || is_the_last_call(snapshot, (place, index));
                self.untaken.extend(is_latest.then_some((place, index)));
            }
            let bytes = latest.and_then(|flow| flow.last_bytes);
            let rest = count.saturating_sub((taken + pending.len()) as u64);
            self.list(route, Tag::Value(tag), bytes.filter(|_| count == 1), rest);
        }
        self.matched.extend(sends.into_values().flatten());
    }

    fn list(&mut self, route: Route, tag: Tag, bytes: Option<u64>, count: u64) {
        let envelope = Envelope {
            comm: Some(route.comm),
            peer: Peer::Rank(route.from),
            tag,
            bytes,
        };
        let message = Message {
            envelope,
            internal: false,
            eager: false,
        };
        let room = MOST_MESSAGES
            .saturating_sub(self.unreceived.len() as u64)
            .max(1);
        let copies = std::iter::repeat_n((route.to, message), count.min(room) as usize);
        self.unreceived.extend(copies);
    }
}

/// Whether a send is that of a blocking call, with no other thread that could have sent since.
fn is_the_last_call(snapshot: &Snapshot, (place, index): RequestAt) -> bool {
    let mut callers = callers(&snapshot.ranks[place as usize]);
    let only = callers.next().filter(|_| callers.next().is_none());
    let call = only.and_then(|(_, thread)| thread.activity.call());
    call.is_some_and(|call| {
        !(call.properties().blocks() && call.properties().completes_requests())
            && matches!(&call.wait, Wait::All(ids) if ids.contains(&RequestId(index)))
    })
}

/// Whether a call would have returned if this request had completed.
fn blocks(snapshot: &Snapshot, (place, index): RequestAt) -> bool {
    let threads = snapshot.ranks[place as usize].threads.iter();
    let mut calls = threads.filter_map(|thread| thread.activity.call());
    calls.any(|call| matches!(&call.wait, Wait::All(ids) if ids[..] == [RequestId(index)]))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn tags_are_told_from_their_sums_rightly_or_not_at_all(
            tags in prop::collection::vec(prop_oneof![0..4, i32::MAX - 2..=i32::MAX], 0..7),
        ) {
            let counts = tags.iter().copied().counts().into_iter();
            let expected = counts.map(|(tag, count)| (tag, count as u64)).collect();
            match tags_of(tags.iter().copied().collect()) {
                Some(found) => prop_assert_eq!(found, expected),
                None => prop_assert!(tags.len() > 2),
            }
        }
    }
}
