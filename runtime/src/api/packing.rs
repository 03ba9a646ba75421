//! Packing by hand. Packed data has no header: it is what a message would carry.

use std::ffi::c_char;

use super::datatypes::put_count;
use crate::abi::{CommHandle, DatatypeHandle};
use crate::datatype::Datatype;
use crate::error::{Class, Result};
use crate::memory::{Array, Buffer, Out, Pointer, length, put, required};
use crate::region::Region;

counted! {
    fn MPI_Pack, MPI_Pack_c(call, inbuf: Pointer, incount: Count, datatype: DatatypeHandle,
        outbuf: Pointer, outsize: Count, position: Out<Count>, comm: CommHandle) {
        call.on(comm)?;
        let data = Region::new(inbuf, incount, datatype)?;
        advance(outbuf, outsize, position, data.len()).map(|packed| data.pack(packed))
    }

    fn MPI_Unpack, MPI_Unpack_c(call, inbuf: Pointer, insize: Count, position: Out<Count>,
        outbuf: Pointer, outcount: Count, datatype: DatatypeHandle, comm: CommHandle) {
        call.on(comm)?;
        let data = Region::new(outbuf, outcount, datatype)?;
        advance(inbuf, insize, position, data.len()).map(|packed| data.unpack(packed))
    }

    fn MPI_Pack_size, MPI_Pack_size_c(call, incount: Count, datatype: DatatypeHandle,
        comm: CommHandle, size: Out<Count>) {
        call.on(comm)?;
        put_count(size, Datatype::of(datatype)?.packed_len(length(incount)?).ok())
    }

    fn MPI_Pack_external, MPI_Pack_external_c(_, datarep: Array<c_char>, inbuf: Pointer,
        incount: Count, datatype: DatatypeHandle, outbuf: Pointer, outsize: i64,
        position: Out<i64>) {
        let data = Region::new(inbuf, incount, datatype)?;
        let (count, datatype) = (length(incount)?, Datatype::of(datatype)?);
        let len = external_len(&datarep, count, &datatype)?;
        let mut external = advance(outbuf, outsize, position, len)?;
        datatype.encode(count, data.to_send().buffer().bytes(), external.bytes_mut());
        Ok(())
    }

    fn MPI_Unpack_external, MPI_Unpack_external_c(_, datarep: Array<c_char>, inbuf: Pointer,
        insize: i64, position: Out<i64>, outbuf: Pointer, outcount: Count,
        datatype: DatatypeHandle) {
        let data = Region::new(outbuf, outcount, datatype)?;
        let (count, datatype) = (length(outcount)?, Datatype::of(datatype)?);
        let len = external_len(&datarep, count, &datatype)?;
        let external = advance(inbuf, insize, position, len)?;
        let staged = data.to_receive();
        datatype.decode(count, external.bytes(), staged.buffer().bytes_mut());
        staged.deliver(data.len());
        Ok(())
    }

    fn MPI_Pack_external_size, MPI_Pack_external_size_c(_, datarep: Array<c_char>,
        incount: Count, datatype: DatatypeHandle, size: Out<usize>) {
        put(size, external_len(&datarep, length(incount)?, &Datatype::of(datatype)?)?)
    }
}

/// The next `len` bytes of a packed buffer of `size` bytes. Moves `position` past them.
fn advance<T>(packed: Pointer, size: T, position: Out<'_, T>, len: usize) -> Result<Buffer>
where
    T: Copy + Into<i64> + TryFrom<usize>,
{
    let position = required(position)?;
    let (size, start) = (length(size)?, (*position).into());
    let start = usize::try_from(start)
        .map_err(|_| Class::Argument.because(format!("position {start} is negative")))?;
    let end = start + len;
    let Some(next) = T::try_from(end).ok().filter(|_| end <= size) else {
        return Err(Class::Truncate.because(format!(
            "{len} bytes at position {start} pass the end of the packed buffer, whose size is {size}"
        )));
    };
    if len == 0 {
        return Ok(Buffer::EMPTY);
    }
    if packed.is_null() || packed.is_in_place() {
        return Err(Class::Buffer.because("the packed buffer is null or MPI_IN_PLACE"));
    }
    *position = next;
    Ok(packed.origin().run(start as isize, len))
}

fn external_len(datarep: &Array<c_char>, count: usize, datatype: &Datatype) -> Result<usize> {
    match datarep.text()?.as_str() {
        "external32" => datatype.external_len(count),
        other => Err(Class::Argument.because(format!("datarep {other:?} is not \"external32\""))),
    }
}
