//! The ucx pml, which packs an envelope into a UCX tag and leaves the matching to UCX.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use snapshot::{CommId, SendMode};

use super::communicators::Communicators;
use super::objects::Objects;
use super::pml::{
    ANY, Arrival, Completion, Direction, Header, Pending, Queues, Shown, Traffic, UNKNOWN,
};
use super::unknown_build;
use crate::memory::Address;
use crate::mpi::common::fingerprint;
use crate::mpi::ucx::{Receive, Request, Send, Ucx, Worker};
use crate::mpi::{FrameView, Missing, Target, ThreadView};

/// From the top, a UCX tag has 24 bits of MPI tag, the source's rank and the communicator's slot.
const FIELD_BITS: u32 = 20;
const FIELD: u64 = (1 << FIELD_BITS) - 1;

/// The functions that keep their request at the bottom of their own frame.
const BLOCKING_CALLS: [&str; 2] = ["mca_pml_ucx_send", "mca_pml_ucx_recv"];
const STACK_ALIGNMENT: u64 = 16;

/// Where the pml and its UCX are in a process.
pub struct Source {
    ucx: Ucx,
    module: Address,
}

impl Source {
    pub fn find(target: &Target<'_>) -> Result<Self, Missing> {
        let found = Ucx::open(target).zip(target.address_of("ompi_pml_ucx"));
        let (ucx, module) = found.ok_or_else(|| unknown_build("ucx pml"))?;
        Ok(Self { ucx: ucx?, module })
    }

    pub fn copy(&self, objects: &Objects<'_>) -> Result<UcxPml, Missing> {
        let (memory, at) = (objects.memory, &objects.layout.ucx);
        let worker = self
            .ucx
            .worker(memory, memory.pointer(self.module + at.worker)?)?;
        let mut owners = HashMap::new();
        for &(handle, _) in &worker.requests {
            owners.extend(Owner::of(objects, handle)?.map(|owner| (handle, owner)));
        }
        Ok(UcxPml {
            ucx: self.ucx,
            worker,
            owners,
        })
    }
}

/// The `ompi_request_t` that a UCX request completes. That of a blocking call has none.
#[derive(Clone, Copy)]
struct Owner {
    address: Address,
    sync: Option<Address>,
    /// It has a callback's data, as a buffered send has.
    may_be_buffered: bool,
}

impl Owner {
    fn of(objects: &Objects<'_>, handle: Address) -> Result<Option<Self>, Missing> {
        let (memory, at) = (objects.memory, &objects.layout.ucx);
        if !objects.is_a(handle, "ompi_request_t") {
            return Ok(None);
        }
        // Each start of a persistent request makes a new one, and the two point at each other.
        let data = memory.pointer(handle + at.callback_data)?;
        let is_persistent = !data.is_null()
            && objects.is_a(data, "mca_pml_ucx_persistent_request_t")
            && memory.pointer(data + at.current_request)? == handle;
        let address = if is_persistent { data } else { handle };
        Ok(Some(Self {
            address,
            sync: match Completion::of(objects, address)? {
                Completion::Pending(sync) => sync,
                Completion::Idle => None,
            },
            may_be_buffered: !data.is_null() && !is_persistent,
        }))
    }
}

pub struct UcxPml {
    ucx: Ucx,
    worker: Worker,
    owners: HashMap<Address, Owner>,
}

