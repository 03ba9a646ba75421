//! The form in which a snapshot is sent and saved. Whatever was once written must stay readable.
//!
//! Ranks are listed twice: by what they do, where alike ranks are one entry, and by where they
//! run, which holds the numbers that differ between any two processes.

mod read;
mod write;

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Backlog, Communicator, Condition, Frame, Gap, Job, Launch, MpiState, Pid, Rank, RankSet, Stack,
    Thread, Tid, is_default,
};

impl JsonSchema for crate::Snapshot {
    fn schema_name() -> Cow<'static, str> {
        "Snapshot".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Document::json_schema(generator)
    }
}

/// A [`Snapshot`](crate::Snapshot), which describes the fields that the two have in common.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Document<'a> {
    job: Cow<'a, Job>,
    /// Each rank that was read is in exactly one of these.
    ranks: Vec<AlikeRanks<'a>>,
    /// And in exactly one of these.
    hosts: Vec<Host>,
    communicators: Cow<'a, [Communicator]>,
    stacks: Cow<'a, [Stack]>,
    frames: Cow<'a, [Frame]>,
    gaps: Cow<'a, [Gap]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    launch: Option<Cow<'a, Launch>>,
    #[serde(default, skip_serializing_if = "is_default")]
    unreachable_hosts: Cow<'a, [String]>,
    #[serde(default, skip_serializing_if = "is_default")]
    backlogs: Cow<'a, [Backlog]>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "setting")]
    context: Cow<'a, crate::JobContext>,
    #[serde(default, skip_serializing_if = "is_default")]
    variables: Cow<'a, [crate::Variable]>,
}

/// Ranks that do the same, with the facts of the lowest as they are.
///
/// For a rank that is `n` higher, each rank that the facts name singly is `n` higher too, modulo
/// the job's size, unless it is in `fixed_peers`. Each ID of one of `threads` stands for that
/// rank's thread in the same place.
#[derive(Serialize, Deserialize, JsonSchema)]
struct AlikeRanks<'a> {
    ranks: RankSet,
    /// The partners that all these ranks have in common, such as a root.
    #[serde(default, skip_serializing_if = "is_default")]
    fixed_peers: RankSet,
    condition: Condition,
    progressed: bool,
    threads: Cow<'a, [Thread]>,
    mpi: Option<Cow<'a, MpiState>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Host {
    name: Arc<str>,
    ranks: RankSet,
    /// The processes of `ranks`, in order.
    processes: Vec<Processes>,
}

/// Processes with evenly spaced IDs.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Processes {
    /// Of the first.
    pid: Pid,
    #[serde(default = "one::<u32>", skip_serializing_if = "is_one")]
    count: u32,
    /// From one process ID to the next.
    #[serde(default = "one::<i32>", skip_serializing_if = "is_one")]
    step: i32,
    /// Each thread's ID less its process's.
    tid_offsets: Vec<i32>,
}

fn one<T: From<u8>>() -> T {
    1.into()
}

fn is_one<T: From<u8> + PartialEq>(value: &T) -> bool {
    *value == one()
}

impl Processes {
    fn pid(&self, index: u32) -> Pid {
        let distance = self.step.wrapping_mul(index.cast_signed());
        Pid(self.pid.0.wrapping_add(distance))
    }
}

/// The rank `distance` places on from `rank`, round a job of `size` ranks.
fn shifted(rank: Rank, distance: i64, size: u32) -> Rank {
    Rank((i64::from(rank.0) + distance).rem_euclid(size.into()) as u32)
}

/// Finds a thread's place among a rank's threads.
struct ThreadPlaces(Vec<(Tid, usize)>);

impl ThreadPlaces {
    fn new(threads: &[Thread]) -> Self {
        let mut places: Vec<_> = threads.iter().map(|it| it.tid).zip(0..).collect();
        places.sort_unstable();
        Self(places)
    }

    fn of(&self, tid: Tid) -> Option<usize> {
        let from = self.0.partition_point(|&(other, _)| other < tid);
        let &(found, place) = self.0.get(from)?;
        (found == tid).then_some(place)
    }
}
