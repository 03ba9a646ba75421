//! The handles by which the program knows its requests.

/// How the MPI library makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handles {
    /// They have 32 bits, and not 64.
    pub are_narrow: bool,
    pub null: u64,
    /// Libraries keep a few handles for all the requests that are complete from the start. This is
    /// the first, and their number.
    pub complete: (u64, u64),
}

/// A copy of the program's array of request handles, among the ledger's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandleList {
    /// In words.
    pub(crate) start: u32,
    pub(crate) count: u32,
}

impl Handles {
    pub(crate) const WORDS: usize = 4;

    #[inline(always)]
    pub fn is_complete(&self, handle: u64) -> bool {
        handle.wrapping_sub(self.complete.0) < self.complete.1
    }

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let (first, count) = self.complete;
        [self.are_narrow.into(), self.null, first, count]
    }

    pub(crate) fn decode([are_narrow, null, first, count]: [u64; Self::WORDS]) -> Self {
        Self {
            are_narrow: are_narrow != 0,
            null,
            complete: (first, count),
        }
    }
}
