//! Of the sends and receives that a cycle waits for, keeps the few that a cause may cite.

use std::ops::Range;

use snapshot::calls::{Kind, Properties};
use snapshot::{Call, Peer, RankSet, RankState, Thread, parallel};

use super::context::{Context, Cycles};
use super::near_misses::{NearMiss, Pending};
use crate::facts::{Awaited, Direction, MatchState, possibly_tested};
use crate::proof::Party;

/// How many operations a cause cites.
const EXAMPLES: usize = 3;

/// Each field has the first of those that fit it equally.
#[derive(Default)]
pub struct Needs {
    /// Of a rank that waits to empty its buffer.
    pub buffered: Option<Pending>,
    /// With the likeliest mistake in an envelope. A receive goes before a send.
    pub mistake: Option<(Pending, NearMiss)>,
    /// A receive beside which lies a message of a later round.
    pub left_behind: Option<Pending>,
    pub smallest_send: Option<Pending>,
    pub receives: usize,
    /// Those whose sort of message the fewest receives of the job lack.
    pub rarest_receives: Vec<Pending>,
    rarity: usize,
    /// Some thread on the cycles is in another call than a blocking receive or probe, or polls.
    pub is_beyond_receives: bool,
}

impl Needs {
    pub fn on(cx: &Context, cycles: &Cycles) -> Self {
        // The ranks come first. Without them, each range has its share of the threads.
        let nodes = &cycles.nodes[cycles
            .nodes
            .partition_point(|&it| matches!(cx.party(it), Party::Rank(_)))..];
        let threads = |range: Range<usize>| nodes[range].iter().filter_map(|&it| cx.thread(it));
        let emptying = parallel::by_ranges(nodes.len(), |range| {
            let empties = |it: &Call| it.properties().empties_a_buffer();
            let threads = threads(range).filter(|(_, it)| it.activity.call().is_some_and(empties));
            RankSet::from_iter(threads.map(|(state, _)| state.rank))
        });
        let parts = parallel::by_ranges(nodes.len(), |range| {
            let mut needs = Self::default();
            for (state, thread) in threads(range).filter(|(it, _)| it.mpi.is_some()) {
                let empties = emptying.iter().any(|it| it.contains(state.rank));
                needs.add_thread(cx, cycles, (state, thread), empties);
            }
            needs
        });
        parts.into_iter().fold(Self::default(), Self::then)
    }

    pub fn is_empty(&self) -> bool {
        self.receives == 0 && self.smallest_send.is_none()
    }

    fn add_thread(
        &mut self,
        cx: &Context,
        cycles: &Cycles,
        (state, thread): (&RankState, &Thread),
        empties_a_buffer: bool,
    ) {
        let mut tested = possibly_tested(state, thread).peekable();
        let receives =
            |it: Properties| it.blocks() && matches!(it.kind, Kind::Receive | Kind::Probe);
        self.is_beyond_receives = self.is_beyond_receives
            || tested.peek().is_some()
            || (thread.activity.call()).is_some_and(|it| !receives(it.properties()));
        for request in tested.chain(Awaited::by(state, thread).requests()) {
            let Some(need) = cx.describer.pending(state.rank, request, true) else {
                continue;
            };
            let elsewhere =
                matches!(need.envelope.peer, Peer::Rank(it) if !cycles.ranks.contains(it));
            if need.state > MatchState::Unsure || elsewhere {
                continue;
            }
            if empties_a_buffer {
                self.buffered.get_or_insert(need);
            }
            match need.near_miss {
                Some(miss) if miss.later_round => _ = self.left_behind.get_or_insert(need),
                Some(miss) => self.add_mistake((need, miss)),
                None => {}
            }
            if need.direction == Direction::Send {
                self.add_send(need);
            } else {
                let rarity = match need.state {
                    // Its message may have been sent, so it is the last to be cited.
                    MatchState::Unsure => usize::MAX,
                    _ => cx.describer.receives_lacking(&need.envelope),
                };
                self.add_rare(need, rarity);
                self.receives += 1;
            }
        }
    }

    fn then(mut self, later: Self) -> Self {
        self.buffered = self.buffered.or(later.buffered);
        self.left_behind = self.left_behind.or(later.left_behind);
        self.receives += later.receives;
        self.is_beyond_receives |= later.is_beyond_receives;
        later
            .mistake
            .into_iter()
            .for_each(|it| self.add_mistake(it));
        later
            .smallest_send
            .into_iter()
            .for_each(|it| self.add_send(it));
        (later.rarest_receives.into_iter()).for_each(|it| self.add_rare(it, later.rarity));
        self
    }

    fn add_mistake(&mut self, mistake: (Pending, NearMiss)) {
        keep_least(&mut self.mistake, mistake, |(need, miss)| {
            (miss.difference as u8, need.direction == Direction::Send)
        });
    }

    fn add_send(&mut self, send: Pending) {
        keep_least(&mut self.smallest_send, send, |it| it.envelope.bytes);
    }

    fn add_rare(&mut self, receive: Pending, rarity: usize) {
        if self.rarest_receives.is_empty() || rarity < self.rarity {
            (self.rarity, self.rarest_receives) = (rarity, Vec::new());
        }
        if rarity == self.rarity && self.rarest_receives.len() < EXAMPLES {
            self.rarest_receives.push(receive);
        }
    }
}

fn keep_least<T, K: Ord>(least: &mut Option<T>, new: T, key: impl Fn(&T) -> K) {
    if least.as_ref().is_none_or(|it| key(&new) < key(it)) {
        *least = Some(new);
    }
}
