//! The receiving side.

use std::ffi::c_int;
use std::sync::Arc;

use ledger::{Operation, Thread};

use super::matching::{Arrival, Body};
use super::packet::{Heading, Packet, Pattern};
use super::send::Outgoing;
use super::transfer::{Memory, Stage, Transfer};
use super::{Engine, RequestKey, check_fit};
use crate::abi::{MessageHandle, Status};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::memory::Buffer;
use crate::record::LEDGER;
use crate::region::Staged;

/// A message that only the holder of its handle can receive.
pub(super) struct Claimed {
    comm: Arc<Comm>,
    arrival: Arrival,
}

impl Engine {
    pub fn start_receive_into(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        pattern: Pattern,
        room: Staged,
    ) -> RequestKey {
        let key = self.start_receive(thread, comm, pattern, room.buffer());
        self.keep(key, Memory::Incoming(room));
        key
    }

    /// The caller keeps the buffer until the request completes.
    pub fn start_receive(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        pattern: Pattern,
        buffer: Buffer,
    ) -> RequestKey {
        let entry = thread.post(Operation::Receive(pattern.envelope(Some(buffer.len()))));
        let key = self.add(Transfer::new(comm, entry, buffer));
        match self.queues.take_arrival(&pattern) {
            Some(arrival) => self.pair_late(thread, key, &arrival),
            None => self.transfer(key).stage = Stage::Posted(self.queues.add_receive(pattern, key)),
        }
        key
    }

    /// The status of the message that a receive with this pattern would take now.
    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        self.queues.peek_arrival(pattern).map(status_of)
    }

    /// Like [`Engine::probe`], and keeps the message from every other probe and receive.
    pub fn claim(
        &mut self,
        comm: &Arc<Comm>,
        pattern: &Pattern,
    ) -> Option<(MessageHandle, Status)> {
        let arrival = self.queues.take_arrival(pattern)?;
        let (comm, status) = (Arc::clone(comm), status_of(&arrival.heading));
        let key = self.claimed.insert(Claimed { comm, arrival });
        Some((MessageHandle::from_key(key), status))
    }

    pub fn comm_of_claimed(&self, message: MessageHandle) -> Option<Arc<Comm>> {
        Some(Arc::clone(&self.claimed.get(message.key()?)?.comm))
    }

    pub fn start_receive_of_claimed(
        &mut self,
        thread: &Thread,
        message: MessageHandle,
        room: Staged,
    ) -> Result<RequestKey> {
        let claimed = message.key().and_then(|key| self.claimed.try_remove(key));
        let Claimed { comm, arrival } = claimed.ok_or_else(|| {
            Class::Request.because(match message {
                MessageHandle::NULL => "the message is MPI_MESSAGE_NULL",
                _ => "the message was received before or never probed",
            })
        })?;
        let envelope = arrival.heading.envelope(arrival.heading.source);
        let entry = thread.post(Operation::Receive(envelope));
        let key = self.add(Transfer::new(&comm, entry, room.buffer()));
        self.keep(key, Memory::Incoming(room));
        self.pair_late(thread, key, &arrival);
        Ok(key)
    }

    pub(super) fn accept(&mut self, thread: &Thread, packet: Packet, payload: &[u8]) {
        match packet {
            Packet::Eager(heading) => self.arrive(thread, heading, Body::Here(payload)),
            Packet::Offer(heading, send) => self.arrive(thread, heading, Body::Offered(send)),
            Packet::Accept { send, receive } => self.send_data(thread, send, receive),
            Packet::Data { receive } => self.store(thread, receive, payload),
            Packet::Retract(heading, send) => {
                if self.queues.take_offer(&heading, send).is_some() {
                    let answer = Outgoing::Signal(Packet::Retracted { send });
                    self.dispatch(thread, heading.source, answer);
                }
            }
            Packet::Retracted { send } => self.complete_as_cancelled(thread, send),
        }
    }

    fn arrive(&mut self, thread: &Thread, heading: Heading, body: Body<&[u8]>) {
        match self.queues.take_receive(&heading) {
            Some(receive) => self.pair(thread, receive, &heading, body),
            None => {
                let body = match body {
                    Body::Here(data) => Body::Here(data.into()),
                    Body::Offered(send) => Body::Offered(send),
                };
                let entry = LEDGER.add_message(heading.envelope(heading.source));
                self.queues.add_arrival(Arrival { heading, body }, entry);
            }
        }
    }

    fn pair_late(&mut self, thread: &Thread, receive: RequestKey, arrival: &Arrival) {
        let body = match &arrival.body {
            Body::Here(data) => Body::Here(&data[..]),
            Body::Offered(send) => Body::Offered(*send),
        };
        self.pair(thread, receive, &arrival.heading, body);
    }

    fn pair(&mut self, thread: &Thread, receive: RequestKey, heading: &Heading, body: Body<&[u8]>) {
        let request = self.transfer(receive);
        request.status = status_of(heading);
        if let Err(error) = check_fit(heading.bytes, request.buffer) {
            let Heading { source, tag, .. } = heading;
            request.failure = Some(match heading.channel.collective {
                None => error.under(format_args!("from rank {source}, tag {tag}")),
                Some(_) => error.under("the ranks' counts or datatypes differ"),
            });
        }
        match body {
            Body::Here(data) => self.store(thread, receive, data),
            Body::Offered(send) => {
                self.mark_matched(receive);
                let accept = Outgoing::Signal(Packet::Accept { send, receive });
                self.dispatch(thread, heading.source, accept);
            }
        }
    }

    /// What does not fit is dropped, and reported when the receive is completed.
    fn store(&mut self, thread: &Thread, receive: RequestKey, data: &[u8]) {
        let request = self.transfer(receive);
        request
            .buffer
            .part(request.transferred, data.len())
            .fill_from(data);
        request.transferred += data.len();
        if request.transferred == request.status.bytes() {
            let fit = request.failure.take().map_or(Ok(()), Err);
            request
                .status
                .set_bytes(request.transferred.min(request.buffer.len()));
            self.complete(thread, receive, fit);
        }
    }
}

fn status_of(heading: &Heading) -> Status {
    Status::new(
        heading.source_in_comm as c_int,
        heading.tag as c_int,
        heading.bytes,
    )
}
