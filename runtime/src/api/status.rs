//! The fields of a status.

use std::ffi::c_int;

use crate::abi::Status;
use crate::memory::{Out, put, required};

macro_rules! accessors {
    ($($get:ident, $set:ident: $field:ident;)*) => {$(exports! {
        fn $get(_, status: Option<&Status>, value: Out<c_int>) {
            put(value, required(status)?.$field)
        }

        fn $set(_, status: Out<Status>, value: c_int) {
            required(status).map(|status| status.$field = value)
        }
    })*};
}

accessors! {
    MPI_Status_get_source, MPI_Status_set_source: source;
    MPI_Status_get_tag, MPI_Status_set_tag: tag;
    MPI_Status_get_error, MPI_Status_set_error: error;
}

exports! {
    fn MPI_Test_cancelled(_, status: Option<&Status>, flag: Out<c_int>) {
        put(flag, (required(status)?.cancelled != 0).into())
    }

    fn MPI_Status_set_cancelled(_, status: Out<Status>, flag: c_int) {
        required(status).map(|status| status.cancelled = flag)
    }
}

/// Writes a status, unless the program passed `MPI_STATUS_IGNORE`. `MPI_ERROR` is left alone.
pub fn report(out: Out<'_, Status>, mut status: Status) {
    if let Some(place) = out {
        status.error = place.error;
        *place = status;
    }
}
