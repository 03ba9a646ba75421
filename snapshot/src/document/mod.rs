//! The form in which a snapshot is sent and saved. Whatever was once written must stay readable.
//!
//! Ranks are listed twice: by what they do, where alike ranks are one entry, and by where they
//! run, which holds the numbers that differ between any two processes.

mod read;
mod weight;
mod write;

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::walk::{Reference, Walk};
use crate::{
    Backlog, Communicator, Condition, Frame, Gap, Job, Launch, MpiState, PeerRule, Pid, Rank,
    RankSet, Stack, Thread, is_default,
};
pub use read::Unexpanded;
pub use weight::{MOST_GIB, MOST_LOCK_CLAIMS};

impl JsonSchema for crate::Snapshot {
    fn schema_name() -> Cow<'static, str> {
        "Snapshot".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        <Document>::json_schema(generator)
    }
}

/// A [`Snapshot`](crate::Snapshot), which describes the fields that the two have in common.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Document<'a, R = Vec<AlikeRanks>, H = Vec<Host>> {
    job: Cow<'a, Job>,
    /// Each rank that was read is in exactly one of these.
    ranks: R,
    /// And in exactly one of these.
    hosts: H,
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
struct AlikeRanks {
    ranks: RankSet,
    /// The partners that all these ranks have in common, such as a root.
    #[serde(default, skip_serializing_if = "is_default")]
    fixed_peers: RankSet,
    condition: Condition,
    progressed: bool,
    threads: Vec<Thread>,
    mpi: Option<MpiState<PeerRule>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Host {
    name: String,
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
    #[schemars(with = "Vec<i32>")]
    tid_offsets: SmallVec<[i32; 4]>,
}

fn one<T: From<u8>>() -> T {
    1.into()
}

fn is_one<T: From<u8> + PartialEq>(value: &T) -> bool {
    *value == one()
}

impl AlikeRanks {
    /// Whether its ranks differ in a partner other than a peer, and so cannot share a record.
    fn is_each_apart(&mut self, size: u32) -> bool {
        let mut moves = false;
        let mut visit = |reference: Reference| {
            moves |= matches!(reference, Reference::Rank(&mut partner)
                if partner.0 < size && !self.fixed_peers.contains(partner));
        };
        if self.ranks.len() > 1 {
            self.threads.walk(&mut visit);
            self.mpi.walk(&mut visit);
        }
        moves
    }
}

impl Processes {
    fn pid(&self, index: u32) -> Pid {
        let distance = self.step.wrapping_mul(index.cast_signed());
        Pid(self.pid.0.wrapping_add(distance))
    }
}

/// The rank `distance` places on from `rank`, round a job of `size` ranks.
fn shifted(rank: Rank, distance: i64, size: u32) -> Rank {
    let sum = i64::from(rank.0) + distance;
    Rank(match u32::try_from(sum) {
        Ok(within) if within < size => within,
        _ => sum.rem_euclid(size.into()) as u32,
    })
}
