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
    fn alike(count: u64, tag: u32) -> Self {
        Self {
            count,
            tags: count.wrapping_mul(tag.into()),
            squared_tags: count.wrapping_mul(u64::from(tag).pow(2)),
        }
    }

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
    pub(crate) const COUNT_WORD: usize = 2;

    /// The sums of tags are kept as their differences from what they would be if all tags were the
    /// last. So a message like the last changes only the count.
    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let (sums, alike) = (self.sums, Sums::alike(self.sums.count, self.last_tag));
        [
            self.context,
            u64::from(self.peer) << 33 | (self.direction as u64) << 32 | u64::from(self.last_tag),
            sums.count,
            sums.tags.wrapping_sub(alike.tags),
            sums.squared_tags.wrapping_sub(alike.squared_tags),
            self.last_bytes.unwrap_or(u64::MAX),
            Site::encode(self.last_site),
        ]
    }

    #[inline(always)]
    pub(crate) fn is_like_last(
        word: impl Fn(usize) -> u64,
        tag: u32,
        bytes: Option<u64>,
        site: Option<Site>,
    ) -> bool {
        word(1) as u32 == tag
            && word(5) == bytes.unwrap_or(u64::MAX)
            && word(6) == Site::encode(site)
    }

    #[inline(always)]
    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        let [context, packed, count, tags, squared_tags, bytes, site] = words;
        let last_tag = packed as u32;
        let alike = Sums::alike(count, last_tag);
        Some(Self {
            context,
            peer: (packed >> 33) as u32,
            direction: match packed >> 32 & 1 {
                0 => Direction::Sent,
                _ => Direction::Received,
            },
            sums: Sums {
                count,
                tags: tags.wrapping_add(alike.tags),
                squared_tags: squared_tags.wrapping_add(alike.squared_tags),
            },
            last_tag,
            last_bytes: (bytes != u64::MAX).then_some(bytes),
            last_site: Site::new(site),
        })
    }
}
