//! Incomplete operations and unreceived messages.

use std::num::NonZeroU64;

use super::{CallId, Collective, Site, Text, decode_optional, encode_optional};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub operation: Operation,
    /// It has found its partner, and only the transfer remains.
    pub matched: bool,
    /// Larger for a request that was posted later.
    pub order: u64,
    /// The last call that waited for it, which may have returned since.
    pub awaited_by: Option<CallId>,
    /// Where it was posted or started.
    pub site: Option<Site>,
    /// A standard send that strict mode made synchronous. Its mode is still the one that the
    /// program asked for.
    pub strict: bool,
    /// The recorder gives this in place of `awaited_by`, which the reader works out.
    pub(crate) handle: Option<(u64, Standing)>,
}

/// Of a request that has a handle. The two halves of an exchange share theirs, and their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Active = 1,
    /// No call waits for it. A reader does not list it.
    Inactive = 3,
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

pub(super) const KIND_BITS: u32 = 6;

/// An [`Operation`] as records hold it, which is the cheaper form to pass around.
#[derive(Clone, Copy)]
pub struct Packed {
    pub(super) kind: u64,
    /// In all that the recorder writes, the last word is empty or the name of a collective.
    pub(super) body: [u64; 4],
}

impl Packed {
    pub const OTHER: Self = Self {
        kind: 4,
        body: [0; 4],
    };
    pub(super) const STRICT: u64 = 1 << (KIND_BITS - 1);

    /// See [`Request::strict`].
    #[inline]
    pub fn with_strict(self, strict: bool) -> Self {
        let kind = self.kind & !Self::STRICT | (u64::from(strict) * Self::STRICT);
        Self { kind, ..self }
    }

    #[inline(always)]
    pub fn is_strict(&self) -> bool {
        self.kind & Self::STRICT != 0
    }
}

impl Operation {
    #[inline(always)]
    pub fn pack(self) -> Packed {
        let (kind, body) = match self {
            Self::Send(envelope, mode) => ((mode as u64) << 3, envelope.encode()),
            Self::Receive(envelope) => (1, envelope.encode()),
            Self::Probe(envelope) => (2, envelope.encode()),
            Self::Collective(name, it) => (
                3,
                [it.context, encode_optional(it.root), it.sequence, name.0],
            ),
            Self::Other => return Packed::OTHER,
        };
        Packed { kind, body }
    }

    pub(super) fn decode(kind: u64, body: [u64; 4]) -> Option<Self> {
        use SendMode::*;
        let mode = [Standard, Synchronous, Buffered, Ready][(kind >> 3) as usize % 4];
        Some(match kind % 8 {
            0 => Self::Send(Envelope::decode(body), mode),
            1 => Self::Receive(Envelope::decode(body)),
            2 => Self::Probe(Envelope::decode(body)),
            3 => {
                let [context, root, sequence, name] = body;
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
    pub(crate) const WORDS: usize = 7;
    pub(crate) const FLAGS_WORD: usize = 0;
    /// It holds `awaited_by` or the handle.
    pub(crate) const LINK_WORD: usize = 1;
    pub(crate) const MATCHED: u64 = 1 << KIND_BITS;
    const STANDING_SHIFT: u32 = KIND_BITS + 1;
    /// It includes the bit of an active one.
    pub(crate) const INACTIVE: u64 = (Standing::Inactive as u64) << Self::STANDING_SHIFT;
    const ORDER_SHIFT: u32 = KIND_BITS + 3;

    /// One that is neither matched nor awaited.
    #[inline(always)]
    pub(crate) fn encode(
        order: u64,
        site: Option<Site>,
        operation: Packed,
        handle: Option<(u64, Standing)>,
    ) -> [u64; Self::WORDS] {
        let [a, b, c, d] = operation.body;
        let (link, standing) =
            handle.map_or((0, 0), |(handle, standing)| (handle, standing as u64));
        let flags = operation.kind | standing << Self::STANDING_SHIFT | order << Self::ORDER_SHIFT;
        [flags, link, Site::encode(site), a, b, c, d]
    }

    pub(crate) fn decode([flags, link, site, body @ ..]: [u64; Self::WORDS]) -> Option<Self> {
        let standing = match (flags >> Self::STANDING_SHIFT) % 4 {
            0 => None,
            1 => Some(Standing::Active),
            _ => Some(Standing::Inactive),
        };
        Some(Self {
            operation: Operation::decode(flags, body)?,
            matched: flags & Self::MATCHED != 0,
            order: flags >> Self::ORDER_SHIFT,
            awaited_by: NonZeroU64::new(link)
                .map(CallId)
                .filter(|_| standing.is_none()),
            site: Site::new(site),
            strict: flags & Packed::STRICT != 0,
            handle: standing.map(|standing| (link, standing)),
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
