//! What a recorder between the program and its MPI library has noted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::peer_rule::PeerForm;
use crate::{CommId, Peer, Rank, RankSet, RequestId, StackId, Tag, Underlying, is_default};

/// Messages are counted by their tag modulo this, so that tags that grow for ever take no more room.
pub const TAG_LANES: i32 = 17;

/// A recorder sees calls begin and end, and nothing in between. So a rank that has a history
/// shows no arrivals and no internal traffic, and any of its requests may have completed unseen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[serde(bound = "P: PeerForm")]
#[schemars(bound = "P: PeerForm")]
pub struct History<P = Rank> {
    /// Standard sends were made synchronous, and collectives synchronizing.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: bool,
    /// The pending requests that this applies to.
    #[serde(skip_serializing_if = "is_default")]
    pub made_strict: Vec<RequestId>,
    /// The flows lack no message on a communicator that the rank still has.
    pub is_counted: bool,
    /// Sends that were started, whether or not they have completed.
    pub sent: Vec<Flow<P>>,
    /// Messages that the program has been told of.
    pub received: Vec<Flow<P>>,
    /// The rank's calls of `MPI_Win_complete`, by target.
    #[serde(skip_serializing_if = "is_default")]
    pub completions_made: Vec<Flow<P>>,
    /// Those of its origins that the rank has waited out.
    #[serde(skip_serializing_if = "is_default")]
    pub completions_seen: Vec<Flow<P>>,
    /// For communicators freed lately, the context and the number of collectives entered.
    #[serde(skip_serializing_if = "is_default")]
    pub freed: Vec<(u64, u64)>,
    /// The latest on each communicator, those under way included.
    pub collectives: Vec<PastCollective>,
    /// The counts of those of them whose members may pass different ones.
    #[serde(skip_serializing_if = "is_default")]
    pub shares: Vec<Shares>,
    /// The latest, oldest first.
    pub calls: Vec<PastCall<P>>,
    /// The open epochs of its windows.
    pub epochs: Option<Vec<Epoch>>,
    /// What the library showed at the same moment. `None` if it was not asked, as in a look that
    /// stops no rank and can only raise a suspicion.
    #[serde(skip_serializing_if = "is_default")]
    pub underlying: Option<Box<Underlying<P>>>,
}

/// The messages of one lane that went one way between a rank and a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Flow<P = Rank> {
    pub comm: CommId,
    pub peer: P,
    pub sums: Sums,
    /// The latest message's tag, which also tells the lane.
    pub last_tag: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_site: Option<StackId>,
}

/// A number of messages, and the sums of their tags and of their tags' squares, modulo 2^64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Sums {
    pub count: u64,
    pub tags: u64,
    pub squares: u64,
}

impl Sums {
    pub fn less(self, part: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(part.count),
            tags: self.tags.wrapping_sub(part.tags),
            squares: self.squares.wrapping_sub(part.squares),
        }
    }
}

impl FromIterator<i32> for Sums {
    fn from_iter<I: IntoIterator<Item = i32>>(tags: I) -> Self {
        let tags = tags.into_iter().map(|tag| u64::from(tag.unsigned_abs()));
        tags.fold(Self::default(), |sums, tag| Self {
            count: sums.count + 1,
            tags: sums.tags.wrapping_add(tag),
            squares: sums.squares.wrapping_add(tag * tag),
        })
    }
}

/// A collective that the rank has entered. A detail is given only if all members must agree on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PastCollective {
    pub comm: CommId,
    /// As [`Collective::sequence`](crate::Collective::sequence).
    pub sequence: u64,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub root: Option<Rank>,
    /// The reduction, such as `MPI_SUM`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: Option<u64>,
    pub site: Option<StackId>,
    /// A hash of all the rank's earlier collectives on `comm`.
    pub digest: u32,
}

/// What a rank's counts in one collective ask for, in bytes. Nothing is known of a peer that is
/// not listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Shares {
    pub comm: CommId,
    /// As [`Collective::sequence`](crate::Collective::sequence).
    pub sequence: u64,
    /// What it sends to each of these peers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sent: Vec<(RankSet, u64)>,
    /// What it expects from each of these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expected: Vec<(RankSet, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[serde(bound = "P: PeerForm")]
#[schemars(bound = "P: PeerForm")]
pub struct PastCall<P = Rank> {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub comm: Option<CommId>,
    #[serde(skip_serializing_if = "is_default")]
    pub peer: Option<Peer<P>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
    /// For a collective on a communicator that the rank has freed since, its context and number.
    #[serde(skip_serializing_if = "is_default")]
    pub on_freed: Option<(u64, u64)>,
    pub site: Option<StackId>,
}

/// A period of one-sided access to a window.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Epoch {
    pub window: CommId,
    pub kind: EpochKind,
    pub stage: Stage,
    pub site: Option<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The call that opens it has not returned.
    Requested,
    /// It has. A library may still put off taking a lock until it is needed.
    Open,
    /// The lock has certainly been granted.
    Held,
    /// The call that closes it has been entered.
    Closing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EpochKind {
    Lock {
        target: Rank,
        exclusive: bool,
    },
    /// A shared lock on every member.
    LockAll,
    /// From `MPI_Win_start` to `MPI_Win_complete`, with the targets.
    Access(RankSet),
    /// From `MPI_Win_post` to `MPI_Win_wait`, with the origins.
    Exposure(RankSet),
}

impl EpochKind {
    /// The group that it was opened with, if any.
    pub fn partners(&self) -> Option<&RankSet> {
        match self {
            Self::Access(ranks) | Self::Exposure(ranks) => Some(ranks),
            Self::Lock { .. } | Self::LockAll => None,
        }
    }
}
