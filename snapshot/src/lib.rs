//! Plain, serializable facts about an MPI job.
//!
//! Collectors write these types and analyzers read them. Four rules hold throughout:
//!
//! - Every rank is a rank of `MPI_COMM_WORLD`. Spawned processes are numbered on from those.
//! - Unknown differs from empty: what could not be read is `None` or `Unknown`, with a [`Gap`].
//! - Frames, stacks and communicators are stored once and named by index.
//! - Ranks that do the same share one [`Record`].

#![forbid(unsafe_code)]

mod builder;
pub mod calls;
mod census;
mod context;
mod document;
mod ending;
mod gap;
mod halves;
mod history;
mod ids;
mod job;
mod kind;
mod last_records;
mod launch;
mod lookup;
mod map_peers;
mod merge;
mod mpi;
mod mpi_state;
mod own_code;
mod packed;
pub mod parallel;
mod partners;
mod peer_rule;
mod python_command;
mod rank_set;
mod rank_state;
mod record;
mod remembered;
mod renumber;
mod scheduler;
pub mod shared;
mod sharing;
mod stack;
mod system;
mod tallies;
mod test_suite;
mod thread;
mod underlying;
mod unused;
mod variable;
mod vitals;
mod walk;
mod watchdog;
mod word_or_number;

pub use builder::SnapshotBuilder;
pub use context::{Excerpt, JobContext, Machine, Module, Program};
pub use document::{MOST_GIB, MOST_LOCK_CLAIMS, Unexpanded};
pub use gap::{AS_ROOT, Gap, GapKind, IN_CONTAINER, Missing, TextKind};
pub use history::{
    Epoch, EpochKind, Flow, History, PastCall, PastCollective, Shares, Stage, Sums, TAG_LANES,
};
pub use ids::{CommId, FrameId, Pid, Rank, RequestId, StackId, Tid};
pub use job::{Backlog, Evidence, Job, Launcher, Library, Observation, Snapshot};
pub use last_records::{LastRecords, RecordAge};
pub use launch::{Launch, LaunchProcess};
pub use lookup::Lookup;
pub use mpi::{
    Call, Certainty, Collective, Communicator, Envelope, Message, Operation, Partners, Peer, Phase,
    Request, SendMode, Tag, Tally, ThreadLevel, Wait,
};
pub use mpi_state::MpiState;
pub use packed::Unpacker;
pub use partners::Neighbours;
pub use peer_rule::PeerRule;
pub use python_command::python_program;
pub use rank_set::{ParseRankSetError, RankSet};
pub use rank_state::{HostName, RankState};
pub use record::{Condition, Record};
pub use renumber::Rotation;
pub use scheduler::{Scheduler, SchedulerJob};
pub use sharing::{PerRecord, Variants, edit_records};
pub use stack::{Frame, Owner, Stack};
pub use system::{
    Access, Backend, Channel, Circumstance, Construct, Lock, Process, PythonWait, SystemWait,
};
pub use tallies::Counterparts;
pub use test_suite::{SuiteProgress, SuiteRanks, TestOutcome, TestResult, TestStage};
pub use thread::{Activity, Doubt, Motion, Role, Sighting, Thread};
pub use underlying::Underlying;
pub use variable::Variable;
pub use vitals::Vitals;
pub use watchdog::Watchdog;

/// The largest job that a snapshot can be of.
pub const MOST_RANKS: u32 = 1 << 24;

/// Lets serde leave out a field that holds its default, which keeps reports short.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
