//! Reads the tagged traffic of UCX, which does the matching for both Open MPI and MPICH. How an
//! MPI packs its envelope into UCX's 64-bit tag is left to that MPI's reader.
//!
//! A request is named by its handle, as in UCX's API: the address of the user's area, which
//! directly follows the `ucp_request_t`.

mod layout;
#[cfg(test)]
mod tests;
mod worker;

use self::layout::{LAYOUTS, Layout};
pub(crate) use self::worker::Worker;
use super::{Missing, Target};
use crate::arch::first_memory_operand;
use crate::memory::{Address, Memory, Unreadable};

/// The offset of `flags` in `ucp_request_t`, and its bits.
const FLAGS: u64 = 4;
const COMPLETED: u32 = 1 << 0;
const NEWER_PROTOCOL: u32 = 1 << 2;
const SYNCHRONOUS: u32 = 1 << 8;
const TAGGED_SEND: u32 = 1 << 14;
const TAGGED_RECEIVE: u32 = 1 << 17;

/// Values of `ucp_operation_id_t`, which shares a byte with flags.
const OPERATION_BITS: u8 = 0xf;
const SEND: u8 = 0;
const SYNCHRONOUS_SEND: u8 = 1;

/// The UCX that a process has loaded.
#[derive(Clone, Copy)]
pub(crate) struct Ucx {
    layout: &'static Layout,
    request_pool_operations: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Completed,
    Send(Send),
    Receive(Receive),
    /// A step of a transfer that has been matched, or no tagged operation at all.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Send {
    /// Once the receiver has answered, the older protocols may reuse this field for an address, so
    /// check that it names the sender.
    pub tag: u64,
    pub bytes: u64,
    /// The `ucp_ep_h` of the destination.
    pub endpoint: Address,
    pub is_synchronous: bool,
}

/// It is matched unless it is among [`Worker::queued`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receive {
    pub tag: u64,
    /// The bits of `tag` that a message must have.
    pub mask: u64,
    pub bytes: u64,
    /// Its place in the order of posting, if it was ever queued.
    pub sequence: u64,
    /// The message's tag once it is matched, and stale until then.
    pub sender_tag: u64,
    pub worker: Address,
}

impl Ucx {
    /// `None` if the process has not loaded UCX.
    pub fn open(target: &Target<'_>) -> Option<Result<Self, Missing>> {
        let operand_in = |function| {
            let start = target.address_of(function)?;
            first_memory_operand(&target.memory.array::<32>(start).ok()?, start.0)
        };
        let text = Address(operand_in("ucp_get_version_string")?);
        let version = target.memory.c_string(text, 16).unwrap_or_default();
        // This function looks back from a handle to the request's flags.
        let size = operand_in("ucp_request_check_status").map(|back| FLAGS.wrapping_sub(back));
        let layout = LAYOUTS.iter().find(|layout| {
            version.starts_with(&layout.version_prefix) && size == Some(layout.request_size)
        });
        let known = layout.zip(target.address_of("ucp_request_mpool_ops"));
        let ucx = known.map(|(layout, request_pool_operations)| Self {
            layout,
            request_pool_operations,
        });
        Some(ucx.ok_or(Missing::UnknownUcx { version }))
    }

    /// The distance from the start of a request to its handle.
    pub fn request_size(&self) -> u64 {
        self.layout.request_size
    }

    pub fn request(&self, memory: &dyn Memory, handle: Address) -> Result<Request, Unreadable> {
        let (start, at) = (handle - self.layout.request_size, self.layout);
        let flags = memory.u32(start + FLAGS)?;
        let send = |length, is_synchronous| {
            Ok(Request::Send(Send {
                tag: memory.u64(start + at.send.tag)?,
                bytes: memory.u64(start + length)?,
                endpoint: memory.pointer(start + at.send.endpoint)?,
                is_synchronous,
            }))
        };
        match &at.protocol {
            _ if flags & COMPLETED != 0 => Ok(Request::Completed),
            _ if flags & TAGGED_RECEIVE != 0 => Ok(Request::Receive(Receive {
                tag: memory.u64(start + at.receive.tag)?,
                mask: memory.u64(start + at.receive.mask)?,
                bytes: memory.u64(start + at.receive.length)?,
                sequence: memory.u64(start + at.receive.sequence)?,
                sender_tag: memory.u64(start + at.receive.sender_tag)?,
                worker: memory.pointer(start + at.receive.worker)?,
            })),
            _ if flags & TAGGED_SEND != 0 => send(at.send.length, flags & SYNCHRONOUS != 0),
            Some(protocol) if flags & NEWER_PROTOCOL != 0 => {
                let config = memory.pointer(start + protocol.config)?;
                match memory.u8(config + protocol.operation)? & OPERATION_BITS {
                    SEND => send(protocol.length, false),
                    SYNCHRONOUS_SEND => send(protocol.length, true),
                    _ => Ok(Request::Other),
                }
            }
            _ => Ok(Request::Other),
        }
    }
}
