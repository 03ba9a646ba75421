//! A job and its ranks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CommId, Communicator, Frame, FrameId, Gap, Pid, Rank, RankSet, RankState, Stack, StackId,
    Watchdog, is_default,
};

/// The last sample of a job, with what watching it showed.
///
/// A snapshot may come from a file, so an index that leads nowhere gives `None`, not a panic.
/// It is serialized in a compact form, in which alike ranks are one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub job: Job,
    /// In rank order. A rank that is not here has a [`Gap`].
    pub ranks: Vec<RankState>,
    pub communicators: Vec<Communicator>,
    pub stacks: Vec<Stack>,
    pub frames: Vec<Frame>,
    pub gaps: Vec<Gap>,
    /// Only while the job is starting.
    pub launch: Option<crate::Launch>,
    /// Hosts of the job that gave no usable answer.
    pub unreachable_hosts: Vec<String>,
    pub backlogs: Vec<Backlog>,
    pub context: crate::JobContext,
    /// Only if they were asked for.
    pub variables: Vec<crate::Variable>,
}

/// A rank's TCP connection that has yet to deliver what it was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    pub rank: Rank,
    /// The IP address at the other end.
    pub destination: String,
    /// Zero if the connection is still being made.
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// The size of `MPI_COMM_WORLD`, and of all spawned worlds.
    pub size: u32,
    /// The ranks of each world that `MPI_Comm_spawn` started, in order. They follow those of the
    /// world that was launched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spawned: Vec<RankSet>,
    /// The executable or Python script of the lowest rank.
    pub program: Option<String>,
    pub launcher: Option<Launcher>,
    pub library: Option<Library>,
    pub observation: Observation,
}

/// The process that started the ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Launcher {
    pub pid: Pid,
    pub name: String,
}

/// The MPI implementation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    pub name: String,
    pub version: Option<String>,
    /// The layer that matches messages, and what carries them, such as `ob1 with self, tcp`.
    pub transport: Option<String>,
}

/// How the job was watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    pub samples: u32,
    /// From the first sample to the last.
    pub watched_ms: u64,
    /// The longest that one sample held the job.
    pub held_us: u64,
    /// Given under `mpiwhy run`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watchdog: Option<Watchdog>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub evidence: Evidence,
}

/// What a job was read from. Only a live job shows all ranks at one moment, as a proof needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    #[default]
    Live,
    Cores,
    /// The text of a debugger or a like tool.
    Backtraces,
    /// What its ranks had recorded when they died.
    LastRecords,
}

impl Job {
    /// Whether its PIDs were those of running processes.
    pub fn is_live(&self) -> bool {
        self.observation.evidence == Evidence::Live
    }

    /// Which world a rank is in: 0 for the launched one, and from 1 for those in `spawned`.
    #[inline]
    pub fn world_of(&self, rank: Rank) -> usize {
        (self.spawned).partition_point(|world| world.first() <= Some(rank))
    }

    /// The ranks of a world, by the number that [`Self::world_of`] gives it.
    pub fn world(&self, number: usize) -> RankSet {
        match number.checked_sub(1) {
            Some(index) => self.spawned.get(index).cloned().unwrap_or_default(),
            None => {
                let end = self.spawned.first().and_then(RankSet::first);
                RankSet::world(end.map_or(self.size, |it| it.0.min(self.size)))
            }
        }
    }

    /// Not if only one is left, be it a spawned one.
    pub fn has_several_worlds(&self) -> bool {
        self.spans_worlds(&RankSet::world(self.size))
    }

    pub fn spans_worlds(&self, ranks: &RankSet) -> bool {
        let world = |rank: Option<Rank>| rank.map(|it| self.world_of(it));
        world(ranks.first()) != world(ranks.last())
    }
}

impl Snapshot {
    /// Copies in a stack of another snapshot.
    pub fn adopt_stack(&mut self, other: &Self, id: StackId) -> Option<StackId> {
        let (truncated, first) = (other.stack(id)?.truncated, self.frames.len() as u32);
        self.frames.extend(other.frames_of(id).cloned());
        let frames = (first..self.frames.len() as u32).map(FrameId).collect();
        self.stacks.push(Stack { frames, truncated });
        Some(StackId(self.stacks.len() as u32 - 1))
    }

    #[inline]
    pub fn rank(&self, rank: Rank) -> Option<&RankState> {
        self.ranks.get(self.place_of(rank)?)
    }

    /// A rank's index in `ranks`. Only as many places are searched as ranks are missing.
    #[inline]
    pub fn place_of(&self, rank: Rank) -> Option<usize> {
        let (count, number) = (self.ranks.len(), rank.0 as usize);
        if self.ranks.get(number).is_some_and(|it| it.rank == rank) {
            return Some(number);
        }
        let missing = (self.ranks.last()?.rank.0 as usize + 1).saturating_sub(count);
        let first = number.saturating_sub(missing);
        let places = self.ranks.get(first..count.min(number + 1))?;
        let found = places.binary_search_by_key(&rank, |state| state.rank);
        found.ok().map(|index| first + index)
    }

    #[inline]
    pub fn communicator(&self, id: CommId) -> Option<&Communicator> {
        self.communicators.get(id.0 as usize)
    }

    #[inline]
    pub fn stack(&self, id: StackId) -> Option<&Stack> {
        self.stacks.get(id.0 as usize)
    }

    #[inline]
    pub fn frame(&self, id: FrameId) -> Option<&Frame> {
        self.frames.get(id.0 as usize)
    }

    /// A stack's frames, outermost first.
    pub fn frames_of(&self, id: StackId) -> impl DoubleEndedIterator<Item = &Frame> {
        let ids = self.stack(id).map_or(&[][..], |stack| &stack.frames);
        ids.iter().filter_map(|&id| self.frame(id))
    }
}
