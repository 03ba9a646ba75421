//! Copies the pending requests. Each transport fills in other fields of one union, and leaves the
//! rest as an earlier request had them.

use snapshot::Tag;

use super::communicators::{Comms, Context};
use super::globals::Heaps;
use super::layout::{Layout, SharedMemory};
use super::pool::inconsistent;
use crate::memory::{Address, Memory, Unreadable};
use crate::mpi::Missing;
use crate::mpi::ucx::{self, Ucx, Worker};

const KIND: u64 = 8;
/// A persistent request points to the counter of the one that stands in for it.
pub const COUNTER_POINTER: u64 = 0x10;
pub const COUNTER: u64 = 0x18;

const SEND: u32 = 1;
const RECEIVE: u32 = 2;
/// The top bits of the handles that stand for every request that is complete from the start.
const PREDEFINED_HANDLE: u32 = 1;
const PERSISTENT: [u32; 3] = [3, 4, 5];
/// There is a pool for each virtual communication interface.
const POOLS: u64 = 64;
/// `MPIDI_POSIX_global` starts with an `MPIDI_POSIX_per_vci_t` for each, too.
const INTERFACE_SIZE: u64 = 0x80;
const POSTPONED_QUEUE: u64 = 8;

/// `MPIDIG_REQ_*`: the sender waits for an answer, in a synchronous or a rendezvous send.
const PEER_IS_SYNCHRONOUS: u64 = 1 << 1;
const PEER_WAITS: u64 = PEER_IS_SYNCHRONOUS | 1 << 7;

pub struct Pending {
    pub address: Address,
    /// Null where the transport does not keep it.
    pub comm: Address,
    pub work: Work,
}

pub enum Work {
    Receive(Inbound),
    UcxSend(ucx::Send),
    /// Through shared memory, or to the process itself.
    LocalSend {
        destination: Option<i32>,
        tag: Tag,
        bytes: Option<u64>,
    },
    Collective,
    Other,
}

/// A receive, or a message that awaits one.
#[derive(Clone, Copy)]
pub struct Inbound {
    pub context: Context,
    /// `None` for any.
    pub source: Option<i32>,
    pub tag: Tag,
    pub bytes: Option<u64>,
    pub is_matched: bool,
    /// Of a message: its sender waits for no receive.
    pub is_eager: bool,
    /// No other receive of this process has had this number.
    pub serial: Option<u64>,
    /// Where the sender of a message has its request, if that is still pending.
    pub senders_request: Option<Address>,
}

impl Inbound {
    fn new(context: Context, source: Option<i32>, tag: Tag, bytes: Option<u64>) -> Self {
        Self {
            context,
            source,
            tag,
            bytes,
            is_matched: false,
            is_eager: false,
            serial: None,
            senders_request: None,
        }
    }
}

/// What MPICH packs into a UCX tag.
pub struct MatchWord {
    pub context: Context,
    pub sender: i32,
    pub tag: i32,
}

impl MatchWord {
    const SENDER_SHIFT: u32 = 32;
    /// They mark an error, or a step of one of MPICH's own protocols.
    const SPECIAL_BITS: u64 = 0b11 << 30;

    pub fn unpack(word: u64) -> Option<Self> {
        (word & Self::SPECIAL_BITS == 0).then_some(Self {
            context: Context((word >> 48) as u16),
            sender: i32::from((word >> Self::SENDER_SHIFT) as u16),
            tag: word as i32,
        })
    }

    fn inbound(word: u64, mask: u64, bytes: Option<u64>) -> Option<Inbound> {
        let fields = Self::unpack(word)?;
        let source = (mask >> Self::SENDER_SHIFT & 1 != 0).then_some(fields.sender);
        let tag = match mask & 1 {
            0 => Tag::Any,
            _ => Tag::Value(fields.tag),
        };
        Some(Inbound::new(fields.context, source, tag, bytes))
    }
}

/// The size of `count` elements, if the datatype is predefined and so has its size in its handle.
pub fn bytes_of(count: u64, datatype: u32) -> Option<u64> {
    const PREDEFINED: u8 = 0x4c;
    let [family, _, size, _] = datatype.to_be_bytes();
    count
        .checked_mul(size.into())
        .filter(|_| family == PREDEFINED)
}

