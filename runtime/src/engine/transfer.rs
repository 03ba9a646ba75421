//! The requests that the engine itself carries out: sends, receives and tasks.

use std::sync::Arc;

use ledger::{RequestEntry, Thread};

use super::Engine;
use super::buffered::Ticket;
use super::matching::Place;
use super::packet::{Heading, Packet};
use super::request::{Outcome, Request, RequestKey};
use super::send::Outgoing;
use crate::abi::Status;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::memory::{Buffer, Scratch};
use crate::region::Staged;

pub(super) struct Transfer {
    pub comm: Option<Arc<Comm>>,
    /// Present until it completes.
    pub entry: Option<RequestEntry>,
    pub stage: Stage,
    pub buffer: Buffer,
    /// Where a send goes, as a rank of the world.
    pub destination: u32,
    /// How many bytes have been sent or received.
    pub transferred: usize,
    /// For a receive, the message that it matched.
    pub status: Status,
    /// Its owner has given it up.
    pub freed: bool,
    /// A receive knows of it as soon as it is matched.
    pub failure: Option<Error>,
    memory: Option<Memory>,
}

/// What a cancellation would have to undo.
pub(super) enum Stage {
    Posted(Place),
    Offered(Heading),
    /// It is too late, or a cancellation is under way.
    Committed,
    Task,
}

/// What a transfer's buffer lies in, if the transfer owns that.
pub(super) enum Memory {
    Incoming(Staged),
    Outgoing {
        _data: Staged,
    },
    Copy {
        _data: Scratch,
        ticket: Option<Ticket>,
    },
}

impl Transfer {
    pub fn new(comm: &Arc<Comm>, entry: RequestEntry, buffer: Buffer) -> Self {
        Self {
            comm: Some(Arc::clone(comm)),
            entry: Some(entry),
            buffer,
            ..Self::complete(Status::EMPTY)
        }
    }

    pub fn complete(status: Status) -> Self {
        Self {
            comm: None,
            entry: None,
            stage: Stage::Committed,
            buffer: Buffer::EMPTY,
            destination: 0,
            transferred: 0,
            status,
            freed: false,
            failure: None,
            memory: None,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.entry.is_none().then(|| Outcome {
            status: self.status,
            failure: self.failure.clone().map(|it| (it, self.comm.clone())),
            callbacks: None,
        })
    }

    pub fn holds_outgoing_data(&self) -> bool {
        matches!(
            self.memory,
            Some(Memory::Outgoing { .. } | Memory::Copy { .. })
        )
    }
}

impl Engine {
    /// A request with `MPI_PROC_NULL`, which is complete from the start.
    pub fn start_null(&mut self) -> RequestKey {
        self.add(Transfer::complete(Status::FROM_PROC_NULL))
    }

    pub(super) fn add(&mut self, transfer: Transfer) -> RequestKey {
        self.insert(Request::Transfer(transfer))
    }

    pub(super) fn transfer(&mut self, key: RequestKey) -> &mut Transfer {
        match &mut self.requests[key.index()] {
            Request::Transfer(transfer) => transfer,
            _ => unreachable!("a transfer keeps its key until it is complete"),
        }
    }

    /// Keeps the memory of a transfer that has just started for as long as it is needed.
    pub(super) fn keep(&mut self, key: RequestKey, memory: Memory) {
        let transfer = self.transfer(key);
        if transfer.entry.is_some() {
            transfer.memory = Some(memory);
        } else {
            self.release(key, memory);
        }
    }

    fn release(&mut self, key: RequestKey, memory: Memory) {
        match memory {
            Memory::Incoming(staged) => staged.deliver(self.transfer(key).status.bytes()),
            Memory::Copy {
                ticket: Some(ticket),
                ..
            } => self.pools.release(ticket),
            Memory::Copy { .. } | Memory::Outgoing { .. } => {}
        }
    }

    pub(super) fn mark_matched(&mut self, key: RequestKey) {
        let transfer = self.transfer(key);
        transfer.stage = Stage::Committed;
        if let Some(entry) = &mut transfer.entry {
            entry.set_matched();
        }
    }

    pub(super) fn withdraw(&mut self, thread: &Thread, key: RequestKey) -> Result {
        if matches!(self.transfer(key).stage, Stage::Offered(_)) {
            // An offer to this rank itself may still lie in its inbox.
            self.progress(thread);
        }
        let transfer = self.transfer(key);
        match transfer.stage {
            Stage::Posted(place) => {
                self.queues.remove_receive(&place);
                self.wake_sleepers();
                self.complete_as_cancelled(thread, key);
            }
            // Only the receiver knows whether it has been matched.
            Stage::Offered(heading) => {
                transfer.stage = Stage::Committed;
                let destination = transfer.destination;
                if destination == self.rank && self.queues.take_offer(&heading, key).is_some() {
                    self.complete_as_cancelled(thread, key);
                } else {
                    let retract = Outgoing::Signal(Packet::Retract(heading, key));
                    self.dispatch(thread, destination, retract);
                }
                // A sleeper may wait for it, or must try again if the retraction found no room.
                self.wake_sleepers();
            }
            Stage::Committed => {}
            Stage::Task => {
                return Err(
                    Class::Request.because("the request of a collective cannot be cancelled")
                );
            }
        }
        Ok(())
    }

    pub(super) fn complete_as_cancelled(&mut self, thread: &Thread, key: RequestKey) {
        self.transfer(key).status.cancelled = true.into();
        self.complete(thread, key, Ok(()));
    }

    pub(super) fn complete(&mut self, thread: &Thread, key: RequestKey, result: Result) {
        self.failures += u64::from(result.is_err());
        if let Some(memory) = self.transfer(key).memory.take() {
            self.release(key, memory);
        }
        let transfer = self.transfer(key);
        transfer.stage = Stage::Committed;
        transfer.failure = result.err();
        if let Some(entry) = transfer.entry.take() {
            thread.retire(entry);
        }
        if transfer.freed {
            self.requests.remove(key.index());
        }
        thread.note_progress();
    }
}
