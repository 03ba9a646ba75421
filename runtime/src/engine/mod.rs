//! Point-to-point messages: requests, matching, and the eager and rendezvous protocols.
//!
//! The engine never waits. One thread at a time runs it, inside an MPI call. A request completes
//! only as it starts, or along with something that rings the rank's doorbell, so no sleeper is
//! missed.

mod buffered;
mod generalized;
mod matching;
mod packet;
mod persistent;
mod receive;
mod request;
mod send;
mod task;
mod transfer;

use std::collections::{BTreeMap, VecDeque};

use ledger::Thread;
use slab::Slab;

use crate::error::{Class, Result};
use crate::memory::Buffer;
use crate::shared::Shared;
pub use buffered::{Attachment, Pool};
pub use generalized::Callbacks;
use matching::Queues;
pub use packet::{Channel, Packet, Pattern};
pub use request::{Outcome, RequestKey};
pub use send::Message;
pub use task::Task;

pub struct Engine {
    shared: Shared,
    rank: u32,
    requests: Slab<request::Request>,
    /// How many requests have ever failed.
    failures: u64,
    queues: Queues,
    /// The messages that matched probes have taken out of the queues.
    claimed: Slab<receive::Claimed>,
    /// What found no room in each rank's inbox yet, in order.
    backlog: BTreeMap<u32, VecDeque<send::Outgoing>>,
    /// Since it last began to empty its inbox.
    has_sent_to_itself: bool,
    tasks: Vec<(RequestKey, Box<dyn Task>)>,
    pools: buffered::Pools,
}

impl Engine {
    pub fn new(shared: Shared, rank: u32) -> Self {
        Self {
            shared,
            rank,
            requests: Slab::new(),
            failures: 0,
            queues: Queues::new(),
            claimed: Slab::new(),
            backlog: BTreeMap::new(),
            has_sent_to_itself: false,
            tasks: Vec::new(),
            pools: buffered::Pools::default(),
        }
    }

    /// Deals with all that has arrived, and sends all that there is room for.
    pub fn progress(&mut self, thread: &Thread) {
        let (shared, inbox) = (self.shared, self.shared.inbox(self.rank));
        // As in other MPIs, a matched message to oneself is complete at the first test. Programs
        // rely on that, and free its buffer.
        loop {
            self.has_sent_to_itself = false;
            if inbox.drain(shared, |packet, payload| {
                self.accept(thread, packet, payload)
            }) {
                thread.note_progress();
            }
            self.flush_backlog(thread);
            if !self.has_sent_to_itself {
                break;
            }
        }
        self.advance_tasks(thread);
    }

    /// Moves whenever a request fails, which tells a waiter when to look at all of its own.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    /// For a request that ends with no packet arriving, while another thread may wait for it.
    fn wake_sleepers(&self) {
        self.shared.inbox(self.rank).doorbell.ring();
    }
}

pub fn check_fit(bytes: usize, buffer: Buffer) -> Result {
    let room = buffer.len();
    if bytes > room {
        let detail = format!("a message of {bytes} bytes does not fit in a buffer of {room}");
        return Err(Class::Truncate.because(detail));
    }
    Ok(())
}
