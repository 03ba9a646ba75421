//! The ob1 pml, which matches messages in queues of its own.

use std::collections::{HashMap, HashSet};

use snapshot::{CommId, SendMode};

use super::communicators::Communicators;
use super::objects::{Objects, inconsistent};
use super::pml::{Arrival, Completion, Count, Direction, Header, Pending, Queues, Shown, Traffic};
use super::{Globals, unknown_build};
use crate::memory::Address;
use crate::mpi::common::fingerprint;
use crate::mpi::{Missing, ThreadView};

// Values of `mca_pml_base_request_type_t`.
const RECEIVE: u32 = 2;
const PROBE: u32 = 4;
const MATCHING_PROBE: u32 = 6;

/// Of `mca_pml_base_send_mode_t`.
const BUFFERED: u32 = 2;

// Header types.
const EAGER: u8 = 0x41;
const RENDEZVOUS: u8 = 0x42;
const REMOTE_GET: u8 = 0x43;

#[derive(Default)]
pub struct Ob1 {
    /// Of `mca_pml_base_request_t`.
    base_size: u64,
    send_pool: Vec<Address>,
    receive_pool: Vec<Address>,
    /// The receives and probes that wait in a queue for their message.
    posted: Vec<Address>,
    unexpected: Vec<Arrival>,
    counts: Vec<Count>,
    receive_sequences: Vec<u32>,
}

impl Queues for Ob1 {
    fn traffic(
        &self,
        objects: &Objects<'_>,
        comms: &Communicators,
        _: &[ThreadView<'_>],
    ) -> Result<Traffic, Missing> {
        let progress = fingerprint(&self.counts);
        let all_counted = comms.iter().all(|(_, comm)| !comm.allows_overtaking);
        let traffic = Traffic {
            unexpected: self.unexpected.clone(),
            counts: all_counted.then(|| self.counts.clone()),
            progress: Some(progress),
            shown: Shown::Everything,
            activity: fingerprint((progress, &self.receive_sequences)),
            ..Traffic::default()
        };
        let mut decoder = Decoder {
            objects,
            comms,
            ob1: self,
            traffic,
        };
        decoder.receives()?;
        decoder.sends()?;
        Ok(decoder.traffic)
    }
}

/// The size of `mca_pml_base_request_t`, if ob1 adds to it what the layout says.
fn base_size(objects: &Objects<'_>, globals: &Globals) -> Result<u64, Missing> {
    let at = &objects.layout.ob1;
    let send = objects.free_list_class(globals.send_requests)?;
    let receive = objects.free_list_class(globals.receive_requests)?;
    let base = objects.size_of_ancestor(send, "mca_pml_base_request_t");
    let fits = |&base: &u64| {
        let added = |class, name| objects.size_of_ancestor(class, name)?.checked_sub(base);
        added(send, "mca_pml_ob1_send_request_t") == Some(at.send.size)
            && added(receive, "mca_pml_ob1_recv_request_t") == Some(at.receive.size)
    };
    base.filter(fits).ok_or_else(|| unknown_build("requests"))
}

impl Ob1 {
    pub fn copy(
        objects: &Objects<'_>,
        globals: &Globals,
        comms: &Communicators,
    ) -> Result<Self, Missing> {
        // The pools come first, so that walking the queues finds their requests already fetched.
        let mut ob1 = Self {
            base_size: base_size(objects, globals)?,
            send_pool: objects.free_list(globals.send_requests)?,
            receive_pool: objects.free_list(globals.receive_requests)?,
            ..Self::default()
        };
        for (id, comm) in comms.iter().filter(|(_, comm)| !comm.pml.is_null()) {
            ob1.copy_queues(objects, id, comm.pml)?;
        }
        Ok(ob1)
    }

