//! The sending side.

use std::sync::Arc;

use ledger::{Operation, SendMode, Thread};

use super::buffered::Ticket;
use super::packet::{Channel, Heading, Packet};
use super::transfer::{Memory, Stage, Transfer};
use super::{Engine, RequestKey};
use crate::comm::Comm;
use crate::error::Result;
use crate::memory::{Buffer, Scratch};
use crate::region::Staged;
use crate::shared::MAX_PAYLOAD;

/// A longer message waits for its receive.
const EAGER_LIMIT: usize = 4096;

pub struct Message {
    pub channel: Channel,
    /// A rank of the world.
    pub destination: u32,
    pub tag: u32,
    pub buffer: Buffer,
    pub mode: SendMode,
}

#[derive(Clone, Copy)]
pub enum Outgoing {
    /// A packet without a payload.
    Signal(Packet),
    Eager(Heading, RequestKey),
    Data {
        send: RequestKey,
        receive: RequestKey,
    },
}

impl Engine {
    /// Starts a send in any mode, whose buffer lies in `data`.
    pub fn start_send_from(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        message: Message,
        data: Staged,
    ) -> Result<RequestKey> {
        if message.mode == SendMode::Buffered {
            return self.start_buffered(thread, comm, message);
        }
        let key = self.start_send(thread, comm, message);
        self.keep(key, Memory::Outgoing { _data: data });
        Ok(key)
    }

    /// Starts a send whose buffer may be overwritten at once.
    pub fn start_send_of_copy(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        message: Message,
    ) -> RequestKey {
        let (key, copy) = self.send_copy(thread, comm, message, None);
        self.keep(key, copy);
        key
    }

    pub(super) fn send_copy(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        message: Message,
        ticket: Option<Ticket>,
    ) -> (RequestKey, Memory) {
        let mut copy = Scratch::new(message.buffer.len());
        let buffer = copy.buffer();
        buffer.copy_from(message.buffer);
        let key = self.start_send(thread, comm, Message { buffer, ..message });
        (
            key,
            Memory::Copy {
                _data: copy,
                ticket,
            },
        )
    }

    /// The caller keeps the buffer until the request completes.
    pub fn start_send(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        message: Message,
    ) -> RequestKey {
        let destination = message.destination;
        let heading = Heading {
            channel: message.channel,
            source: self.rank,
            source_in_comm: comm.rank as u32,
            tag: message.tag,
            bytes: message.buffer.len(),
        };
        let is_long = heading.bytes > EAGER_LIMIT;
        let strict = message.mode == SendMode::Standard
            && message.channel.collective.is_none()
            && !is_long
            && ledger::strict_is_requested();
        // What leaves an attached buffer may wait for its receive, as a standard send does.
        let mode = match message.mode {
            SendMode::Buffered => SendMode::Standard,
            mode => mode,
        };
        let operation = Operation::Send(heading.envelope(destination), mode);
        let entry = thread.post_from(None, operation, strict);
        let key = self.add(Transfer::new(comm, entry, message.buffer));
        self.transfer(key).destination = destination;
        let outgoing = if is_long || strict || mode == SendMode::Synchronous {
            self.transfer(key).stage = Stage::Offered(heading);
            Outgoing::Signal(Packet::Offer(heading, key))
        } else {
            Outgoing::Eager(heading, key)
        };
        self.dispatch(thread, destination, outgoing);
        key
    }

    /// Starts the transfer of an offered message that has found its receive.
    pub(super) fn send_data(&mut self, thread: &Thread, send: RequestKey, receive: RequestKey) {
        self.mark_matched(send);
        let destination = self.transfer(send).destination;
        self.dispatch(thread, destination, Outgoing::Data { send, receive });
    }

    /// Sends now, or after what is already waiting for the same rank.
    pub(super) fn dispatch(&mut self, thread: &Thread, destination: u32, outgoing: Outgoing) {
        if self.backlog.contains_key(&destination) || !self.deliver(thread, destination, outgoing) {
            self.backlog
                .entry(destination)
                .or_default()
                .push_back(outgoing);
        }
    }

    pub(super) fn flush_backlog(&mut self, thread: &Thread) {
        if self.backlog.is_empty() {
            return;
        }
        let mut backlog = std::mem::take(&mut self.backlog);
        backlog.retain(|&destination, queue| {
            while queue
                .pop_front_if(|next| self.deliver(thread, destination, *next))
                .is_some()
            {}
            !queue.is_empty()
        });
        self.backlog = backlog;
    }

    /// Says whether all of it found room.
    fn deliver(&mut self, thread: &Thread, destination: u32, outgoing: Outgoing) -> bool {
        let (rank, inbox) = (self.rank, self.shared.inbox(destination));
        self.has_sent_to_itself |= destination == rank;
        let offer = |packet, payload: Buffer| {
            let delivered = inbox.offer(rank, packet, payload.bytes());
            if delivered {
                thread.note_progress();
            }
            delivered
        };
        let send = match outgoing {
            Outgoing::Signal(packet) => return offer(packet, Buffer::EMPTY),
            Outgoing::Eager(heading, send) => {
                if !offer(Packet::Eager(heading), self.transfer(send).buffer) {
                    return false;
                }
                send
            }
            Outgoing::Data { send, receive } => loop {
                let request = self.transfer(send);
                let part = request.buffer.part(request.transferred, MAX_PAYLOAD);
                if !offer(Packet::Data { receive }, part) {
                    return false;
                }
                request.transferred += part.len();
                if request.transferred == request.buffer.len() {
                    break send;
                }
            },
        };
        self.complete(thread, send, Ok(()));
        true
    }
}
