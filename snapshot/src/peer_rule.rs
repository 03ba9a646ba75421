//! A peer as a record names it, so that ranks with different neighbours can share one.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::Rank;

/// One and the same peer for every rank, or the one at the same distance from each.
///
/// Two rules may differ and still give a rank the same peer, so compare what [`Self::of`] gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerRule {
    /// The peer, or the distance to it.
    number: u32,
    /// The size of the job round which the distance goes. Zero if `number` is the peer.
    size: u32,
}

impl PeerRule {
    /// The rule that gives `peer` for `rank`, and for a rank that is `n` higher, a peer that is too.
    /// A peer that is no rank of a job of `size` stays as it is.
    #[inline]
    pub fn moving(rank: Rank, peer: Rank, size: u32) -> Self {
        if peer.0 >= size {
            return peer.into();
        }
        let own = if rank.0 < size { rank.0 } else { rank.0 % size };
        let number = peer
            .0
            .checked_sub(own)
            .unwrap_or_else(|| size - own + peer.0);
        Self { number, size }
    }

    #[inline]
    pub fn of(self, rank: Rank) -> Rank {
        let (sum, size) = (
            u64::from(rank.0) + u64::from(self.number),
            u64::from(self.size),
        );
        Rank(match size {
            0 => self.number,
            _ if sum < size => sum as u32,
            _ => (sum % size) as u32,
        })
    }

    /// The peer, if it is the same for every rank.
    fn fixed(self) -> Option<Rank> {
        (self.size == 0).then_some(Rank(self.number))
    }

    /// How far on the peer is, if that is the same for every rank.
    pub(crate) fn distance(self) -> Option<u32> {
        (self.size > 0).then_some(self.number)
    }

    /// The highest peer that it can give.
    pub(crate) fn highest(self) -> Rank {
        self.fixed().unwrap_or_else(|| Rank(self.size - 1))
    }
}

impl From<Rank> for PeerRule {
    fn from(Rank(number): Rank) -> Self {
        Self { number, size: 0 }
    }
}

/// How a type names its peers: by [`Rank`] for one rank, or by [`PeerRule`] in a record.
pub trait PeerForm: Copy + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema {}

impl PeerForm for Rank {}
impl PeerForm for PeerRule {}

/// A document gives one rank's peers.
impl Serialize for PeerRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let error = || ser::Error::custom("a shared record is written as one rank's own");
        self.fixed().ok_or_else(error)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PeerRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Rank::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for PeerRule {
    fn inline_schema() -> bool {
        Rank::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        Rank::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        Rank::schema_id()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Rank::json_schema(generator)
    }
}