    fn copy_queues(
        &mut self,
        objects: &Objects<'_>,
        comm: CommId,
        state: Address,
    ) -> Result<(), Missing> {
        let (memory, at) = (objects.memory, &objects.layout.ob1);
        let expect = |object, class, size| match objects.size_as(object, class) {
            Some(found) if found == size => Ok(()),
            Some(_) => Err(unknown_build("queues")),
            None => Err(inconsistent("queues")),
        };
        expect(state, "mca_pml_ob1_comm_t", at.communicator.size)?;
        (self.receive_sequences).push(memory.u32(state + at.communicator.receive_sequence)?);
        (self.posted).extend(objects.list(state + at.communicator.wild_receives)?);
        let peers = memory.pointer(state + at.communicator.peers)?;
        let peers = objects.pointers(peers, memory.u64(state + at.communicator.peer_count)?)?;
        for (peer, state) in (0..).zip(peers).filter(|(_, state)| !state.is_null()) {
            expect(state, "mca_pml_ob1_comm_proc_t", at.peer.size)?;
            self.posted.extend(objects.list(state + at.peer.receives)?);
            for fragment in objects.list(state + at.peer.unexpected)? {
                self.unexpected
                    .push(Self::message(objects, comm, peer, fragment)?);
            }
            // The first message is number 1. One that comes out of turn is set aside uncounted.
            let sent = memory.u32(state + at.peer.send_sequence)?;
            let arrived = memory
                .u16(state + at.peer.expected_sequence)?
                .wrapping_sub(1);
            // A failed probe creates the peer's state, and must not look like progress.
            if (sent, arrived) != (0, 0) {
                self.counts.push(Count {
                    comm,
                    peer,
                    sent,
                    arrived,
                });
            }
        }
        Ok(())
    }

    fn message(
        objects: &Objects<'_>,
        comm: CommId,
        peer: i32,
        fragment: Address,
    ) -> Result<Arrival, Missing> {
        let (memory, at) = (objects.memory, &objects.layout.ob1.fragment);
        if !objects.is_a(fragment, "mca_pml_ob1_recv_frag_t")
            || memory.i32(fragment + at.source)? != peer
        {
            return Err(inconsistent("queues"));
        }
        let kind = memory.u8(fragment + at.kind)?;
        let bytes = match kind {
            EAGER => (memory.u64(fragment + at.segment_length)?).checked_sub(at.eager_header),
            RENDEZVOUS | REMOTE_GET => Some(memory.u64(fragment + at.rendezvous_length)?),
            _ => return Err(inconsistent("queues")),
        };
        let tag = memory.i32(fragment + at.tag)?;
        Ok(Arrival {
            header: Header {
                comm,
                peer,
                tag,
                bytes,
            },
            is_eager: kind == EAGER,
        })
    }
}

/// Turns the pending requests of an [`Ob1`] into [`Traffic`].
struct Decoder<'a> {
    objects: &'a Objects<'a>,
    comms: &'a Communicators,
    ob1: &'a Ob1,
    traffic: Traffic,
}

