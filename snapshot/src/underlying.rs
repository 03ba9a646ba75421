//! The state of an MPI library beneath a recorder.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::peer_rule::PeerForm;
use crate::{CommId, Message, Phase, Rank, Request, Tally, Tid, Wait, is_default};

/// It tells whether a call that the standard allows to return by itself does wait for another rank.
///
/// The fields are those of [`MpiState`], with the library's own numbers for requests and
/// communicators. A library that cannot be read has the default, which shows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[serde(bound = "P: PeerForm")]
#[schemars(bound = "P: PeerForm")]
pub struct Underlying<P = Rank> {
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Phase,
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Vec<Request<P>>,
    #[serde(skip_serializing_if = "is_default")]
    pub requests_complete: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub congested: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unexpected: Option<Vec<Message<P>>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tallies: Option<Vec<Tally<P>>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tallied: Vec<CommId>,
    /// The threads that are in the library's waiting loop, with what each is known to need.
    #[serde(skip_serializing_if = "is_default")]
    pub waits: Vec<(Tid, Wait)>,
}
