//! The form in which a host's snapshot travels. Both ends are the same build, so it may change.
//!
//! It is lines of JSON: a [`Head`], and then each frame, history and record. Those are written so
//! that hosts that have the same one send the same line, which the reader then parses only once.

mod read;
mod write;

use serde::{Deserialize, Serialize};

use crate::{Pid, Rank, Snapshot};
pub use read::Unpacker;

#[derive(Serialize, Deserialize)]
struct Head {
    /// Without its ranks and frames.
    rest: Snapshot,
    /// How many lines of each follow.
    frames: usize,
    histories: usize,
    /// For each record's line, which history it has.
    records: Vec<Option<usize>>,
    hosts: Vec<String>,
    tid_offsets: Vec<Box<[i32]>>,
    ranks: Vec<Seat>,
}

/// A rank and its process, with indices into `hosts`, `tid_offsets` and `records`.
#[derive(Serialize, Deserialize)]
struct Seat(Rank, Pid, usize, usize, usize);

/// A record or a history, with distances for the peers that move and places for its threads.
#[derive(Serialize, Deserialize)]
struct Portable<T> {
    /// Of the job.
    size: u32,
    /// The places, among all its peers, of those that are no distances.
    fixed: Vec<usize>,
    facts: T,
}
