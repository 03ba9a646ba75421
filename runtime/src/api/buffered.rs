//! The buffers of buffered sends.

use std::ffi::c_int;

use super::point_to_point::hand_out;
use crate::abi::{CommHandle, RequestHandle, UNDEFINED};
use crate::call::Call;
use crate::engine::{Attachment, Pool};
use crate::error::{Class, Result};
use crate::memory::{Out, required};
use crate::world::World;

counted! {
    fn MPI_Buffer_attach, MPI_Buffer_attach_c(_, address: usize, size: Count) {
        attach(Pool::Process, address, size.into())
    }

    fn MPI_Comm_attach_buffer, MPI_Comm_attach_buffer_c(call, comm: CommHandle, address: usize,
        size: Count) {
        attach(Pool::Comm(call.on(comm)?.context), address, size.into())
    }

    fn MPI_Buffer_detach, MPI_Buffer_detach_c(call, address: Out<usize>, size: Out<Count>) {
        detach(call, Pool::Process, address, size)
    }

    fn MPI_Comm_detach_buffer, MPI_Comm_detach_buffer_c(call, comm: CommHandle,
        address: Out<usize>, size: Out<Count>) {
        let pool = Pool::Comm(call.on(comm)?.context);
        detach(call, pool, address, size)
    }
}

exports! {
    fn MPI_Buffer_flush(call) {
        flush(call, Pool::Process)
    }

    fn MPI_Comm_flush_buffer(call, comm: CommHandle) {
        let pool = Pool::Comm(call.on(comm)?.context);
        flush(call, pool)
    }

    fn MPI_Buffer_iflush(_, request: Out<RequestHandle>) {
        hand_out(request, |engine| Ok(engine.start_flush(Pool::Process)))
    }

    fn MPI_Comm_iflush_buffer(call, comm: CommHandle, request: Out<RequestHandle>) {
        let pool = Pool::Comm(call.on(comm)?.context);
        hand_out(request, |engine| Ok(engine.start_flush(pool)))
    }
}

fn attach(pool: Pool, address: usize, size: i64) -> Result {
    let size = match (address, usize::try_from(size)) {
        (Attachment::AUTOMATIC, _) => 0,
        (_, Err(_)) => return Err(Class::Argument.because(format!("size {size} is negative"))),
        (0, Ok(1..)) => return Err(Class::Buffer.because("the buffer is null")),
        (_, Ok(size)) => size,
    };
    World::get()?
        .engine()
        .attach(pool, Attachment { address, size })
}

fn detach<Count: TryFrom<usize> + From<c_int>>(
    call: &mut Call<'_>,
    pool: Pool,
    address: Out<'_, usize>,
    size: Out<'_, Count>,
) -> Result {
    let (address, size) = (required(address)?, required(size)?);
    flush(call, pool)?;
    let buffer = World::get()?.engine().detach(pool).unwrap_or_default();
    *address = buffer.address;
    *size = buffer.size.try_into().unwrap_or(UNDEFINED.into());
    Ok(())
}

fn flush(call: &mut Call<'_>, pool: Pool) -> Result {
    let key = World::get()?.engine().start_flush(pool);
    call.finish(key).map(drop)
}
