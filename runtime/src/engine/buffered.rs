//! Buffered sends. An attached buffer only sets how much may be waiting: the copies are in the
//! library's own memory, so free room is never in pieces.

use std::collections::BTreeMap;
use std::sync::Arc;

use ledger::Thread;

use super::Engine;
use super::request::{Request, RequestKey};
use super::send::Message;
use super::transfer::Transfer;
use crate::abi::Status;
use crate::comm::Comm;
use crate::error::{Class, Result};

/// `MPI_BSEND_OVERHEAD`, which each message takes on top of its data.
const OVERHEAD: usize = 512;

/// What a buffer is attached to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Process,
    /// The communicator with this context.
    Comm(u64),
}

#[derive(Clone, Copy, Default)]
pub struct Attachment {
    pub address: usize,
    pub size: usize,
}

impl Attachment {
    /// The address that stands for `MPI_BUFFER_AUTOMATIC`, a buffer with no limit.
    pub const AUTOMATIC: usize = 2;
}

/// Names a buffered message. Later ones have larger numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(Pool, u64);

#[derive(Default)]
pub(super) struct Pools {
    /// With how much of each is in use.
    attached: BTreeMap<Pool, (Attachment, usize)>,
    /// With the room that each takes.
    waiting: BTreeMap<Ticket, (RequestKey, usize)>,
    issued: u64,
}

impl Pools {
    /// The sends still waiting in a pool that are no later than `last`.
    pub fn up_to(&self, last: Ticket) -> impl Iterator<Item = RequestKey> {
        let waiting = self.waiting.range(Ticket(last.0, 0)..=last);
        waiting.map(|(_, (send, _))| *send)
    }

    pub fn release(&mut self, ticket: Ticket) {
        if let Some((_, room)) = self.waiting.remove(&ticket)
            && let Some((_, used)) = self.attached.get_mut(&ticket.0)
        {
            // Another thread may have sent it while an earlier buffer was being detached.
            *used = used.saturating_sub(room);
        }
    }

    fn reserve(&mut self, comm: &Comm, bytes: usize) -> Result<Ticket> {
        let own = Some(Pool::Comm(comm.context)).filter(|it| self.attached.contains_key(it));
        let pool = own.unwrap_or(Pool::Process);
        let Some((buffer, used)) = self.attached.get_mut(&pool) else {
            return Err(Class::Buffer.because("no buffer is attached for a buffered send"));
        };
        let (size, free) = (buffer.size, buffer.size.saturating_sub(*used));
        if buffer.address != Attachment::AUTOMATIC && bytes + OVERHEAD > free {
            return Err(Class::Buffer.because(format!(
                "a message of {bytes} bytes and MPI_BSEND_OVERHEAD ({OVERHEAD}) do not fit in the \
                 attached buffer, which has {free} of {size} bytes free"
            )));
        }
        *used += bytes + OVERHEAD;
        self.issued += 1;
        Ok(Ticket(pool, self.issued))
    }
}

impl Engine {
    pub fn attach(&mut self, pool: Pool, buffer: Attachment) -> Result {
        if self.pools.attached.contains_key(&pool) {
            return Err(Class::Buffer.because("a buffer is already attached"));
        }
        self.pools.attached.insert(pool, (buffer, 0));
        Ok(())
    }

    pub fn detach(&mut self, pool: Pool) -> Option<Attachment> {
        self.pools.attached.remove(&pool).map(|(buffer, _)| buffer)
    }

    /// A request that completes when all that is in the pool now has left it.
    pub fn start_flush(&mut self, pool: Pool) -> RequestKey {
        self.insert(Request::Flush(Ticket(pool, self.pools.issued)))
    }

    /// Gives a complete request, while a send of its own goes on from a copy.
    pub(super) fn start_buffered(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        message: Message,
    ) -> Result<RequestKey> {
        // Earlier messages may be able to leave.
        self.progress(thread);
        let bytes = message.buffer.len();
        let ticket = self.pools.reserve(comm, bytes)?;
        let (send, copy) = self.send_copy(thread, comm, message, Some(ticket));
        self.pools.waiting.insert(ticket, (send, bytes + OVERHEAD));
        self.keep(send, copy);
        self.free(send);
        Ok(self.add(Transfer::complete(Status::EMPTY)))
    }
}
