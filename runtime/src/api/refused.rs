//! The functions that the runtime lacks. `build.rs` lists them, from the header.

use std::ffi::c_int;

use crate::abi::CommHandle;
use crate::error::Class;
use crate::world::World;

const TOOL_NOT_SUPPORTED: c_int = 1004;

/// Each parameter before the communicator takes one register or stack slot, as a `usize` does.
/// Those after it need no mention, since in C the caller clears them away.
macro_rules! refused {
    ($name:ident($($($skipped:ty)*; $comm:ident)?), $part:literal) => {
        under_both_names! {
            fn $name($($(_: $skipped,)* $comm: CommHandle)?) -> c_int {
                refuse(stringify!($name), $part, &[$($comm)?])
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/refused.rs"));

#[cold]
#[inline(never)]
fn refuse(name: &'static str, part: &str, comm: &[CommHandle]) -> c_int {
    let cause = format!("the included runtime has no {part}");
    let error = Class::UnsupportedOperation.because(&cause);
    // These return their errors by default, and few programs look.
    if name.starts_with("MPI_T_") {
        World::say(&format!("{name}: {cause} (MPI_T_ERR_NOT_SUPPORTED)"));
        return TOOL_NOT_SUPPORTED;
    }
    if name.starts_with("MPI_File_") {
        World::say(&format!("{name}: {error}"));
        return error.code(name);
    }
    super::run(name, None, &mut |call| {
        if let [comm] = comm {
            call.on(*comm)?;
        }
        Err(error.clone())
    })
}
