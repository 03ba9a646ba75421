//! The ranks that a call or a topology names, where those are not a whole communicator.

use super::{decode_optional, encode_optional};
use crate::Run;

/// A part of one list of ranks. An empty list is one record, whose run has a count of zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partners {
    /// Its context is that of the topology or the call.
    pub run: Run,
    pub list: PartnerList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartnerList {
    Sources,
    Destinations,
    /// The group or the other leader in the current call of the thread `tid`.
    OfCall {
        tid: u32,
        tag: Option<u32>,
        /// Where the other leader is sought.
        peer_context: Option<u64>,
    },
}

impl Partners {
    pub(crate) const WORDS: usize = Run::WORDS + 3;

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let [context, start, shape] = self.run.encode();
        let (kind, tid, tag, peer) = match self.list {
            PartnerList::Sources => (0, 0, None, None),
            PartnerList::Destinations => (1, 0, None, None),
            PartnerList::OfCall {
                tid,
                tag,
                peer_context,
            } => (
                2 + u64::from(peer_context.is_some()),
                tid,
                tag,
                peer_context,
            ),
        };
        let (packed, tag) = (u64::from(tid) << 32 | kind, encode_optional(tag));
        [context, start, shape, packed, tag, peer.unwrap_or(0)]
    }

    pub(crate) fn decode([run @ .., packed, tag, peer]: [u64; Self::WORDS]) -> Option<Self> {
        let list = match packed as u32 {
            0 => PartnerList::Sources,
            1 => PartnerList::Destinations,
            kind @ (2 | 3) => PartnerList::OfCall {
                tid: (packed >> 32) as u32,
                tag: decode_optional(tag),
                peer_context: (kind == 3).then_some(peer),
            },
            _ => return None,
        };
        let run = Run::decode(run)?;
        Some(Self { run, list })
    }
}
