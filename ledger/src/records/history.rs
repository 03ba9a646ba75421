//! What the rank did lately: its last calls, and its last collectives on each communicator.

use super::request::KIND_BITS;
use super::{HandleList, Operation, Packed, Site, Text, decode_optional, encode_optional};

/// A call that the rank has entered, and may still be in. Of a run of failed polls only the first
/// is kept. A call that both sends and receives is two events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Larger for a later event, on any thread, and than that of any earlier request.
    pub order: u64,
    pub name: Text,
    pub site: Option<Site>,
    /// Its arguments. [`Operation::Other`] for a call that has none of these kinds.
    pub operation: Operation,
    /// As in [`Request`](crate::Request).
    pub strict: bool,
    pub need: Need,
}

/// What the call of an event needs before it can return. While a thread is in the call, a reader
/// makes a [`Call`](crate::Call) of the event, and any [`Request`](crate::Request) that it implies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The call does not block, or the recorder does not model it.
    Unknown,
    /// Nothing, but it posts its operation.
    Post,
    /// Its own operation.
    Operation,
    /// Its own operation, and the one that the event just before has posted.
    Exchange,
    /// The collective that is its operation.
    Collective,
    /// As in [`Wait`](crate::Wait). The event has no operation.
    Window {
        context: u64,
        target: Option<u32>,
    },
    /// All the active requests that the handles name.
    All(HandleList),
    Any(HandleList),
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
    pub(crate) fn encode(
        order: u64,
        name: Text,
        site: Option<Site>,
        operation: Packed,
        need: Need,
    ) -> [u64; Self::WORDS] {
        let [mut a, b, c, _] = operation.body;
        let listed = |list: HandleList| u64::from(list.count) << 24 | u64::from(list.start);
        let (need, detail) = match need {
            Need::Unknown => (0, 0),
            Need::Post => (1, 0),
            Need::Operation => (2, 0),
            Need::Exchange => (3, 0),
            Need::Collective => (4, 0),
            Need::Window { context, target } => {
                a = context;
                (5, encode_optional(target))
            }
            Need::All(list) => (6, listed(list)),
            Need::Any(list) => (7, listed(list)),
        };
        let (packed, site) = (order << KIND_BITS | operation.kind, Site::encode(site));
        [packed, name.0, site, a, b, c, detail << 3 | need]
    }

    pub(crate) fn order_in(first_word: u64) -> u64 {
        first_word >> KIND_BITS
    }

    pub(crate) fn decode([packed, name, site, a, b, c, need]: [u64; Self::WORDS]) -> Option<Self> {
        let operation = match Operation::decode(packed, [a, b, c, 0])? {
            Operation::Collective(_, it) => Operation::Collective(Text(name), it),
            operation => operation,
        };
        let detail = need >> 3;
        let list = HandleList {
            start: detail as u32 % (1 << 24),
            count: (detail >> 24) as u32,
        };
        let target = decode_optional(detail);
        Some(Self {
            order: Self::order_in(packed),
            name: Text(name),
            site: Site::new(site),
            operation,
            strict: packed & Packed::STRICT != 0,
            need: match need % 8 {
                0 => Need::Unknown,
                1 => Need::Post,
                2 => Need::Operation,
                3 => Need::Exchange,
                4 => Need::Collective,
                5 => Need::Window { context: a, target },
                6 => Need::All(list),
                _ => Need::Any(list),
            },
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