impl Queues for UcxPml {
    fn traffic(
        &self,
        objects: &Objects<'_>,
        comms: &Communicators,
        threads: &[ThreadView<'_>],
    ) -> Result<Traffic, Missing> {
        let mut decoder = Decoder::new(objects, comms)?;
        let mut requests = self.worker.requests.clone();
        let frames = threads.iter().flat_map(|thread| &thread.frames);
        requests.extend(frames.filter_map(|frame| self.unlinked_request(objects, frame)));
        requests.sort_by_key(|(_, request)| match request {
            Request::Receive(receive) => receive.sequence,
            _ => u64::MAX,
        });

        let messages = self.worker.unexpected.iter().filter_map(|it| {
            Some(Arrival {
                header: decoder.header(it.tag, it.bytes)?,
                is_eager: it.is_eager,
            })
        });
        let mut traffic = Traffic {
            // One for a communicator that is not yet made, or is gone, can match no receive.
            unexpected: messages.collect(),
            progress: Some(fingerprint((
                self.worker.receives_queued,
                &self.worker.unexpected,
            ))),
            shown: Shown::SendsAndReceives,
            ..Traffic::default()
        };
        for (handle, request) in requests {
            let owner = self.owners.get(&handle);
            let (direction, header, matched) = match request {
                Request::Receive(receive) => {
                    let matched = !self.worker.queued.contains(&handle);
                    if matched && (receive.sender_tag ^ receive.tag) & receive.mask != 0 {
                        traffic.torn = true;
                        continue;
                    }
                    let header = decoder.receive(&receive, matched);
                    (Direction::Receive, header, matched)
                }
                Request::Send(send) => {
                    let mode = match owner {
                        _ if send.is_synchronous => SendMode::Synchronous,
                        Some(owner) if owner.may_be_buffered => SendMode::Unknown,
                        _ => SendMode::Standard,
                    };
                    (Direction::Send(mode), decoder.send(&send)?, false)
                }
                Request::Completed | Request::Other => continue,
            };
            let Some(header) = header else {
                traffic.lacks = Some(Missing::UcxStrayRequest);
                continue;
            };
            traffic.pending.push(Pending {
                address: owner.map_or(handle, |owner| owner.address),
                direction,
                header,
                matched,
                sync: owner.and_then(|owner| owner.sync),
            });
        }
        Ok(traffic)
    }
}

impl UcxPml {
    /// The request of a blocking call, if it is a send or a matched receive, which no queue holds.
    fn unlinked_request(
        &self,
        objects: &Objects<'_>,
        frame: &FrameView<'_>,
    ) -> Option<(Address, Request)> {
        frame.symbol.filter(|name| BLOCKING_CALLS.contains(name))?;
        let start = (frame.stack.start.0).checked_next_multiple_of(STACK_ALIGNMENT)?;
        let handle = Address(start) + self.ucx.request_size();
        // The waiting loop keeps the handle in a register. Without it, the bytes may be anything.
        let is_in_use = frame.stack.contains(&handle) && frame.saved_registers.contains(&handle.0);
        if !is_in_use || self.worker.queued.contains(&handle) {
            return None;
        }
        Some((handle, self.ucx.request(objects.memory, handle).ok()?))
    }
}

/// Turns UCX's tags and endpoints into envelopes.
struct Decoder<'a> {
    objects: &'a Objects<'a>,
    comms: &'a Communicators,
    by_slot: HashMap<u64, CommId>,
    /// For each communicator with a pending send, the rank behind each endpoint.
    destinations: HashMap<CommId, HashMap<Address, i32>>,
}

impl<'a> Decoder<'a> {
    fn new(objects: &'a Objects<'a>, comms: &'a Communicators) -> Result<Self, Missing> {
        let index = objects.layout.communicator.index;
        let slots = comms.iter().map(|(id, comm)| {
            let slot = objects.memory.u32(comm.address + index)?;
            Ok((slot.into(), id))
        });
        Ok(Self {
            objects,
            comms,
            by_slot: slots.collect::<Result<_, Missing>>()?,
            destinations: HashMap::new(),
        })
    }

    /// With the source as the peer.
    fn header(&self, tag: u64, bytes: Option<u64>) -> Option<Header> {
        Some(Header {
            comm: *self.by_slot.get(&(tag & FIELD))?,
            peer: (tag >> FIELD_BITS & FIELD) as i32,
            tag: (tag.cast_signed() >> (2 * FIELD_BITS)) as i32,
            bytes,
        })
    }

    fn receive(&self, receive: &Receive, matched: bool) -> Option<Header> {
        if matched {
            return self.header(receive.sender_tag, Some(receive.bytes));
        }
        let mut header = self.header(receive.tag, Some(receive.bytes))?;
        if receive.mask >> FIELD_BITS & FIELD == 0 {
            header.peer = ANY;
        }
        // `MPI_ANY_TAG` still asks for the sign bit, to keep the collectives' messages out.
        if receive.mask >> (2 * FIELD_BITS) & 1 == 0 {
            header.tag = ANY;
        }
        Some(header)
    }

    fn send(&mut self, send: &Send) -> Result<Option<Header>, Missing> {
        let (objects, layout) = (self.objects, self.objects.layout);
        let Some(mut header) = self.header(send.tag, Some(send.bytes)) else {
            return Ok(None);
        };
        let comm = self.comms.get(header.comm);
        if (objects.memory).i32(comm.address + layout.communicator.my_rank)? != header.peer {
            return Ok(None);
        }
        let ranks = match self.destinations.entry(header.comm) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(endpoints(objects, self.comms, header.comm)?),
        };
        header.peer = ranks.get(&send.endpoint).copied().unwrap_or(UNKNOWN);
        Ok(Some(header))
    }
}

/// A process keeps an endpoint for each layer that talks to it, in an order that the build decides.
/// The padding after them is never cleared, and may hold a stale pointer to another's endpoint.
pub fn endpoints(
    objects: &Objects<'_>,
    comms: &Communicators,
    comm: CommId,
) -> Result<HashMap<Address, i32>, Missing> {
    let (at, padding) = (objects.layout.ucx.endpoints, objects.layout.process.padding);
    let mut ranks = HashMap::new();
    for (rank, process) in (0..).zip(comms.remote_processes(objects, comm)?) {
        // An odd entry is the name of a process that was never contacted.
        let size = (process.0 & 1 == 0).then(|| objects.size_as(process, "ompi_proc_t"));
        let bytes = (size.flatten().unwrap_or(0)).saturating_sub(at + padding);
        let words = objects.words(process + at, bytes);
        ranks.extend(words.filter(|it| !it.is_null()).map(|it| (it, rank)));
    }
    Ok(ranks)
}
