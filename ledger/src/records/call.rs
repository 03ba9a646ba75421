//! The call that a thread is in.

use std::num::NonZeroU64;

use super::{Site, Text, decode_optional, encode_optional};

/// Tells one call from every other that the process has made, on any thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub NonZeroU64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub id: CallId,
    /// The standard's name in C.
    pub name: Text,
    /// As the process itself sees it.
    pub tid: u32,
    /// An address in the call's frames, which finds the thread from another PID namespace.
    pub stack: u64,
    pub posture: Posture,
    pub wait: Wait,
    pub site: Option<Site>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posture {
    Working,
    /// It is in a library that looks for arrivals whenever it gets to run.
    Polling,
    /// It read this value from the process's doorbell, *then* dealt with all that had arrived,
    /// and now waits for the doorbell to move. While the doorbell has this value, it is idle.
    Asleep(u32),
}

/// What a call needs before it can return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The call does not block, or the writer does not model it.
    Unknown,
    /// Every request that names this call.
    All,
    /// One of the requests that name this call, of which there were this many.
    Any(u32),
    /// Its other arguments are in the [`Round`](crate::Round) of the same context and sequence.
    Collective(Collective),
    /// A call that opens, flushes or closes [`Epoch`](crate::Epoch)s on this window: the lock on
    /// `target`, or with `None` all that the call's name covers.
    Window { context: u64, target: Option<u32> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collective {
    pub context: u64,
    /// Its place among the rank's collectives on the communicator, from 1. A call of only some
    /// members has none, and 0 here.
    pub sequence: u64,
    pub root: Option<u32>,
}

impl Posture {
    #[inline(always)]
    pub(crate) fn encode(self) -> u64 {
        match self {
            Self::Working => 0,
            Self::Polling => 1,
            Self::Asleep(seen) => u64::from(seen) << 32 | 2,
        }
    }

    fn decode(word: u64) -> Option<Self> {
        let postures = [
            Self::Working,
            Self::Polling,
            Self::Asleep((word >> 32) as u32),
        ];
        postures.get(word as u32 as usize).copied()
    }
}

impl Call {
    pub(crate) const WORDS: usize = 8;
    pub(crate) const POSTURE_WORD: usize = 3;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let (kind, detail, context, sequence) = match self.wait {
            Wait::Unknown => (0, 0, 0, 0),
            Wait::All => (1, 0, 0, 0),
            Wait::Any(count) => (2, count.into(), 0, 0),
            Wait::Collective(it) => (3, encode_optional(it.root), it.context, it.sequence),
            Wait::Window { context, target } => (4, encode_optional(target), context, 0),
        };
        [
            self.id.0.get(),
            self.name.0,
            self.stack,
            self.posture.encode(),
            // Linux numbers threads below 2^22.
            detail << 32 | u64::from(self.tid) << 8 | kind,
            context,
            sequence,
            Site::encode(self.site),
        ]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        let [id, name, stack, posture, packed, context, sequence, site] = words;
        let wait = match packed & 7 {
            0 => Wait::Unknown,
            1 => Wait::All,
            2 => Wait::Any((packed >> 32) as u32),
            4 => Wait::Window {
                context,
                target: decode_optional(packed >> 32),
            },
            _ => Wait::Collective(Collective {
                context,
                sequence,
                root: decode_optional(packed >> 32),
            }),
        };
        Some(Self {
            id: CallId(NonZeroU64::new(id)?),
            name: Text(name),
            tid: packed as u32 >> 8,
            stack,
            posture: Posture::decode(posture)?,
            wait,
            site: Site::new(site),
        })
    }
}
