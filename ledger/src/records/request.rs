//! Incomplete operations and unreceived messages.

use std::num::NonZeroU64;

use super::{CallId, Collective, Origin, Site, Text, decode_optional, encode_optional};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub operation: Operation,
    /// It has found its partner, and only the transfer remains.
    pub matched: bool,
    /// Larger for a request that was posted later.
    pub order: u64,
    /// The last call that waited for it, which may have returned since.
    pub awaited_by: Option<CallId>,
    pub origin: Origin,
    /// A standard send that strict mode made synchronous. Its mode is still the one that the
    /// program asked for.
    pub strict: bool,
    /// A Test has found it incomplete.
    pub polled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send(Envelope, SendMode),
    Receive(Envelope),
    Probe(Envelope),
    /// A nonblocking collective, with the name of the call that started it.
    Collective(Text, Collective),
    /// Anything else, which may complete by itself: I/O, a cancelled request, and so on.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    Synchronous,
    Buffered,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub context: u64,
    /// The destination of a send, otherwise the source.
    pub peer: Peer,
    /// `None` is `MPI_ANY_TAG`. Tags are not negative.
    pub tag: Option<u32>,
    pub bytes: Option<u64>,
    /// For the library's own traffic, the sequence number of the collective that it carries out.
    pub step_of: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Rank(u32),
    Any,
    /// A process of another job.
    Outsider,
}

/// A message that has arrived and matches no receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub envelope: Envelope,
    /// Larger for a message that arrived later.
    pub order: u64,
}

impl Envelope {
    const ANY: u32 = u32::MAX;
    const OUTSIDER: u32 = u32::MAX - 1;

    #[inline(always)]
    fn encode(&self) -> [u64; 4] {
        let peer = match self.peer {
            Peer::Rank(rank) => rank,
            Peer::Any => Self::ANY,
            Peer::Outsider => Self::OUTSIDER,
        };
        [
            self.context,
            u64::from(peer) << 32 | u64::from(self.tag.unwrap_or(Self::ANY)),
            self.bytes.unwrap_or(u64::MAX),
            self.step_of.map_or(0, NonZeroU64::get),
        ]
    }

    fn decode([context, address, bytes, step_of]: [u64; 4]) -> Self {
        Self {
            context,
            peer: match (address >> 32) as u32 {
                Self::ANY => Peer::Any,
                Self::OUTSIDER => Peer::Outsider,
                rank => Peer::Rank(rank),
            },
            tag: Some(address as u32).filter(|&tag| tag != Self::ANY),
            bytes: (bytes != u64::MAX).then_some(bytes),
            step_of: NonZeroU64::new(step_of),
        }
    }
}

impl Operation {
    /// A kind of 16 bits, and a body.
    #[inline(always)]
    pub(super) fn encode(&self) -> (u64, [u64; 4]) {
        match *self {
            Self::Send(envelope, mode) => ((mode as u64) << 8, envelope.encode()),
            Self::Receive(envelope) => (1, envelope.encode()),
            Self::Probe(envelope) => (2, envelope.encode()),
            Self::Collective(name, it) => (
                3,
                [it.context, encode_optional(it.root), name.0, it.sequence],
            ),
            Self::Other => (4, [0; 4]),
        }
    }

    pub(super) fn decode(kind: u64, body: [u64; 4]) -> Option<Self> {
        use SendMode::*;
        let mode = *[Standard, Synchronous, Buffered, Ready].get(usize::from((kind >> 8) as u8))?;
        Some(match kind as u8 {
            0 => Self::Send(Envelope::decode(body), mode),
            1 => Self::Receive(Envelope::decode(body)),
            2 => Self::Probe(Envelope::decode(body)),
            3 => {
                let [context, root, name, sequence] = body;
                let collective = Collective {
                    context,
                    sequence,
                    root: decode_optional(root),
                };
                Self::Collective(Text(name), collective)
            }
            4 => Self::Other,
            _ => return None,
        })
    }
}

impl Request {
    pub(crate) const WORDS: usize = 9;
    pub(crate) const FLAGS_WORD: usize = 0;
    pub(crate) const AWAITED_WORD: usize = 2;
    pub(crate) const MATCHED: u64 = 1 << 16;
    const STRICT: u64 = 1 << 17;
    pub(crate) const POLLED: u64 = 1 << 18;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let (kind, [a, b, c, d]) = self.operation.encode();
        let flags = kind
            | (u64::from(self.matched) * Self::MATCHED)
            | (u64::from(self.strict) * Self::STRICT)
            | (u64::from(self.polled) * Self::POLLED);
        let awaited_by = self.awaited_by.map_or(0, |call| call.0.get());
        let call = Text::encode(self.origin.call);
        let site = Site::encode(self.origin.site);
        [flags, self.order, awaited_by, call, site, a, b, c, d]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        let [flags, order, awaited_by, call, site, body @ ..] = words;
        Some(Self {
            operation: Operation::decode(flags, body)?,
            matched: flags & Self::MATCHED != 0,
            order,
            awaited_by: NonZeroU64::new(awaited_by).map(CallId),
            origin: Origin {
                call: Text::decode(call),
                site: Site::new(site),
            },
            strict: flags & Self::STRICT != 0,
            polled: flags & Self::POLLED != 0,
        })
    }
}

impl Message {
    pub(crate) const WORDS: usize = 5;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let [a, b, c, d] = self.envelope.encode();
        [self.order, a, b, c, d]
    }

    pub(crate) fn decode([order, envelope @ ..]: [u64; Self::WORDS]) -> Option<Self> {
        let envelope = Envelope::decode(envelope);
        Some(Self { envelope, order })
    }
}
