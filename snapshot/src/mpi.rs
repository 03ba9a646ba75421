//! Communicators, calls and requests, in the same terms whichever library they came from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CommId, Rank, RankSet, RequestId, StackId, is_default};

/// A communicator, or the private context of a window or a file. Its identity across ranks is
/// `context` together with `members`: the halves of a split may share a context.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Communicator {
    pub context: u64,
    /// Both groups, for an intercommunicator.
    pub members: RankSet,
    /// The standard's name or the program's, never one that the library made up. A window or
    /// file without a name is "a window" or "a file".
    pub name: Option<String>,
    /// For an intercommunicator, the group that holds the lowest member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_group: Option<RankSet>,
    /// It also holds processes of another job, about which nothing is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_outsiders: bool,
    /// It has spawned members, and which processes those are was inferred.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_inferred: bool,
    /// The call that made it, on its lowest member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created_at: Option<StackId>,
    /// The library's own view of a communicator, which only an [`Underlying`](crate::Underlying)
    /// state refers to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub underlying: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    BeforeInit,
    Initializing,
    #[default]
    Running,
    Finalizing,
    Finalized,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// How a fact was obtained. No deadlock is proved from an inferred fact's detail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    /// Read from where it is kept, or deduced without a choice.
    #[default]
    Exact,
    /// The likeliest of several readings.
    Inferred,
}

/// The MPI call that a thread is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// The standard's name in C, such as `MPI_Comm_dup`.
    pub name: String,
    pub wait: Wait,
    /// Applies to `wait`.
    pub certainty: Certainty,
}

/// What a call needs before it can return.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// Every one of these: Send, Recv, Sendrecv, Probe, Wait, Waitall.
    All(Vec<RequestId>),
    /// One of these: Waitany, Waitsome.
    Any(Vec<RequestId>),
    /// The other members. Finalize is a collective of the world.
    Collective(Collective),
    /// The lock or the partners of this one of the rank's [`History::epochs`](crate::History::epochs).
    Epoch(u32),
    /// Not read, or the call does not block.
    Unknown,
}

/// One rank's part in a collective operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Collective {
    pub comm: Option<CommId>,
    /// Its place among the rank's collectives on `comm`, from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub sequence: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub root: Option<Rank>,
    /// The library's own pending sends and receives that carry it out, where they are visible.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<RequestId>,
    /// The rank watches shared memory for the other members, with no message.
    #[serde(skip_serializing_if = "is_default")]
    pub in_shared_memory: bool,
    /// For a call whose partners are not simply the members of `comm`.
    #[serde(skip_serializing_if = "is_default")]
    pub partners: Option<Box<Partners>>,
}

/// What is known of the partners in one rank's call. See [`Partnership`](crate::calls::Partnership).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Partners {
    /// The rank's neighbours, the call's group, or for a leader the other leader. Empty if unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub named: RankSet,
    /// The peers of the library's pending messages for the call. Empty if unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub awaited: RankSet,
    #[serde(skip_serializing_if = "is_default")]
    pub tag: Option<i32>,
    /// The communicator on which a leader seeks the other.
    #[serde(skip_serializing_if = "is_default")]
    pub peer_comm: Option<CommId>,
}

/// An incomplete operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Request<P = Rank> {
    pub operation: Operation<P>,
    pub certainty: Certainty,
    /// The library posted it for a collective. It matches internal traffic only, and its tag
    /// means nothing to the user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub internal: bool,
    /// It has found its partner, and only the transfer remains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matched: bool,
    /// The library beneath a recorder shows it to wait for a partner, whatever else seems to fit.
    /// Only the analysis finds this.
    #[serde(skip)]
    pub unmatched: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub posted_at: Option<StackId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Operation<P = Rank> {
    Send(Envelope<P>, SendMode),
    Receive(Envelope<P>),
    Probe(Envelope<P>),
    /// A nonblocking collective, with the name of the call that started it if that is known.
    Collective(Option<String>, Box<Collective>),
    /// Anything else, which may complete by itself.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SendMode {
    Standard,
    Synchronous,
    Buffered,
    /// The library's own send of a copy in the attached buffer. The program's request is complete.
    FromBuffer,
    Ready,
    Unknown,
}

/// The fields by which MPI matches messages, and the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Envelope<P = Rank> {
    pub comm: Option<CommId>,
    /// The destination of a send, otherwise the source.
    pub peer: Peer<P>,
    pub tag: Tag,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Peer<P = Rank> {
    /// `MPI_ANY_SOURCE`.
    Any,
    /// A process of another job.
    Outsider,
    /// The same, by its place among its group's outsiders. See [`Snapshot::join_halves`](crate::Snapshot::join_halves).
    #[schemars(skip)]
    Foreign(u32),
    /// Some member of the communicator.
    Unknown,
    #[serde(untagged)]
    Rank(P),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tag {
    /// `MPI_ANY_TAG`.
    Any,
    Unknown,
    #[serde(untagged)]
    Value(i32),
}

/// A message that lies unreceived. One above the eager limit is also a pending send at its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Message<P = Rank> {
    pub envelope: Envelope<P>,
    /// As [`Request::internal`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub internal: bool,
    /// Its data is here or on its way, so its send will complete without a receive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub eager: bool,
}

/// Counts of the messages between a rank and one peer. Where one rank's `sent` differs from the
/// other's `arrived`, a message is on its way that no queue shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Tally<P = Rank> {
    pub comm: CommId,
    pub peer: P,
    /// Messages to the peer, modulo 65,536.
    pub sent: u16,
    /// Messages from the peer that were matched or listed as unexpected, modulo 65,536.
    pub arrived: u16,
}

impl<P> Request<P> {
    /// An operation of the program's, read exactly, of which nothing more is known.
    pub fn new(operation: Operation<P>) -> Self {
        Self {
            operation,
            certainty: Certainty::Exact,
            internal: false,
            matched: false,
            unmatched: false,
            posted_at: None,
        }
    }
}

impl<P> Operation<P> {
    /// The envelope of a point-to-point operation.
    pub fn envelope(&self) -> Option<&Envelope<P>> {
        match self {
            Self::Send(envelope, _) | Self::Receive(envelope) | Self::Probe(envelope) => {
                Some(envelope)
            }
            Self::Collective(..) | Self::Other => None,
        }
    }
}

impl Call {
    /// A call of which only the name is known.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            wait: Wait::Unknown,
            certainty: Certainty::Exact,
        }
    }
}
