//! What a snapshot shows: which messages match, who is in which collective, who holds which lock.

mod callbacks;
mod collectives;
mod disputes;
mod divergence;
mod endpoints;
mod index;
mod matching;
mod members;
mod message_counts;
mod partners;
mod patterns;
mod ranks;
mod requests;
mod siblings;
mod spread;
mod stacks;
mod streams;
mod tables;
mod threads;
mod torch;
mod windows;
mod worlds;

pub use callbacks::{callback, may_hide_a_call};
pub use collectives::{CollectiveId, CollectiveOp, Collectives};
pub use disputes::{Claim, Dispute, UnevenCounts};
pub use divergence::{Disagreement, Divergence, ranks_by_past};
pub use endpoints::{Direction, Endpoint, Endpoints, Offers};
pub use index::{CallWait, Facts, Index};
pub use matching::{MatchState, Matcher, Matching};
pub use members::Member;
pub use message_counts::MessageCounts;
pub use partners::{Meeting, OneSided, neighbours_of};
pub use patterns::{COMM, FROM, Pattern, TAG, TO};
pub use ranks::{ranks_by, ranks_where, ranks_with, states_of};
pub use requests::{Awaited, Gate, possibly_tested, requests_of, unreceived_at};
pub use siblings::{is_at_fault_alone, is_in_mpi_in_critical, siblings_that_matter};
pub use spread::Spread;
pub use stacks::{LibraryCall, Place, UserPath, user_path};
pub use tables::{HashMap, HashSet, IndexMap, IndexSet};
pub use threads::{
    awaited_outside_mpi, awaits_some_sibling, callers, has_crashed, holder, is_in_a_call,
    may_be_unlocked_by_another, polls, polls_a_window, telling_threads,
};
pub use torch::{is_in_torch, waits_in_torch};
pub use windows::WindowWait;
pub use worlds::{PerRecordAndWorld, has_finished};
