//! The calls that fetch from a window.

use std::ffi::c_int;

use ledger::{Need, Packed};

use super::{Form, make_request};
use crate::call::Call;
use crate::pointer::out;
use crate::table::helpers;
use crate::window_polls::{self, MOST_BYTES, Step};
use crate::work::{Kind, Work};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    Get,
    GetAccumulate,
    AndOp,
    CompareAndSwap,
}

pub fn fetch(call: &Call<'_>, form: Form, what: Fetch) -> c_int {
    // The displacement follows the target, and a request the window.
    let (result, bytes, target, operation, window) = match what {
        Fetch::Get => (0, dense_bytes(call, 1), 3, None, 7),
        Fetch::GetAccumulate => (3, dense_bytes(call, 4), 6, Some(10), 11),
        Fetch::AndOp => (1, call.size_of(call.handle(2)), 3, Some(5), 6),
        Fetch::CompareAndSwap => (2, call.size_of(call.handle(3)), 4, None, 6),
    };
    let arguments = call.arguments;
    let reduces = operation.is_some_and(|at| call.abi.is_reduction(arguments.word(at)));
    let request = |kind| {
        make_request(
            call,
            form,
            Work::opaque(kind),
            window + 1,
            &call.function.real,
        )
    };
    let Some(bytes) = bytes.filter(|&it| it <= MOST_BYTES as u64 && !reduces) else {
        return match form {
            Form::Blocking => call.plain(),
            _ => request(Kind::Other),
        };
    };
    let step = Step::Read(arguments.pointer(result), bytes as usize);
    let place = [
        call.handle(window).0,
        arguments.int(target) as u64,
        arguments.word(target + 1),
    ];
    window_polls::make(call, step, place, || match form {
        Form::Blocking => {
            let _entry = call.enter(Need::Unknown, Packed::OTHER);
            call.forward()
        }
        _ => request(Kind::SmallRead),
    })
}

/// As [`Call::bytes`], if those are the first bytes of the buffer.
fn dense_bytes(call: &Call<'_>, index: usize) -> Option<u64> {
    let bytes = call
        .bytes(index)
        .filter(|it| (1..=MOST_BYTES as u64).contains(it))?;
    let size = bytes / call.count(index)?;
    let is_dense = |real| {
        let (mut start, mut extent) = (u64::MAX, 0u64);
        call.mpi(
            real,
            [call.handle(index + 1).0, out(&mut start), out(&mut extent)],
        );
        (start, extent) == (0, size)
    };
    (is_dense(&helpers::Type_get_extent) && is_dense(&helpers::Type_get_true_extent))
        .then_some(bytes)
}