impl Decoder<'_> {
    /// The fields that sends and receives share, and the request's sequence number.
    fn header(&self, request: Address) -> Result<(Header, u64), Missing> {
        let (memory, at) = (self.objects.memory, &self.objects.layout.ob1.request);
        let end = request + self.ob1.base_size;
        let comm = self.comms.at(memory.pointer(request + at.comm)?);
        let header = Header {
            comm: comm.ok_or_else(|| inconsistent("requests"))?,
            peer: memory.i32(end - at.peer_before_end)?,
            tag: memory.i32(end - at.tag_before_end)?,
            bytes: None,
        };
        Ok((header, memory.u64(end - at.sequence_before_end)?))
    }

    fn receives(&mut self) -> Result<(), Missing> {
        let (objects, memory, layout) = (self.objects, self.objects.memory, self.objects.layout);
        let at = &layout.ob1.request;
        // A probe is on its thread's stack, and a matched receive in no queue, so it takes both.
        let queued: HashSet<Address> = self.ob1.posted.iter().copied().collect();
        let mut unqueued = self.ob1.receive_pool.clone();
        unqueued.retain(|request| !queued.contains(request));
        let mut receives = Vec::new();
        for &address in self.ob1.posted.iter().chain(&unqueued) {
            let matched = !queued.contains(&address);
            if !matched && !objects.is_a(address, "mca_pml_ob1_recv_request_t") {
                return Err(inconsistent("queues"));
            }
            let Completion::Pending(sync) = Completion::of(objects, address)? else {
                self.traffic.torn |= !matched;
                continue;
            };
            let end = address + self.ob1.base_size;
            let direction = match memory.u32(address + at.kind)? {
                RECEIVE => Direction::Receive,
                PROBE | MATCHING_PROBE => Direction::Probe,
                _ => continue,
            };
            if matched && memory.u8(end + layout.ob1.receive.matched)? == 0 {
                self.traffic.torn = true;
                continue;
            }
            let (mut header, sequence) = self.header(address)?;
            if direction == Direction::Receive {
                // Read after the release, when a rank that has moved on may have freed it.
                let datatype = memory.pointer(address + at.datatype)?;
                let count = memory.u64(end - at.count_before_end)?;
                header.bytes = objects.bytes_of(datatype, count);
            }
            if matched {
                // Matching settles the wildcards. Until then the status is that of an earlier use.
                let source = memory.i32(address + layout.request.source)?;
                let tag = memory.i32(address + layout.request.tag)?;
                if !header.accepts(source, tag) {
                    self.traffic.torn = true;
                    continue;
                }
                (header.peer, header.tag) = (source, tag);
            }
            let pending = Pending {
                address,
                direction,
                header,
                matched,
                sync,
            };
            receives.push((sequence, pending));
        }
        receives.sort_by_key(|(sequence, pending)| (pending.header.comm, *sequence));
        (self.traffic.pending).extend(receives.into_iter().map(|(_, pending)| pending));
        Ok(())
    }

    fn sends(&mut self) -> Result<(), Missing> {
        let (objects, memory, layout) = (self.objects, self.objects.memory, self.objects.layout);
        let at = &layout.ob1.send;
        let counts = self.ob1.counts.iter();
        let newest: HashMap<_, _> = counts.map(|to| ((to.comm, to.peer), to.sent)).collect();
        let mut sends = Vec::new();
        for &address in &self.ob1.send_pool {
            let (sync, is_copy) = match Completion::of(objects, address)? {
                Completion::Pending(sync) => (sync, false),
                Completion::Idle if self.holds_the_buffer(address)? => (None, true),
                Completion::Idle => continue,
            };
            let end = address + self.ob1.base_size;
            let (mut header, sequence) = self.header(address)?;
            header.bytes = Some(memory.u64(end + at.bytes)?);
            let direction = Direction::Send(match memory.u32(end + at.mode)? {
                _ if is_copy => SendMode::FromBuffer,
                0 => SendMode::Synchronous,
                BUFFERED => SendMode::Buffered,
                3 => SendMode::Ready,
                4 => SendMode::Standard,
                _ => SendMode::Unknown,
            });
            // The receiver's acknowledgement names its request, but a restart leaves that behind.
            let matched = !memory.pointer(end + at.receiver)?.is_null()
                && memory.u8(address + layout.request.persistent)? == 0;
            let newest = newest.get(&(header.comm, header.peer)).unwrap_or(&0);
            let age = (*newest as u16).wrapping_sub(sequence as u16);
            let pending = Pending {
                address,
                direction,
                header,
                matched,
                sync,
            };
            sends.push((age, pending));
        }
        sends.sort_by_key(|(age, send)| (send.header.comm, send.header.peer, !age));
        for (_, send) in sends {
            match send.direction {
                Direction::Send(SendMode::FromBuffer) => self.traffic.buffered.push(send),
                _ => self.traffic.pending.push(send),
            }
        }
        Ok(())
    }

    /// Until its message has left, a buffered send points at its copy, not at the program's data.
    fn holds_the_buffer(&self, request: Address) -> Result<bool, Missing> {
        let (memory, layout) = (self.objects.memory, self.objects.layout);
        let (end, at) = (request + self.ob1.base_size, &layout.ob1.send);
        let is_free = memory.u32(request + layout.request.state)? == 0;
        if is_free || memory.u32(end + at.mode)? != BUFFERED {
            return Ok(false);
        }
        let data = memory.pointer(end + at.data)?;
        let original = memory.pointer(end - layout.ob1.request.data_before_end)?;
        Ok(!data.is_null() && data != original)
    }
}
