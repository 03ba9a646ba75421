//! Estimates the memory that a document stands for, in time proportional to its text.
//!
//! Alike ranks share their record, but each has its own place in the wait-for graph, and its own
//! lines in a full report. The figures are the most that any command takes, in bytes.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;

use super::{AlikeRanks, Document};
use crate::calls::{self, Kind, Partnership};
use crate::shared::{Message, Request, Tally};
use crate::walk::{Reference, Walk};
use crate::{
    Call, Certainty, Collective, CommId, EpochKind, FrameId, Missing, Operation, Peer, RankSet,
    Record, Role, Thread, Wait,
};

/// The limit, unless the reader knows that it has more memory.
pub const MOST_GIB: u64 = 3;

const RANK: u64 = 300;
/// One that could call MPI.
const THREAD: u64 = 200;
const HELPER: u64 = 32;
/// A request, or a message that lies unreceived.
const MESSAGE: u64 = 400;
/// Each of these may show a message that is on its way.
const TALLY: u64 = 100;
const FLOW: u64 = 200;
/// One party's wait for another.
const WAIT: u64 = 64;
/// How many claims on a window's locks are gone through for one wait. More prove nothing.
pub const MOST_LOCK_CLAIMS: usize = 256;
/// A frame in a path, beyond its texts.
const FRAME: u64 = 400;
/// A range of ranks in a branch of the tree. [`THREAD`] allows for the usual number of those.
const RANGE: u64 = 16;
const USUAL_DEPTH: u64 = 32;
/// Any rank, read or not.
const MEMBER: u64 = 8;
/// How often the analysis copies what it cannot share.
const COPIES: u64 = 4;

/// What has a wait for each member of a communicator: a collective, or else a wildcard.
type Hub<'a> = (Option<CommId>, Option<(Option<&'a str>, Option<u64>)>);

impl Document<'_> {
    pub(super) fn weight(&mut self) -> u64 {
        let size = self.job.size;
        let members = |comm: Option<CommId>| {
            let comm = comm.and_then(|it| self.communicators.get(it.0 as usize));
            comm.map_or(size.into(), |it| count(&it.members))
        };
        let mut total = MEMBER * u64::from(size);
        let mut add = |count: u64, each| total = total.saturating_add(count.saturating_mul(each));
        for entry in &mut self.ranks {
            let each = entry.of_copies(size) + entry.of_threads() + entry.of_mpi(members);
            add(count(&entry.ranks), RANK + each);
            for (name, part) in entry.parts() {
                let partners = part.partners.iter();
                let named = partners
                    .map(|it| count(&it.named) + count(&it.awaited))
                    .sum();
                // The members of a group wait as one.
                let is_group = name.and_then(partnership) == Some(Partnership::Group);
                add(named, WAIT * if is_group { 1 } else { count(&entry.ranks) });
            }
        }
        // A message that lies unreceived may set its receiver apart from its like.
        let flows = self
            .ranks
            .iter()
            .flat_map(|it| &it.mpi)
            .flat_map(|it| &it.history);
        let flows: usize = flows.map(|it| it.sent.len()).sum();
        let largest = self
            .ranks
            .iter()
            .map(AlikeRanks::bytes_without_history)
            .max();
        add(flows.min(size as usize) as u64, 2 * largest.unwrap_or(0));
        // Each process of a tree is listed with its command.
        if self.gaps.iter().any(|it| it.missing == Missing::NotAJob) {
            for program in &self.context.programs {
                add(count(&program.ranks), COPIES * bytes(&program.command));
            }
        }
        let hubs: HashSet<_> = self.ranks.iter().flat_map(AlikeRanks::hubs).collect();
        hubs.iter().for_each(|&(comm, _)| add(members(comm), WAIT));
        (self.communicators.iter()).for_each(|it| add(count(&it.members), 1));
        (self.variables.iter()).for_each(|it| add(count(&it.ranks), WAIT));
        total.saturating_add(self.of_stacks())
    }

    /// A stack names its frames by number, and a path through it has copies of them.
    fn of_stacks(&self) -> u64 {
        let frames = Vec::from_iter(self.frames.iter().map(|it| FRAME + COPIES * bytes(it)));
        let of_frame = |id: &FrameId| frames.get(id.0 as usize).unwrap_or(&0);
        let stacks = self
            .stacks
            .iter()
            .map(|it| it.frames.iter().map(of_frame).sum());
        let stacks: Vec<u64> = stacks.collect();
        let (mut total, mut paths) = (0, HashSet::<_, RandomState>::default());
        let mut add = |count: u64, each| total = count.saturating_mul(each).saturating_add(total);
        stacks.iter().for_each(|&it| add(1, it));
        for entry in &self.ranks {
            let ranges = entry.ranks.ranges().count() as u64;
            for thread in &entry.threads {
                let last = thread.stack.map(|it| (it, thread.activity.call_name()));
                paths.extend(last);
                paths.extend(
                    thread
                        .also_seen
                        .iter()
                        .map(|it| (it.stack, it.call.as_deref())),
                );
                // Each branch of the tree has a set of ranks.
                let stack = thread.stack.and_then(|it| self.stacks.get(it.0 as usize));
                let depth = stack.map_or(0, |it| it.frames.len() as u64);
                add(ranges, RANGE * depth.saturating_sub(USUAL_DEPTH));
            }
        }
        for (stack, _) in paths {
            add(1, *stacks.get(stack.0 as usize).unwrap_or(&0));
        }
        total
    }
}

