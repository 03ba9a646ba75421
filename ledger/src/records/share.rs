//! The counts of a collective whose members may pass different ones.

use super::Direction;

/// What the rank sends to, or expects from, each of a run of consecutive world ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub context: u64,
    /// As [`Collective::sequence`](crate::Collective::sequence).
    pub sequence: u64,
    pub direction: Direction,
    pub first: u32,
    pub last: u32,
    pub bytes: u64,
}

impl Share {
    pub(crate) const WORDS: usize = 4;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        [
            self.context,
            self.sequence << 1 | u64::from(self.direction == Direction::Received),
            u64::from(self.first) << 32 | u64::from(self.last),
            self.bytes,
        ]
    }

    pub(crate) fn decode([context, place, run, bytes]: [u64; Self::WORDS]) -> Option<Self> {
        let (first, last) = ((run >> 32) as u32, run as u32);
        (first <= last).then_some(Self {
            context,
            sequence: place >> 1,
            direction: match place & 1 {
                0 => Direction::Sent,
                _ => Direction::Received,
            },
            first,
            last,
            bytes,
        })
    }
}
