//! The exported C functions. Each checks its arguments and hands the work on.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::c_int;

use ledger::Site;

use crate::call::Call;
use crate::error::Result;
use crate::{handler, record};

/// Exports each function under its `MPI_` and its `PMPI_` name. The first parameter names the
/// [`Call`], and the body gives a [`Result`].
macro_rules! exports {
    ($(fn $name:ident($call:pat $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        const _: () = {
            #[inline(never)]
            #[allow(clippy::too_many_arguments)]
            fn body($call: &mut crate::call::Call<'_>,
                $($argument: $type),*) -> crate::error::Result $body

            #[allow(clippy::too_many_arguments, clippy::needless_borrow, unused_imports)]
            fn naming_nulls(call: &mut crate::call::Call<'_>,
                $($argument: $type),*) -> crate::error::Result {
                use crate::memory::{NeverNull, Nullable};
                let nulls = [$((&$argument).null_type()),*];
                body(call, $($argument),*)
                    .map_err(|error| error.among(&[$(stringify!($argument)),*], &nulls))
            }

            exports!(@as "", $name($($argument: $type),*));
            exports!(@as "P", $name($($argument: $type),*));
        };
    )*};
    (@as $prefix:literal, $name:ident($($argument:ident: $type:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            extern "C" fn $name($($argument: $type,)* end: crate::caller::PastArguments)
                -> std::ffi::c_int {
                let site = end.site(<[&str]>::len(&[$(stringify!($argument)),*]));
                // `run` borrows from this frame, which so stays on the stack and names the call.
                let mut arguments = Some(($($argument,)*));
                super::run(stringify!($name), site, &mut |call| {
                    let Some(($($argument,)*)) = arguments.take() else { return Ok(()) };
                    naming_nulls(call, $($argument),*)
                })
            }
        };
    };
}

/// Like `exports!`, for a function and its large-count form. In the parameters and the body,
/// `Count` is `int` for the first, and `MPI_Count` or `MPI_Aint` for the second.
macro_rules! counted {
    ($(fn $small:ident, $large:ident $parameters:tt $body:block)*) => {$(
        const _: () = {
            type Count = std::ffi::c_int;
            exports!(fn $small $parameters $body);
        };
        #[allow(clippy::useless_conversion)]
        const _: () = {
            type Count = i64;
            exports!(fn $large $parameters $body);
        };
    )*};
}

/// Exports functions that cannot fail or wait, and so need no [`Call`].
macro_rules! under_both_names {
    ($(fn $name:ident $parameters:tt -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters -> $result $body

        const _: () = {
            #[unsafe(export_name = concat!("P", stringify!($name)))]
            extern "C" fn $name $parameters -> $result $body
        };
    )*};
}

mod attributes;
mod buffered;
mod collectives;
mod communicators;
mod completion;
mod constructors;
mod conversions;
mod datatype_attributes;
mod datatype_constructors;
mod datatypes;
mod environment;
mod errors;
mod graphs;
mod grids;
mod groups;
mod info;
mod intercommunicators;
mod ops;
mod packing;
mod point_to_point;
mod probes;
mod refused;
mod requests;
mod status;

/// Records the call while `body` runs, and gives its error to the error handler.
#[inline(never)]
fn run(
    name: &'static str,
    site: Option<Site>,
    body: &mut dyn FnMut(&mut Call<'_>) -> Result,
) -> c_int {
    let mut code = 0;
    record::with_thread(&mut |thread| {
        let mut call = Call::enter(thread, name, site);
        if let Err(error) = body(&mut call) {
            code = handler::raise(&mut call, &error);
        }
    });
    code
}
