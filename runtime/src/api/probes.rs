//! Probes, and receiving what a matched probe has found.

use std::ffi::c_int;
use std::sync::Arc;

use ledger::{Operation, Wait};

use super::point_to_point::{finish_receive, pattern};
use super::status::report;
use crate::abi::{CommHandle, DatatypeHandle, MessageHandle, RequestHandle, Status};
use crate::call::Call;
use crate::comm::Comm;
use crate::engine::{Engine, RequestKey};
use crate::error::Result;
use crate::memory::{Out, Pointer, required};
use crate::region::Region;
use crate::world::World;

const NO_PROC: MessageHandle = MessageHandle(0x129);

exports! {
    fn MPI_Probe(call, source: c_int, tag: c_int, comm: CommHandle, status: Out<Status>) {
        let comm = call.on(comm)?;
        probe(call, &comm, source, tag, None, None, status)
    }

    fn MPI_Iprobe(call, source: c_int, tag: c_int, comm: CommHandle, flag: Out<c_int>,
        status: Out<Status>) {
        let comm = call.on(comm)?;
        probe(call, &comm, source, tag, Some(required(flag)?), None, status)
    }

    fn MPI_Mprobe(call, source: c_int, tag: c_int, comm: CommHandle, message: Out<MessageHandle>,
        status: Out<Status>) {
        let comm = call.on(comm)?;
        probe(call, &comm, source, tag, None, Some(required(message)?), status)
    }

    fn MPI_Improbe(call, source: c_int, tag: c_int, comm: CommHandle, flag: Out<c_int>,
        message: Out<MessageHandle>, status: Out<Status>) {
        let comm = call.on(comm)?;
        probe(call, &comm, source, tag, Some(required(flag)?), Some(required(message)?), status)
    }
}

counted! {
    fn MPI_Mrecv, MPI_Mrecv_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
        message: Out<MessageHandle>, status: Out<Status>) {
        let key = receive(call, data, count.into(), datatype, message)?;
        finish_receive(call, key, status)
    }

    fn MPI_Imrecv, MPI_Imrecv_c(call, data: Pointer, count: Count, datatype: DatatypeHandle,
        message: Out<MessageHandle>, request: Out<RequestHandle>) {
        let request = required(request)?;
        *request = receive(call, data, count.into(), datatype, message)?.handle();
        Ok(())
    }
}

/// With a `flag` it does not wait, and with a `message` it claims what it finds.
fn probe(
    call: &mut Call<'_>,
    comm: &Arc<Comm>,
    source: c_int,
    tag: c_int,
    flag: Option<&mut c_int>,
    message: Option<&mut MessageHandle>,
    status: Out<'_, Status>,
) -> Result {
    let found = match pattern(comm, source, tag)? {
        None => Some((NO_PROC, Status::FROM_PROC_NULL)),
        Some(pattern) => {
            let look = |engine: &mut Engine| match message {
                Some(_) => Ok(engine.claim(comm, &pattern)),
                None => Ok(engine.probe(&pattern).map(|it| (MessageHandle::NULL, it))),
            };
            let mut entry = call.thread.post(Operation::Probe(pattern.envelope(None)));
            call.entry.awaits(&mut entry);
            call.entry.set_wait(Wait::All);
            let found = match flag {
                Some(_) => call.poll(|engine, _| look(engine)),
                None => call.block(look).map(Some),
            };
            call.thread.retire(entry);
            found?
        }
    };
    if let Some(flag) = flag {
        *flag = found.is_some().into();
    }
    if let Some(message) = message {
        *message = found.map_or(MessageHandle::NULL, |(handle, _)| handle);
    }
    if let Some((_, found)) = found {
        report(status, found);
    }
    Ok(())
}

fn receive(
    call: &mut Call<'_>,
    data: Pointer,
    count: i64,
    datatype: DatatypeHandle,
    message: Out<'_, MessageHandle>,
) -> Result<RequestKey> {
    let (world, message) = (World::get()?, required(message)?);
    let room = Region::new(data, count, datatype).inspect_err(|_| {
        let comm = world.engine().comm_of_claimed(*message);
        call.concerns(comm);
    });
    let room = room?.to_receive();
    let key = match *message {
        NO_PROC => world.engine().start_null(),
        claimed => world
            .engine()
            .start_receive_of_claimed(call.thread, claimed, room)?,
    };
    *message = MessageHandle::NULL;
    Ok(key)
}
