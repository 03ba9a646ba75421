//! Sends and receives: blocking, nonblocking and persistent.

use std::ffi::c_int;
use std::sync::Arc;

use ledger::{SendMode, Thread};

use super::status::report;
use crate::abi::{
    ANY_SOURCE, ANY_TAG, CommHandle, DatatypeHandle, PROC_NULL, RequestHandle, Status,
};
use crate::call::Call;
use crate::comm::Comm;
use crate::engine::{Channel, Engine, Message, Pattern, RequestKey};
use crate::error::{Class, Result, Side};
use crate::memory::{Buffer, Out, Pointer, required};
use crate::region::Region;
use crate::world::World;

macro_rules! sends {
    ($($mode:ident: $blocking:ident $blocking_c:ident, $immediate:ident $immediate_c:ident,
        $persistent:ident $persistent_c:ident;)*) => {$(counted! {
        fn $blocking, $blocking_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
            destination: c_int, tag: c_int, comm: CommHandle) {
            let comm = call.on(comm)?;
            let send = Send::new(&comm, Region::new(data, count, datatype)?, destination, tag)?;
            let key = send.start(&mut World::get()?.engine(), call.thread, &comm, SendMode::$mode)?;
            call.finish(key).map(drop)
        }

        fn $immediate, $immediate_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
            destination: c_int, tag: c_int, comm: CommHandle, request: Out<RequestHandle>) {
            let comm = call.on(comm)?;
            let send = Send::new(&comm, Region::new(data, count, datatype)?, destination, tag)?;
            hand_out(request, |engine| send.start(engine, call.thread, &comm, SendMode::$mode))
        }

        fn $persistent, $persistent_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
            destination: c_int, tag: c_int, comm: CommHandle, request: Out<RequestHandle>) {
            let comm = call.on(comm)?;
            let send = Send::new(&comm, Region::new(data, count, datatype)?, destination, tag)?;
            hand_out(request, |engine| {
                Ok(engine.add_persistent(&Arc::clone(&comm), move |engine, thread| {
                    send.start(engine, thread, &comm, SendMode::$mode)
                }))
            })
        }
    })*};
}

sends! {
    Standard: MPI_Send MPI_Send_c, MPI_Isend MPI_Isend_c, MPI_Send_init MPI_Send_init_c;
    Synchronous: MPI_Ssend MPI_Ssend_c, MPI_Issend MPI_Issend_c, MPI_Ssend_init MPI_Ssend_init_c;
    Buffered: MPI_Bsend MPI_Bsend_c, MPI_Ibsend MPI_Ibsend_c, MPI_Bsend_init MPI_Bsend_init_c;
    Ready: MPI_Rsend MPI_Rsend_c, MPI_Irsend MPI_Irsend_c, MPI_Rsend_init MPI_Rsend_init_c;
}

counted! {
    fn MPI_Recv, MPI_Recv_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
        source: c_int, tag: c_int, comm: CommHandle, status: Out<Status>) {
        let comm = call.on(comm)?;
        let receive = Receive::new(&comm, Region::new(data, count, datatype)?, source, tag)?;
        let key = receive.start(&mut World::get()?.engine(), call.thread, &comm);
        finish_receive(call, key, status)
    }

    fn MPI_Irecv, MPI_Irecv_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
        source: c_int, tag: c_int, comm: CommHandle, request: Out<RequestHandle>) {
        let comm = call.on(comm)?;
        let receive = Receive::new(&comm, Region::new(data, count, datatype)?, source, tag)?;
        hand_out(request, |engine| Ok(receive.start(engine, call.thread, &comm)))
    }

    fn MPI_Recv_init, MPI_Recv_init_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
        source: c_int, tag: c_int, comm: CommHandle, request: Out<RequestHandle>) {
        let comm = call.on(comm)?;
        let receive = Receive::new(&comm, Region::new(data, count, datatype)?, source, tag)?;
        hand_out(request, |engine| {
            Ok(engine.add_persistent(&Arc::clone(&comm), move |engine, thread| {
                Ok(receive.start(engine, thread, &comm))
            }))
        })
    }
}

/// `$end` is the last parameter: a status or a request.
macro_rules! exchanges {
    ($($apart:ident $apart_c:ident, $replace:ident $replace_c:ident: $end:ty, $run:ident;)*) => {
        $(counted! {
            fn $apart, $apart_c(call,
                outgoing: Pointer, send_count: Count, send_type: DatatypeHandle,
                destination: c_int, send_tag: c_int,
                incoming: Pointer, receive_count: Count, receive_type: DatatypeHandle,
                source: c_int, receive_tag: c_int, comm: CommHandle, end: Out<$end>) {
                let comm = call.on(comm)?;
                let outgoing = Side::Send.blame(Region::new(outgoing, send_count, send_type))?;
                let incoming = Side::Receive.blame(Region::new(incoming, receive_count, receive_type))?;
                let send = Side::Send.blame(Send::new(&comm, outgoing, destination, send_tag))?;
                let receive = Side::Receive.blame(Receive::new(&comm, incoming, source, receive_tag))?;
                Exchange { comm, send, receive, replaces: false }.$run(call, end)
            }

            fn $replace, $replace_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
                destination: c_int, send_tag: c_int, source: c_int, receive_tag: c_int,
                comm: CommHandle, end: Out<$end>) {
                let comm = call.on(comm)?;
                let data = Region::new(data, count, datatype)?;
                let send = Side::Send.blame(Send::new(&comm, data.clone(), destination, send_tag))?;
                let receive = Side::Receive.blame(Receive::new(&comm, data, source, receive_tag))?;
                Exchange { comm, send, receive, replaces: true }.$run(call, end)
            }
        })*
    };
}

