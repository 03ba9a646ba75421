//! The record of a rank's MPI state, kept in the rank's own memory.
//!
//! A writer exports one [`Ledger`] under a name from [`SYMBOLS`], and [`read`] copies it from
//! another process: from its memory, or from the file that [`Ledger::share`] moves it to. Four
//! rules hold throughout:
//!
//! - **Bounded.** Tables have a fixed capacity and reuse their slots. What does not fit is
//!   counted, so the reader knows that a list is incomplete. Unused slots take no memory.
//! - **Sealed.** Every record carries a checksum. The reader may stop the writer at any
//!   instruction, or not at all, and still tells a whole record from a half-written one.
//! - **Cheap.** A record has one owner, so writing it takes plain stores. A call, and a request
//!   in a slot that its thread has used before, take no lock and no atomic exchange.
//!   What follows from other records is left for the reader to work out.
//! - **Flat.** Records name each other by value and never by pointer, so there is nothing to walk
//!   but the callers of a site, which never change, and the handles that a call was given.

mod background;
mod check_in;
mod dumps;
mod entries;
pub mod launch;
pub mod lifeline;
mod log;
mod paths;
pub mod python;
pub mod read;
mod records;
mod runs;
mod sharing;
mod table;
mod thread;
mod write;

pub use background::{Background, Trait};
pub use check_in::{CHECK_IN_VARIABLE, CheckIn, check_in};
pub use entries::{Counter, EpochEntry, PartnersEntry, Rounds, Shares, TallyEntry};
pub use log::{Entered, Log};
pub use paths::{PATH_DEPTH, Path, PathFrame, PathId, Paths, PlaceId};
pub use records::{
    COMPLETE_TAG, Call, CallId, Collective, Communicator, ContextKind, Direction, Envelope, Epoch,
    EpochKind, Event, HandleList, Handles, LANES, Message, Need, Notes, Operation, Origin,
    POST_TAG, Packed, PartnerList, Partners, Peer, Phase, Posture, Process, Request, Round,
    SendMode, Share, Site, Stage, Standing, Sums, Tally, Text, ThreadLevel, Wait, lane_of,
};
pub use runs::Run;
pub use table::seal_of;
pub use thread::{CallEntry, RequestEntry, Thread};
pub use write::{CommunicatorEntry, Ledger, MessageEntry};

/// The library name in a ledger of the included runtime.
pub const RUNTIME: &str = "mpiwhy runtime";

/// The data symbols under which writers export their ledger, the best informed first.
pub const SYMBOLS: [&str; 2] = ["mpiwhy_runtime_ledger", "mpiwhy_recorder_ledger"];

/// Set to `1` in a rank's environment, it asks either writer for [`Notes::strict`].
pub const STRICT_VARIABLE: &str = "MPIWHY_STRICT";

/// The environment is read once.
pub fn strict_is_requested() -> bool {
    static STRICT: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *STRICT.get_or_init(|| std::env::var_os(STRICT_VARIABLE).is_some_and(|value| value == "1"))
}

/// The first word of a ledger that is in use.
const MAGIC: u64 = u64::from_le_bytes(*b"mpiwhyLG");

/// The second word. It changes with any change to a layout, a capacity or an encoding.
const VERSION: u64 = 6;