#[derive(Default)]
pub struct Queues {
    pub pending: Vec<Pending>,
    /// `None` if the network may hold more.
    pub unexpected: Option<Vec<Inbound>>,
    pub progress: Option<u64>,
    pub is_congested: bool,
    /// A send or a receive has ended, and whatever posted it has yet to take note.
    pub has_just_ended: bool,
    /// Why some send or receive is listed as [`Work::Other`], or not at all.
    pub missing: Option<Missing>,
}

pub struct Copier<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'a Layout,
    pub heaps: &'a Heaps,
    pub comms: &'a Comms,
    pub ucx: &'a Result<Ucx, Missing>,
    pub is_on_one_host: bool,
}

impl Copier<'_> {
    pub fn copy(&self) -> Result<Queues, Missing> {
        let memory = self.memory;
        let network = self.network();
        let mut queues = Queues::default();
        let mut unexpected = Vec::new();
        for address in self.heaps.requests.objects(memory)? {
            let kind = memory.u32(address + KIND)?;
            if PERSISTENT.contains(&kind) || memory.i32(address + COUNTER)? == 0 {
                queues.has_just_ended |= matches!(kind, SEND | RECEIVE)
                    && memory.u32(address)? >> 30 != PREDEFINED_HANDLE;
                continue;
            }
            let comm = memory.pointer(address + self.layout.request.communicator)?;
            let work = match (kind, self.shared_memory(address)?) {
                (SEND, Some(at)) => self.local_send(at, address)?,
                (RECEIVE, Some(at)) => {
                    let Some(mut inbound) = self.local_receive(at, address)? else {
                        continue;
                    };
                    if comm.is_null() {
                        unexpected.push(inbound);
                        continue;
                    }
                    // A receive from any source has a twin, which waits on the network.
                    let twin = memory.pointer(address + at.twin)?;
                    match self.on_network(&network, twin) {
                        _ if twin.is_null() => {}
                        Ok(Work::Receive(twin)) => inbound.is_matched |= twin.is_matched,
                        _ if self.is_on_one_host => {}
                        Ok(_) => inbound.is_matched = true,
                        Err(missing) => queues.missing = Some(missing),
                    }
                    Work::Receive(inbound)
                }
                (RECEIVE, None) if self.is_twin(address)? => continue,
                (SEND | RECEIVE, None) => match self.comms.at(comm) {
                    Some(own) if own.is_solitary() => {
                        let inbound = self.to_self(address, own.receive_context)?;
                        if kind == SEND {
                            // It waits in a queue of its own until a receive takes it.
                            unexpected.push(inbound);
                            Work::LocalSend {
                                destination: Some(0),
                                tag: inbound.tag,
                                bytes: None,
                            }
                        } else {
                            Work::Receive(inbound)
                        }
                    }
                    _ => self
                        .on_network(&network, address)
                        .unwrap_or_else(|missing| {
                            queues.missing = Some(missing);
                            Work::Other
                        }),
                },
                _ if kind == self.layout.request.collective_kind => Work::Collective,
                _ => Work::Other,
            };
            queues.pending.push(Pending {
                address,
                comm,
                work,
            });
        }
        if let Ok((_, worker)) = &network {
            let messages = worker.unexpected.iter();
            unexpected.extend(messages.filter_map(|it| {
                Some(Inbound {
                    is_eager: it.is_eager,
                    ..MatchWord::inbound(it.tag, !0, it.bytes)?
                })
            }));
            queues.progress = Some(worker.receives_queued);
        }
        let needs_no_network = self.is_on_one_host && self.layout.shared_memory.is_some();
        queues.unexpected = (network.is_ok() || needs_no_network).then_some(unexpected);
        if self.uses_other_pools()? {
            queues.missing = Some(Missing::MpichInterfaces);
        }
        queues.unexpected.take_if(|_| queues.missing.is_some());
        queues.is_congested = self.has_postponed()?;
        Ok(queues)
    }

    /// A sender's cells of shared memory serve all its peers, and one queue waits for them.
    fn has_postponed(&self) -> Result<bool, Unreadable> {
        let Some(first) = self.heaps.shared_memory else {
            return Ok(false);
        };
        let mut heads = (0..POOLS).map(|index| first + index * INTERFACE_SIZE + POSTPONED_QUEUE);
        heads.try_fold(false, |any, head| {
            Ok(any || !self.memory.pointer(head)?.is_null())
        })
    }

    fn uses_other_pools(&self) -> Result<bool, Unreadable> {
        let mut others = (1..POOLS).map(|index| self.heaps.requests.sibling(index));
        others.try_fold(false, |any, pool| Ok(any || pool.in_use(self.memory)? > 0))
    }

    fn network(&self) -> Result<(Ucx, Worker), Missing> {
        let (_, worker) = self.heaps.ucx.ok_or(Missing::MpichNetwork)?;
        let ucx = self.ucx.clone()?;
        Ok((ucx, ucx.worker(self.memory, self.memory.pointer(worker)?)?))
    }

    fn on_network(
        &self,
        network: &Result<(Ucx, Worker), Missing>,
        request: Address,
    ) -> Result<Work, Missing> {
        let (ucx, worker) = network.as_ref().map_err(Missing::clone)?;
        let handle = self
            .memory
            .pointer(request + self.layout.request.ucx_handle)?;
        // While MPICH posts a request, the handle is still that of an earlier one.
        let state = ucx
            .request(self.memory, handle)
            .map_err(|_| inconsistent())?;
        match state {
            ucx::Request::Send(send) => Ok(Work::UcxSend(send)),
            ucx::Request::Receive(receive) => {
                let is_queued = worker.queued.contains(&handle);
                let inbound = MatchWord::inbound(receive.tag, receive.mask, Some(receive.bytes));
                Ok(inbound.map_or(Work::Other, |inbound| {
                    Work::Receive(Inbound {
                        is_matched: !is_queued,
                        serial: is_queued.then_some(receive.sequence),
                        ..inbound
                    })
                }))
            }
            ucx::Request::Completed | ucx::Request::Other => Ok(Work::Other),
        }
    }

    fn shared_memory(&self, request: Address) -> Result<Option<&SharedMemory>, Unreadable> {
        let Some(at) = &self.layout.shared_memory else {
            return Ok(None);
        };
        Ok((self.memory.u32(request + at.is_active_message)? != 0).then_some(at))
    }

    fn is_twin(&self, request: Address) -> Result<bool, Unreadable> {
        let Some(at) = &self.layout.shared_memory else {
            return Ok(false);
        };
        Ok(!self.memory.pointer(request + at.twin)?.is_null())
    }

    fn to_self(&self, request: Address, context: Context) -> Result<Inbound, Unreadable> {
        let tag = self.memory.i32(request + self.layout.request.own_tag)?;
        Ok(Inbound::new(context, Some(0), self.layout.tag(tag), None))
    }

    fn size(&self, at: &SharedMemory, request: Address) -> Result<Option<u64>, Unreadable> {
        let count = self.memory.u64(request + at.count)?;
        Ok(bytes_of(count, self.memory.u32(request + at.datatype)?))
    }

    fn local_send(&self, at: &SharedMemory, request: Address) -> Result<Work, Unreadable> {
        let memory = self.memory;
        let extension = memory.pointer(request + at.extension)?;
        // Only a rendezvous records its destination. An eager send has sent or postponed its data.
        let is_rendezvous = memory.u32(extension + at.extension_segments_sent) == Ok(0)
            && memory.pointer(request + at.postponed)?.is_null();
        Ok(Work::LocalSend {
            destination: Some(memory.i32(request + at.destination)?).filter(|_| is_rendezvous),
            tag: Tag::Unknown,
            bytes: self.size(at, request)?.filter(|_| is_rendezvous),
        })
    }

    /// `None` while the request is being made or completed.
    fn local_receive(
        &self,
        at: &SharedMemory,
        request: Address,
    ) -> Result<Option<Inbound>, Unreadable> {
        let memory = self.memory;
        let extension = memory.pointer(request + at.extension)?;
        let Ok(flags) = memory.u64(extension + at.extension_flags) else {
            return Ok(None);
        };
        let source = memory.i32(request + at.source)?;
        let senders_request = memory.pointer(extension + at.extension_senders_request)?;
        Ok(Some(Inbound {
            context: Context(memory.u16(request + at.context)?),
            source: (source != self.layout.any_source).then_some(source),
            tag: self.layout.tag(memory.i32(request + at.tag)?),
            bytes: self.size(at, request)?,
            is_matched: flags != 0,
            is_eager: flags & PEER_WAITS == 0,
            serial: None,
            senders_request: (flags & PEER_WAITS != 0).then_some(senders_request),
        }))
    }
}