exchanges! {
    MPI_Sendrecv MPI_Sendrecv_c, MPI_Sendrecv_replace MPI_Sendrecv_replace_c: Status, finish;
    MPI_Isendrecv MPI_Isendrecv_c,
    MPI_Isendrecv_replace MPI_Isendrecv_replace_c: RequestHandle, hand_out;
}

/// A send whose arguments have been checked.
struct Send {
    data: Region,
    /// A rank of the world, or `None` for `MPI_PROC_NULL`.
    destination: Option<u32>,
    tag: u32,
}

impl Send {
    fn new(comm: &Comm, data: Region, destination: c_int, tag: c_int) -> Result<Self> {
        let destination =
            (destination != PROC_NULL).then(|| peer(comm, destination, "destination"));
        Ok(Self {
            data,
            destination: destination.transpose()?,
            tag: checked_tag(tag)?,
        })
    }

    fn start(
        &self,
        engine: &mut Engine,
        thread: &Thread,
        comm: &Arc<Comm>,
        mode: SendMode,
    ) -> Result<RequestKey> {
        let data = self.data.to_send();
        match self.message(comm, data.buffer(), mode) {
            Some(message) => engine.start_send_from(thread, comm, message, data),
            None => Ok(engine.start_null()),
        }
    }

    fn message(&self, comm: &Comm, buffer: Buffer, mode: SendMode) -> Option<Message> {
        Some(Message {
            channel: channel(comm),
            destination: self.destination?,
            tag: self.tag,
            buffer,
            mode,
        })
    }
}

/// A receive whose arguments have been checked.
struct Receive {
    room: Region,
    pattern: Option<Pattern>,
}

impl Receive {
    fn new(comm: &Comm, room: Region, source: c_int, tag: c_int) -> Result<Self> {
        let pattern = pattern(comm, source, tag)?;
        Ok(Self { room, pattern })
    }

    fn start(&self, engine: &mut Engine, thread: &Thread, comm: &Arc<Comm>) -> RequestKey {
        match self.pattern {
            Some(pattern) => {
                engine.start_receive_into(thread, comm, pattern, self.room.to_receive())
            }
            None => engine.start_null(),
        }
    }
}

struct Exchange {
    comm: Arc<Comm>,
    send: Send,
    receive: Receive,
    /// Both use the same memory.
    replaces: bool,
}

impl Exchange {
    fn start(&self, engine: &mut Engine, thread: &Thread) -> Result<RequestKey> {
        let (comm, data) = (&self.comm, self.send.data.to_send());
        let send = match self.send.message(comm, data.buffer(), SendMode::Standard) {
            Some(message) if self.replaces => engine.start_send_of_copy(thread, comm, message),
            Some(message) => engine.start_send_from(thread, comm, message, data)?,
            None => engine.start_null(),
        };
        let receive = self.receive.start(engine, thread, comm);
        Ok(engine.join(receive, send))
    }

    fn finish(&self, call: &mut Call<'_>, status: Out<'_, Status>) -> Result {
        let key = self.start(&mut World::get()?.engine(), call.thread)?;
        finish_receive(call, key, status)
    }

    fn hand_out(&self, call: &Call<'_>, request: Out<'_, RequestHandle>) -> Result {
        hand_out(request, |engine| self.start(engine, call.thread))
    }
}

/// Makes a request only if its handle has somewhere to go.
pub fn hand_out(
    request: Out<'_, RequestHandle>,
    make: impl FnOnce(&mut Engine) -> Result<RequestKey>,
) -> Result {
    let request = required(request)?;
    *request = make(&mut World::get()?.engine())?.handle();
    Ok(())
}

/// A truncated message still has its status.
pub fn finish_receive(call: &mut Call<'_>, key: RequestKey, status: Out<'_, Status>) -> Result {
    let outcome = call.conclude(key)?;
    report(status, outcome.status);
    outcome.failure.map_or(Ok(()), |(failure, comm)| {
        // `MPI_Mrecv` has no communicator but that of its message.
        call.concerns(comm);
        Err(failure)
    })
}

/// `None` for `MPI_PROC_NULL`.
pub fn pattern(comm: &Comm, source: c_int, tag: c_int) -> Result<Option<Pattern>> {
    let tag = (tag != ANY_TAG).then(|| checked_tag(tag)).transpose()?;
    let source = match source {
        PROC_NULL => return Ok(None),
        ANY_SOURCE => None,
        _ => Some(peer(comm, source, "source")?),
    };
    Ok(Some(Pattern {
        channel: channel(comm),
        source,
        tag,
    }))
}

fn peer(comm: &Comm, rank: c_int, role: &str) -> Result<u32> {
    Ok(comm.peers()[comm.member(rank, role, Class::Rank)?])
}

fn channel(comm: &Comm) -> Channel {
    Channel {
        context: comm.context,
        collective: None,
    }
}

pub fn checked_tag(tag: c_int) -> Result<u32> {
    u32::try_from(tag).map_err(|_| match tag {
        ANY_TAG => Class::Tag.because(format!("tag {tag} is MPI_ANY_TAG, which is for receives")),
        _ => Class::Tag.because(format!("tag {tag} is negative")),
    })
}
