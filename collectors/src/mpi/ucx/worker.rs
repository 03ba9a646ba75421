//! A worker's requests and tag queues.

use std::collections::HashSet;

use super::{Request, Ucx};
use crate::arch::WORD;
use crate::memory::{Address, Memory};
use crate::mpi::Missing;

/// How many requests and messages one worker may have.
const ITEM_LIMIT: u64 = 1_000_000;

/// The hash table of receives without wildcards, whose entries are `ucp_request_queue_t`.
const QUEUE_COUNT: u64 = 1024;
const QUEUE_SIZE: u64 = 24;

/// `ucp_recv_desc_t`, the message header that follows it, and its flags.
mod descriptor {
    pub const LINK: u64 = 16;
    pub const LENGTH: u64 = 32;
    pub const PAYLOAD_OFFSET: u64 = 36;
    pub const FLAGS: u64 = 40;
    pub const TAG: u64 = 48;
    pub const EAGER_TOTAL: u64 = 56;
    pub const RENDEZVOUS_TOTAL: u64 = 80;

    pub const WHOLE: u16 = 1 << 2;
    pub const SYNCHRONOUS: u16 = 1 << 3;
    pub const OFFLOADED: u16 = 1 << 4;
    pub const RENDEZVOUS: u16 = 1 << 6;
}

/// A `ucp_worker_t` at one moment.
pub(crate) struct Worker {
    /// The incomplete requests, by handle: those of the worker's pool, then any queued receives
    /// that are in their caller's memory. Other requests in a caller's memory are linked nowhere.
    pub requests: Vec<(Address, Request)>,
    /// The receives that no message has matched.
    pub queued: HashSet<Address>,
    /// Oldest first.
    pub unexpected: Vec<Message>,
    /// How many receives have ever had to wait for their message. UCX counts nothing else, so a
    /// change shows progress, but the lack of one proves nothing.
    pub receives_queued: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub tag: u64,
    pub bytes: Option<u64>,
    /// Its sender waits for no receive.
    pub is_eager: bool,
}

fn inconsistent() -> Missing {
    Missing::inconsistent("UCX", "queues")
}

impl Ucx {
    /// Copies the worker at `address`. The rank must be held.
    pub fn worker(&self, memory: &dyn Memory, address: Address) -> Result<Worker, Missing> {
        let mut walk = Walk {
            ucx: self,
            memory,
            worker: address,
            items_left: ITEM_LIMIT,
        };
        let mut handles = walk.pool()?;
        let queued = walk.queued()?;
        let pooled: HashSet<Address> = handles.iter().copied().collect();
        handles.extend(queued.iter().filter(|handle| !pooled.contains(handle)));
        let queued: HashSet<Address> = queued.into_iter().collect();
        let mut requests = Vec::new();
        for handle in handles {
            match self.request(memory, handle)? {
                request @ Request::Receive(receive) if receive.worker == address => {
                    requests.push((handle, request));
                }
                _ if queued.contains(&handle) => return Err(inconsistent()),
                Request::Completed => {}
                // The receive is still being filled in.
                Request::Receive(_) => requests.push((handle, Request::Other)),
                request => requests.push((handle, request)),
            }
        }
        Ok(Worker {
            requests,
            queued,
            unexpected: walk.unexpected()?,
            receives_queued: memory.u64(address + self.layout.worker.receives_queued)?,
        })
    }
}

struct Walk<'a> {
    ucx: &'a Ucx,
    memory: &'a dyn Memory,
    worker: Address,
    items_left: u64,
}

impl Walk<'_> {
    fn spend(&mut self, items: u64) -> Result<(), Missing> {
        let left = self.items_left.checked_sub(items);
        self.items_left = left.ok_or(Missing::UcxTooLarge { limit: ITEM_LIMIT })?;
        Ok(())
    }

    /// The handles of the pool's requests that are in use.
    fn pool(&mut self) -> Result<Vec<Address>, Missing> {
        let (memory, layout) = (self.memory, self.ucx.layout);
        let pool = self.worker + layout.worker.requests;
        let data = memory.pointer(pool + WORD)?;
        if memory.pointer(data + layout.pool.operations) != Ok(self.ucx.request_pool_operations) {
            let version = format!("{}x", layout.version_prefix);
            return Err(Missing::UnknownUcx { version });
        }
        let size = memory.u64(data + layout.pool.element_size)?;
        let stride = size.checked_next_multiple_of(memory.u64(data + layout.pool.alignment)?);
        let stride = stride.ok_or_else(inconsistent)?;
        let mut handles = Vec::new();
        let mut chunk = memory.pointer(data + layout.pool.chunks)?;
        while !chunk.is_null() {
            let first = memory.pointer(chunk + WORD)?;
            let count = u64::from(memory.u32(chunk + 2 * WORD)?);
            self.spend(count + 1)?;
            for element in (0..count).map(|index| first + index.wrapping_mul(stride)) {
                // An element starts with its pool while in use, and with a link while free.
                if memory.pointer(element)? == pool {
                    handles.push(element + WORD + layout.request_size);
                }
            }
            chunk = memory.pointer(chunk)?;
        }
        Ok(handles)
    }

    fn queued(&mut self) -> Result<Vec<Address>, Missing> {
        let (memory, layout) = (self.memory, self.ucx.layout);
        let table = memory.pointer(self.worker + layout.worker.queues)?;
        let hashed = (0..QUEUE_COUNT).map(|index| table + index * QUEUE_SIZE);
        let mut handles = Vec::new();
        for queue in hashed.chain([self.worker + layout.worker.wildcard_queue]) {
            // A queue names its last link, which is its own head when it is empty.
            let (mut link, last) = (queue, memory.pointer(queue + WORD)?);
            while link != last {
                self.spend(1)?;
                link = memory.pointer(link).map_err(|_| inconsistent())?;
                handles.push(link - layout.receive.link + layout.request_size);
            }
        }
        Ok(handles)
    }

    fn unexpected(&mut self) -> Result<Vec<Message>, Missing> {
        let memory = self.memory;
        let head = self.worker + self.ucx.layout.worker.unexpected;
        let mut messages = Vec::new();
        let mut previous = head;
        loop {
            let link = memory.pointer(previous + WORD)?;
            if memory.pointer(link)? != previous {
                return Err(inconsistent());
            } else if link == head {
                return Ok(messages);
            }
            self.spend(1)?;
            messages.push(self.message(link - descriptor::LINK)?);
            previous = link;
        }
    }

    fn message(&self, start: Address) -> Result<Message, Missing> {
        let memory = self.memory;
        let flags = memory.u16(start + descriptor::FLAGS)?;
        let bytes = if flags & descriptor::WHOLE != 0 {
            let header = memory.u32(start + descriptor::PAYLOAD_OFFSET)?;
            let length = memory.u32(start + descriptor::LENGTH)?;
            length.checked_sub(header).map(u64::from)
        } else if flags & descriptor::RENDEZVOUS != 0 {
            Some(memory.u64(start + descriptor::RENDEZVOUS_TOTAL)?)
        } else if flags & descriptor::OFFLOADED == 0 {
            Some(memory.u64(start + descriptor::EAGER_TOTAL)?)
        } else {
            None
        };
        let tag = memory.u64(start + descriptor::TAG)?;
        let is_eager = flags & (descriptor::RENDEZVOUS | descriptor::SYNCHRONOUS) == 0;
        Ok(Message {
            tag,
            bytes,
            is_eager,
        })
    }
}