fn partnership(call: &str) -> Option<Partnership> {
    calls::of(call).partnership()
}

fn count(ranks: &RankSet) -> u64 {
    ranks.len() as u64
}

fn bytes(value: &impl Hash) -> u64 {
    let mut bytes = ByteCount(0);
    value.hash(&mut bytes);
    bytes.finish()
}

fn of_queues(
    requests: &[Request],
    unexpected: &Option<Vec<Message>>,
    tallies: &Option<Vec<Tally>>,
) -> u64 {
    MESSAGE * (requests.len() + unexpected.as_ref().map_or(0, Vec::len)) as u64
        + TALLY * tallies.as_ref().map_or(0, Vec::len) as u64
}

/// Each of these is for one of its ranks.
impl AlikeRanks {
    /// A record that stays shared is still gone through for each rank, so some of it counts too.
    fn of_copies(&mut self, size: u32) -> u64 {
        let is_restated_apart = self.parts().any(|(_, part)| part.partners.is_some())
            || self
                .calls()
                .any(|it| it.properties().kind == Kind::EmptyBuffer);
        let bytes = (size_of::<Record>() + size_of_val(&*self.threads)) as u64
            + bytes(&(&self.threads, &self.mpi));
        match is_restated_apart || self.is_each_apart(size) {
            true => COPIES * bytes,
            false => bytes / 16,
        }
    }

    /// What a changed copy of the record does not share with it.
    fn bytes_without_history(&self) -> u64 {
        let queues = self.mpi.as_ref().map(|it| (&it.requests, &it.unexpected));
        size_of::<Record>() as u64 + bytes(&(&self.threads, queues))
    }

    fn of_threads(&mut self) -> u64 {
        let of_thread = |it: &Thread| match it.role {
            Role::Helper => HELPER,
            _ => THREAD,
        };
        let mut weight: u64 = self.threads.iter().map(of_thread).sum();
        self.threads.walk(&mut |reference| {
            if matches!(reference, Reference::Request(_) | Reference::Rank(_)) {
                weight += WAIT;
            }
        });
        // Each of these waits for whichever of the rank's requests it may be about.
        let is_vague = |it: &&Thread| {
            let is_unread =
                |it: &Call| it.wait == Wait::Unknown || it.certainty != Certainty::Exact;
            it.activity.call().is_some_and(is_unread) || !it.circumstances.is_empty()
        };
        let requests = self.mpi.as_ref().map_or(0, |it| it.requests.len());
        weight + WAIT * (self.threads.iter().filter(is_vague).count() * requests) as u64
    }

    fn of_mpi(&self, members: impl Fn(Option<CommId>) -> u64) -> u64 {
        let Some(mpi) = &self.mpi else {
            return 0;
        };
        let queues = of_queues(&mpi.requests, &mpi.unexpected, &mpi.tallies);
        let Some(history) = &mpi.history else {
            return queues;
        };
        let epochs = self.calls().filter_map(|call| match call.wait {
            Wait::Epoch(index) => history.epochs.as_ref()?.get(index as usize),
            _ => None,
        });
        let awaited = epochs.map(|epoch| match &epoch.kind {
            EpochKind::Access(ranks) | EpochKind::Exposure(ranks) => count(ranks),
            EpochKind::LockAll | EpochKind::Lock { .. } => {
                members(Some(epoch.window)).min(MOST_LOCK_CLAIMS as u64)
            }
        });
        let flows = FLOW * (history.sent.len() + history.received.len()) as u64;
        let own = history.underlying.as_ref();
        let own = own.map_or(0, |it| of_queues(&it.requests, &it.unexpected, &it.tallies));
        // Only one of the two views is shown.
        WAIT * awaited.sum::<u64>() + own.max(queues + flows)
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.threads.iter().filter_map(|it| it.activity.call())
    }

    /// The recorder's and the library's.
    fn requests(&self) -> impl Iterator<Item = &Request> {
        self.mpi.iter().flat_map(|mpi| {
            let own = mpi.history.iter().flat_map(|it| &it.underlying);
            mpi.requests.iter().chain(own.flat_map(|it| &it.requests))
        })
    }

    /// Its parts in collectives, with their names.
    fn parts(&self) -> impl Iterator<Item = (Option<&str>, &Collective)> {
        let blocking = self.calls().filter_map(|call| match &call.wait {
            Wait::Collective(part) => Some((Some(&*call.name), part)),
            _ => None,
        });
        blocking.chain(
            self.requests()
                .filter_map(|request| match &request.operation {
                    Operation::Collective(name, part) => Some((name.as_deref(), &**part)),
                    _ => None,
                }),
        )
    }

    fn hubs(&self) -> impl Iterator<Item = Hub<'_>> {
        let envelopes = self.requests().filter_map(|it| it.operation.envelope());
        let open = envelopes.filter(|it| matches!(it.peer, Peer::Any | Peer::Unknown));
        let whole = self.parts().filter(|&(name, part)| {
            let names_some = part
                .partners
                .as_ref()
                .is_some_and(|it| !it.named.is_empty());
            match name.and_then(partnership) {
                Some(Partnership::Neighbours) => !names_some,
                Some(Partnership::Group) => !names_some || part.sequence.is_some(),
                _ => true,
            }
        });
        (whole.map(|(name, part)| (part.comm, Some((name, part.sequence)))))
            .chain(open.map(|it| (it.comm, None)))
    }
}

/// Hashing goes through every text and list in a value, so this misses none.
struct ByteCount(usize);

impl Hasher for ByteCount {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}
