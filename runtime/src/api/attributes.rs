//! The attributes of communicators. Each function also has a deprecated name.

use std::env;
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::abi::{ANY_SOURCE, CommHandle, PROC_NULL};
use crate::attribute::{CopyCallback, DeleteCallback, Keyval, Kind, Value};
use crate::call::Call;
use crate::comm::Comm;
use crate::error::{Result, codes};
use crate::memory::{Out, put, required};
use ledger::launch::APPNUM_VARIABLE;

const TAG_UB: c_int = 501;
const IO: c_int = 502;
const HOST: c_int = 503;
const WTIME_IS_GLOBAL: c_int = 504;
const APPNUM: c_int = 505;
const LASTUSEDCODE: c_int = 506;
const UNIVERSE_SIZE: c_int = 507;

macro_rules! with_old_names {
    ($(fn $name:ident, $old:ident $parameters:tt $body:block)*) => {
        exports!($(fn $name $parameters $body fn $old $parameters $body)*);
    };
}

with_old_names! {
    fn MPI_Comm_create_keyval, MPI_Keyval_create(_, copy: CopyCallback, delete: DeleteCallback,
        keyval: Out<c_int>, state: Value) {
        let keyval = required(keyval)?;
        *keyval = Keyval::create(Kind::Comm, copy, delete, state)?;
        Ok(())
    }

    fn MPI_Comm_free_keyval, MPI_Keyval_free(_, keyval: Out<c_int>) {
        Keyval::free(Kind::Comm, required(keyval)?)
    }

    fn MPI_Comm_set_attr, MPI_Attr_put(call, comm: CommHandle, keyval: c_int, value: Value) {
        call.on(comm)?.attributes.set(call.thread, comm, keyval, value)
    }

    fn MPI_Comm_get_attr, MPI_Attr_get(call, comm: CommHandle, keyval: c_int, value: Out<Value>,
        flag: Out<c_int>) {
        let attributes = &call.on(comm)?.attributes;
        let found = match predefined(keyval)? {
            None => attributes.get(comm, keyval)?,
            address => address,
        };
        put(flag, found.is_some().into())?;
        found.map_or(Ok(()), |found| put(value, found))
    }

    fn MPI_Comm_delete_attr, MPI_Attr_delete(call, comm: CommHandle, keyval: c_int) {
        call.on(comm)?.attributes.delete(call.thread, comm, keyval)
    }
}

/// The first step of `MPI_Finalize`: libraries clean up in these callbacks, and call MPI to do so.
pub fn delete_at_finalize(call: &Call<'_>) -> Result {
    let clear = |handle| Comm::of(handle)?.attributes.clear(call.thread, handle);
    clear(CommHandle::SELF)?;
    clear(CommHandle::WORLD)
}

/// The address of an `int` that holds a predefined attribute. Every communicator has them.
fn predefined(keyval: c_int) -> Result<Option<Value>> {
    const COUNT: usize = (UNIVERSE_SIZE - TAG_UB + 1) as usize;
    static PLACES: [AtomicI32; COUNT] = [const { AtomicI32::new(0) }; COUNT];

    let value = match keyval {
        TAG_UB => c_int::MAX,
        IO => ANY_SOURCE,
        HOST => PROC_NULL,
        WTIME_IS_GLOBAL => 1,
        APPNUM => env::var(APPNUM_VARIABLE).map_or(0, |it| it.parse().unwrap_or(0)),
        LASTUSEDCODE => codes().last_used(),
        UNIVERSE_SIZE => Comm::of(CommHandle::WORLD)?.size() as c_int,
        _ => return Ok(None),
    };
    let place = &PLACES[(keyval - TAG_UB) as usize];
    place.store(value, Ordering::Relaxed);
    Ok(Some(place.as_ptr() as Value))
}
