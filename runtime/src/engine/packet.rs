//! What ranks send each other.

use std::num::NonZeroU64;

use super::RequestKey;

/// Messages match only within one channel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel {
    pub context: u64,
    /// The sequence number of the collective that the messages carry out, if they are not the
    /// program's own.
    pub collective: Option<NonZeroU64>,
}

/// All that is known of a message before its data.
#[derive(Clone, Copy)]
pub struct Heading {
    pub channel: Channel,
    /// The sender's rank in the world.
    pub source: u32,
    /// The sender's rank in the communicator.
    pub source_in_comm: u32,
    pub tag: u32,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Packet {
    /// A whole message, with its data as the payload.
    Eager(Heading),
    /// A message whose data stays with the sender until a receive matches it.
    Offer(Heading, RequestKey),
    /// The answer to an offer.
    Accept {
        send: RequestKey,
        receive: RequestKey,
    },
    /// The next part of an accepted message, as the payload.
    Data { receive: RequestKey },
    /// Asks for an offer back. If it has been matched, the answer is `Accept` as usual.
    Retract(Heading, RequestKey),
    /// No receive will match the offer.
    Retracted { send: RequestKey },
}

/// Which messages a receive or a probe takes. `None` is a wildcard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub channel: Channel,
    /// A rank of the world.
    pub source: Option<u32>,
    pub tag: Option<u32>,
}

impl Pattern {
    pub fn envelope(&self, bytes: Option<usize>) -> ledger::Envelope {
        ledger::Envelope {
            context: self.channel.context,
            peer: self.source.map_or(ledger::Peer::Any, ledger::Peer::Rank),
            tag: self.tag,
            bytes: bytes.map(|bytes| bytes as u64),
            step_of: self.channel.collective,
        }
    }
}

impl Heading {
    /// The message as the ledger of the rank opposite `peer` shows it.
    pub fn envelope(&self, peer: u32) -> ledger::Envelope {
        let exact = Pattern {
            channel: self.channel,
            source: Some(peer),
            tag: Some(self.tag),
        };
        exact.envelope(Some(self.bytes))
    }
}
