//! The attributes of datatypes, and the two calls that run their callbacks.

use std::ffi::c_int;

use super::datatypes::derived;
use crate::abi::DatatypeHandle;
use crate::attribute::{CopyCallback, DeleteCallback, Keyval, Kind, Value};
use crate::datatype::{Datatype, table};
use crate::memory::{Out, put, required};

exports! {
    fn MPI_Type_create_keyval(_, copy: CopyCallback, delete: DeleteCallback, keyval: Out<c_int>,
        state: Value) {
        let keyval = required(keyval)?;
        *keyval = Keyval::create(Kind::Datatype, copy, delete, state)?;
        Ok(())
    }

    fn MPI_Type_free_keyval(_, keyval: Out<c_int>) {
        Keyval::free(Kind::Datatype, required(keyval)?)
    }

    fn MPI_Type_set_attr(call, datatype: DatatypeHandle, keyval: c_int, value: Value) {
        table::attributes(datatype)?.set(call.thread, datatype, keyval, value)
    }

    fn MPI_Type_get_attr(_, datatype: DatatypeHandle, keyval: c_int, value: Out<Value>,
        flag: Out<c_int>) {
        let found = table::attributes(datatype)?.get(datatype, keyval)?;
        put(flag, found.is_some().into())?;
        found.map_or(Ok(()), |found| put(value, found))
    }

    fn MPI_Type_delete_attr(call, datatype: DatatypeHandle, keyval: c_int) {
        table::attributes(datatype)?.delete(call.thread, datatype, keyval)
    }

    fn MPI_Type_dup(call, oldtype: DatatypeHandle, newtype: Out<DatatypeHandle>) {
        let (place, originals) = (required(newtype)?, table::attributes(oldtype)?);
        let new = table::handle_for(Datatype::of(oldtype)?.duplicate()?);
        let copies = table::attributes(new)?;
        let copied = originals.copy_to(call.thread, oldtype, &copies);
        if copied.is_err() {
            // The first failure is the one to report.
            let _ = copies.clear(call.thread, new);
            table::free(new);
        }
        copied.map(|()| *place = new)
    }

    fn MPI_Type_free(call, datatype: Out<DatatypeHandle>) {
        let place = required(datatype)?;
        let handle = *place;
        derived(handle)?;
        table::attributes(handle)?.clear(call.thread, handle)?;
        table::free(handle);
        *place = DatatypeHandle::NULL;
        Ok(())
    }
}
