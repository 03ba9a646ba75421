//! The records, each with its encoding as words. Every rank in them is a rank of the world.

mod call;
mod communicator;
mod epoch;
mod handles;
mod history;
mod partners;
mod process;
mod request;
mod share;
mod tally;

use std::num::NonZeroU64;

use crate::paths::{ADDRESS_BITS, PathId};
pub use call::{Call, CallId, Collective, Posture, Wait};
pub use communicator::{Communicator, ContextKind};
pub use epoch::{COMPLETE_TAG, Epoch, EpochKind, POST_TAG, Stage};
pub use handles::{HandleList, Handles};
pub use history::{Event, Need, Round};
pub use partners::{PartnerList, Partners};
pub use process::{Notes, Phase, Process, ThreadLevel};
pub use request::{Envelope, Message, Operation, Packed, Peer, Request, SendMode, Standing};
pub use share::Share;
pub use tally::{Direction, LANES, Sums, Tally, lane_of};

/// Text that never changes, left where it is in the writer's memory. It has at most 255 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text(u64);

impl Text {
    #[inline]
    pub fn new(text: &'static str) -> Self {
        Self((text.as_ptr() as u64) << 8 | u64::from(text.len() as u8))
    }

    pub fn address(self) -> u64 {
        self.0 >> 8
    }

    pub fn length(self) -> usize {
        usize::from(self.0 as u8)
    }

    #[inline]
    fn encode(text: Option<Self>) -> u64 {
        text.map_or(0, |text| text.0)
    }

    fn decode(word: u64) -> Option<Self> {
        (word != 0).then_some(Self(word))
    }
}

/// Where a call was made: a return address in the writer, so look up the byte before it.
///
/// It is a true frame of that call, the innermost that the writer could find outside MPI's
/// language bindings. It may still lie in a library, mpi4py or a profiling tool, so the recorder may
/// add the path of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site(NonZeroU64);

impl Site {
    #[inline]
    pub fn new(address: u64) -> Option<Self> {
        NonZeroU64::new(address).map(Self)
    }

    #[inline]
    pub fn called_from(self, callers: PathId) -> Self {
        Self(self.0 | u64::from(callers.0) << ADDRESS_BITS)
    }

    pub fn address(self) -> u64 {
        self.0.get() % (1 << ADDRESS_BITS)
    }

    pub(crate) fn callers(self) -> PathId {
        PathId((self.0.get() >> ADDRESS_BITS) as u32)
    }

    #[inline]
    fn encode(site: Option<Self>) -> u64 {
        site.map_or(0, |site| site.0.get())
    }
}

/// The call that made a communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub call: Option<Text>,
    pub site: Option<Site>,
}

#[inline]
fn encode_optional(value: Option<u32>) -> u64 {
    value.map_or(0, |value| u64::from(value) + 1)
}

fn decode_optional(word: u64) -> Option<u32> {
    word.checked_sub(1).map(|value| value as u32)
}
