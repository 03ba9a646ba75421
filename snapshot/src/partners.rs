//! Whom a collective involves, where that is not simply its communicator.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CommId, Partners, Peer, RankSet, Request, Tag};

/// A rank's place in the topology of a communicator.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Neighbours {
    pub comm: CommId,
    pub sources: RankSet,
    pub destinations: RankSet,
}

impl Partners {
    /// What the steps of a call show. A library may give them the call's tag, as if they were the
    /// program's messages.
    pub fn shown_by<'a>(steps: impl Iterator<Item = &'a Request> + Clone) -> Self {
        let peer = |step: &Request| match step.operation.envelope()?.peer {
            Peer::Rank(peer) => Some(peer),
            _ => None,
        };
        let mut ordinary = steps.clone().filter(|it| !it.internal);
        let ordinary = ordinary.find_map(|it| it.operation.envelope());
        Self {
            named: RankSet::new(),
            awaited: Option::from_iter(steps.map(peer)).unwrap_or_default(),
            tag: ordinary.and_then(|it| match it.tag {
                Tag::Value(tag) => Some(tag),
                _ => None,
            }),
            peer_comm: ordinary.and_then(|it| it.comm),
        }
    }
}

impl Neighbours {
    pub fn all(&self) -> RankSet {
        self.sources.union(&self.destinations)
    }
}
