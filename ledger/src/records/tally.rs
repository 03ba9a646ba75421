//! Counts of messages, from which a reader works out what was sent and never received.
//!
//! The recorder cannot see a message arrive, so each side counts its own half. Tags are spread
//! over [`LANES`] lanes, alike on every rank, so tags that grow for ever take no more room. To
//! compare, take the sender's [`Direction::Sent`] tally and the receiver's
//! [`Direction::Received`] tally of one context and lane, and subtract their [`Sums`].
//!
//! - A send counts from the moment that it is posted, so **pending sends are included**.
//! - A receive counts once the rank has been told of its message. So **an unreceived message may
//!   already belong to a pending receive**, wildcard or not, that nobody has waited for.
//! - A missing tally is zero only if the listing is complete and the rank still lists the
//!   communicator. Tallies go when their communicator is freed.

use super::Site;

pub const LANES: u32 = 17;

#[inline(always)]
pub fn lane_of(tag: u32) -> u32 {
    tag % LANES
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Sent,
    Received,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub context: u64,
    pub peer: u32,
    pub direction: Direction,
    pub sums: Sums,
    /// The tag of the latest message. Its lane is the tally's.
    pub last_tag: u32,
    /// Of the latest message, if it was sent.
    pub last_bytes: Option<u64>,
    pub last_site: Option<Site>,
}

/// Sums over messages, each modulo 2^64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub count: u64,
    pub tags: u64,
    pub squared_tags: u64,
}

impl Sums {
    #[inline(always)]
    pub fn add(&mut self, tag: u32) {
        self.count = self.count.wrapping_add(1);
        self.tags = self.tags.wrapping_add(tag.into());
        self.squared_tags = self.squared_tags.wrapping_add(u64::from(tag).pow(2));
    }

    /// Takes back a send that failed or was cancelled.
    pub fn remove(&mut self, tag: u32) {
        self.count = self.count.wrapping_sub(1);
        self.tags = self.tags.wrapping_sub(tag.into());
        self.squared_tags = self.squared_tags.wrapping_sub(u64::from(tag).pow(2));
    }
}

impl Tally {
    pub(crate) const WORDS: usize = 7;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let tag = u64::from(self.last_tag) << 1 | self.direction as u64;
        [
            self.context,
            u64::from(self.peer) << 32 | tag,
            self.sums.count,
            self.sums.tags,
            self.sums.squared_tags,
            self.last_bytes.unwrap_or(u64::MAX),
            Site::encode(self.last_site),
        ]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        let [context, packed, count, tags, squared_tags, bytes, site] = words;
        Some(Self {
            context,
            peer: (packed >> 32) as u32,
            direction: [Direction::Sent, Direction::Received][packed as usize & 1],
            sums: Sums {
                count,
                tags,
                squared_tags,
            },
            last_tag: packed as u32 >> 1,
            last_bytes: (bytes != u64::MAX).then_some(bytes),
            last_site: Site::new(site),
        })
    }
}
