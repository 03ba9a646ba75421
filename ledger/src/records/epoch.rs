//! The locks and epochs that the rank has open on its windows.

use super::{Site, decode_optional, encode_optional};

/// On a window's context, `MPI_Win_post` is tallied as a message with this tag to each origin,
/// which `MPI_Win_complete` receives on returning.
pub const POST_TAG: u32 = 0;
/// Likewise `MPI_Win_complete` sends one to each target on entry, which `MPI_Win_wait` or a
/// successful `MPI_Win_test` receives on returning.
pub const COMPLETE_TAG: u32 = 1;

/// Listed from the entry of the call that opens it to the return of the call that closes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// The window's.
    pub context: u64,
    pub kind: EpochKind,
    /// `None` for [`EpochKind::LockAll`] and [`EpochKind::Fence`].
    pub peer: Option<u32>,
    pub stage: Stage,
    /// With `MPI_MODE_NOCHECK`: no lock is really taken, and no post is awaited.
    pub unchecked: bool,
    pub site: Option<Site>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochKind {
    SharedLock,
    ExclusiveLock,
    /// A shared lock on every member.
    LockAll,
    /// `MPI_Win_start`: one record for each target.
    Access,
    /// `MPI_Win_post`: one record for each origin.
    Exposure,
    /// The last fence did not assert `MPI_MODE_NOSUCCEED`. Fences are also collectives.
    Fence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The opening call has not returned.
    Requested,
    /// It has returned. A library may put off taking a lock on another rank until it is needed.
    Open,
    /// A lock on the rank itself, or one under which a flush has returned.
    Held,
    /// The closing call has been entered, so a lock may be awaited, held or already released.
    Closing,
}

impl Epoch {
    pub(crate) const WORDS: usize = 6;

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        [
            self.context,
            self.kind as u64,
            encode_optional(self.peer),
            self.stage as u64,
            self.unchecked.into(),
            Site::encode(self.site),
        ]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        use {EpochKind::*, Stage::*};
        let [context, kind, peer, stage, unchecked, site] = words;
        let kinds = [SharedLock, ExclusiveLock, LockAll, Access, Exposure, Fence];
        Some(Self {
            context,
            kind: *kinds.get(kind as usize)?,
            peer: decode_optional(peer),
            stage: *[Requested, Open, Held, Closing].get(stage as usize)?,
            unchecked: unchecked != 0,
            site: Site::new(site),
        })
    }
}
