//! Making, freeing and applying reduction operations.

use std::ffi::c_int;

use crate::abi::{DatatypeHandle, OpHandle};
use crate::error::{Class, Result};
use crate::memory::{Out, Pointer, length, put, required};
use crate::reduction::user::{self, Callback, Function, Operation};
use crate::reduction::{Reduction, is_commutative};
use crate::region::Region;

exports! {
    fn MPI_Op_create(_, function: Option<Callback<c_int>>, commute: c_int, op: Out<OpHandle>) {
        create(function.map(Function::Small), commute, op)
    }

    fn MPI_Op_create_c(_, function: Option<Callback<i64>>, commute: c_int, op: Out<OpHandle>) {
        create(function.map(Function::Large), commute, op)
    }

    fn MPI_Op_free(_, op: Out<OpHandle>) {
        let op = required(op)?;
        user::free(*op)?;
        *op = OpHandle::NULL;
        Ok(())
    }

    fn MPI_Op_commutative(_, op: OpHandle, commute: Out<c_int>) {
        put(commute, is_commutative(op)?.into())
    }
}

counted! {
    fn MPI_Reduce_local, MPI_Reduce_local_c(_, left: Pointer, right: Pointer, count: Count,
        datatype: DatatypeHandle, op: OpHandle) {
        reduce_locally(left, right, count.into(), datatype, op)
    }
}

fn create(function: Option<Function>, commute: c_int, op: Out<'_, OpHandle>) -> Result {
    let function = function.ok_or_else(|| Class::Argument.because("user_fn is null"))?;
    let op = required(op)?;
    *op = user::add(Operation {
        function,
        commutative: commute != 0,
    });
    Ok(())
}

fn reduce_locally(
    left: Pointer,
    right: Pointer,
    count: i64,
    handle: DatatypeHandle,
    op: OpHandle,
) -> Result {
    let (input, output) = (
        Region::new(left, count, handle)?,
        Region::new(right, count, handle)?,
    );
    let reduction = Reduction::new(op, handle)?;
    if output.len() == 0 {
        return Ok(());
    }
    if let Reduction::User(function, _, datatype) = reduction {
        function.apply(left, right, length(count)?, handle, datatype.extent);
        return Ok(());
    }
    let (input, packed) = (input.to_send(), output.to_send());
    if std::ptr::eq(input.buffer().bytes(), packed.buffer().bytes()) {
        return Err(Class::Buffer.because("inbuf and inoutbuf are the same"));
    }
    reduction.apply(input.buffer(), packed.buffer())?;
    packed.deliver(output.len());
    Ok(())
}
