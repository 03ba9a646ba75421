//! What is said to an agent, as lines of JSON, and what it answers, as frames.
//!
//! Both ends are always the same build, so none of this is a stable interface. srun gives every
//! agent the same input, so no request is addressed to one.

use std::io;

use serde::{Deserialize, Serialize};
use snapshot::{Gap, RankSet, Snapshot, Unpacker};

use super::frame;
use crate::context::sources::Wanted;
use crate::hosts;
use crate::route::Selector;
use crate::sampling::keeper::Fates;
use crate::sampling::{Coverage, Plan};
use crate::worlds::Worlds;

/// An answer repeats the number of its request, which tells a late one from the awaited one.
#[derive(Serialize, Deserialize)]
pub struct Numbered<T>(pub u64, pub T);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The first request. It has no answer.
    Assign {
        selector: Selector,
        /// Agents that are to do nothing, because their host is looked after already.
        spare: Vec<AgentId>,
    },
    /// With the worlds by which to number the ranks.
    Step(Step, Worlds),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    /// Take the baseline of an inspection.
    Begin(Plan),
    /// Every host has its baseline.
    Open,
    Finish,
    /// An inspection that watches nothing.
    Sample(Plan),
    Look,
    /// A look that is fit for a report.
    Describe,
    /// Tell which of the ranks that looks have seen have ended.
    Fates,
    /// The same, with what their ledgers hold.
    Records,
}

impl Step {
    pub fn is_first(self) -> bool {
        !matches!(self, Self::Open | Self::Finish)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Hello { build: String, id: AgentId },
    Answer(Answer),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The step has no result, or the job has no rank here.
    Done,
    Part(Box<Part>),
    /// The ranks are empty if the selector fits several jobs.
    Failed(Gap),
    /// With a snapshot for [`Step::Records`].
    Fates(Fates, Option<Box<Snapshot>>),
}

/// One host's share of a job.
#[derive(Serialize, Deserialize)]
pub struct Part {
    /// The exact name of the job that the selector led to.
    pub job: Option<Selector>,
    /// The ranks whose processes were found.
    pub found: RankSet,
    /// The worlds that have ranks here, whether or not the request listed them.
    pub worlds: Worlds,
    pub snapshot: PackedSnapshot,
    /// The source lines that the host does not have.
    pub(crate) wanted: Option<Wanted>,
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// A host's snapshot stays small while the other hosts' answers are awaited. It is unpacked as the
/// merge gets to it, on whichever core is free.
#[derive(Serialize, Deserialize)]
pub struct PackedSnapshot(String);

impl PackedSnapshot {
    pub fn new(mut snapshot: Snapshot) -> io::Result<Self> {
        snapshot.drop_unused_self_communicators();
        frame::compress(snapshot.pack()?.as_bytes()).map(Self)
    }

    /// `None` if it makes no sense.
    pub fn unpack(&self, unpacker: &Unpacker) -> Option<Snapshot> {
        unpacker.unpack(&frame::decompress(self.0.as_bytes())?)
    }
}

/// Tells an agent from all others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentId {
    /// The same for all who see the same processes, by whichever name they were reached.
    pub host: String,
    pub pid: u32,
}

impl AgentId {
    pub fn own() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self {
            host: format!(
                "{} {} {}",
                hosts::own_name(),
                boot.trim(),
                namespace.display()
            ),
            pid: std::process::id(),
        }
    }
}
