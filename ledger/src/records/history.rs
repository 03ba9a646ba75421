//! What the rank did lately: its last calls, and its last collectives on each communicator.

use super::{Operation, Site, Text, decode_optional, encode_optional};

/// A call that the rank has entered, and may still be in. Of a run of failed polls only the first
/// is kept. A call that both sends and receives is two events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Counts the rank's events, from 1.
    pub order: u64,
    pub name: Text,
    pub site: Option<Site>,
    /// Its arguments. [`Operation::Other`] for a call that has none of these kinds.
    pub operation: Operation,
}

/// A collective that the rank has entered, blocking or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    pub context: u64,
    /// As [`Collective::sequence`](crate::Collective::sequence).
    pub sequence: u64,
    /// Without any `_c`, so that it is equal on all members of a correct program.
    pub name: Text,
    /// `None` on an intercommunicator, where not every member knows it.
    pub root: Option<u32>,
    /// Such as `MPI_SUM`. All of the program's own are "a user-defined operation".
    pub reduction: Option<Text>,
    /// Given only where the standard makes it equal on all members: the buffer of a broadcast or
    /// reduction, or one member's block of a gather, scatter or all-to-all.
    pub bytes: Option<u64>,
    pub site: Option<Site>,
    /// A hash of the names, roots, reductions and sizes of all *earlier* rounds. Where two
    /// members' differ, they diverged before this round.
    pub digest: u32,
}

impl Event {
    pub(crate) const WORDS: usize = 7;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let (kind, [a, b, c, d]) = self.operation.encode();
        let site = Site::encode(self.site);
        [self.order << 16 | kind, self.name.0, site, a, b, c, d]
    }

    pub(crate) fn decode([packed, name, site, body @ ..]: [u64; Self::WORDS]) -> Option<Self> {
        Some(Self {
            order: packed >> 16,
            name: Text(name),
            site: Site::new(site),
            operation: Operation::decode(packed, body)?,
        })
    }
}

impl Round {
    pub(crate) const WORDS: usize = 7;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        [
            self.context,
            self.sequence,
            self.name.0,
            u64::from(self.digest) << 32 | encode_optional(self.root),
            Text::encode(self.reduction),
            self.bytes.unwrap_or(u64::MAX),
            Site::encode(self.site),
        ]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        let [context, sequence, name, packed, reduction, bytes, site] = words;
        Some(Self {
            context,
            sequence,
            name: Text(name),
            root: decode_optional(packed & u64::from(u32::MAX)),
            reduction: Text::decode(reduction),
            bytes: (bytes != u64::MAX).then_some(bytes),
            site: Site::new(site),
            digest: (packed >> 32) as u32,
        })
    }
}
