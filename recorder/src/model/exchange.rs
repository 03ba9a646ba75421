//! Sendrecv and Sendrecv_replace, and their nonblocking forms.

use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Need, SendMode};

use super::point_to_point::synchronous;
use super::{Form, make_request};
use crate::abi::Status;
use crate::call::{Call, SUCCESS};
use crate::messages;
use crate::pointer::{Word, out};
use crate::table::{self, helpers};
use crate::work::Work;

/// The size of a packed buffer is an int.
const MOST_PACKED_BYTES: u64 = 1 << 30;

/// Where the arguments are that follow those of the send.
#[derive(Clone, Copy)]
struct Layout {
    /// Of the receive, with its count and datatype next. At 0, it is the send's too.
    buffer: usize,
    /// The tag is next.
    source: usize,
    comm: usize,
    /// Or the request.
    status: usize,
}

impl Layout {
    #[inline(always)]
    fn of(replace: bool) -> Self {
        let (buffer, source) = if replace { (0, 5) } else { (5, 8) };
        Self {
            buffer,
            source,
            comm: source + 2,
            status: source + 3,
        }
    }

    #[inline(always)]
    fn halves(self, call: &Call<'_>) -> (Option<Rc<Work>>, Option<Rc<Work>>) {
        let half = |count, peer, mode| messages::Layout {
            count,
            peer,
            comm: self.comm,
            mode,
        };
        (
            half(1, 3, Some(SendMode::Standard)).work(call),
            half(self.buffer + 1, self.source, None).work(call),
        )
    }
}

/// Makes one request of both halves. Strict mode leaves it alone, since two calls would make two.
pub fn exchange_later(call: &Call<'_>, replace: bool) -> c_int {
    let (layout, real) = (Layout::of(replace), &call.function.real);
    let (send, work) = match layout.halves(call) {
        (send, Some(receive)) => (send, receive),
        (Some(send), None) => {
            let (operation, context) = (send.operation.with_strict(false), send.context.clone());
            (
                None,
                Rc::new(Work {
                    operation,
                    context,
                    ..*send
                }),
            )
        }
        (None, None) => return call.plain(),
    };
    // MPICH leaves the status of this request empty, so nothing tells what a wildcard has matched.
    if work.has_wildcard() {
        call.give_up();
    }
    if let Some(send) = &send {
        send.count_sent(call.site);
        call.note(Need::Unknown, send.operation);
    }
    let code = make_request(call, Form::Immediate, work, layout.status, real);
    let (handle, mut requests) = (
        call.handle_at(layout.status),
        call.state.requests.borrow_mut(),
    );
    if let (SUCCESS, Some(send), Some(request)) = (code, send, requests.get_mut(handle)) {
        request.add_half(handle, send.operation.with_strict(false));
    }
    code
}

/// Lists both halves as awaited. Which is still pending shows in the ranks' counts.
#[inline(always)]
pub fn exchange(call: &Call<'_>, replace: bool) -> c_int {
    let layout = Layout::of(replace);
    let (send, receive) = layout.halves(call);
    let Some(last) = receive.as_ref().or(send.as_ref()) else {
        return call.rarely(Call::plain);
    };
    let receives = receive.is_some();
    let strict = send.as_ref().is_some_and(|it| it.operation.is_strict())
        && call.rarely(move |call| can_split(call, layout, receives));
    let mut spare = [Status::default()];
    let status = (call.arrival()).status_or(layout.status, &mut spare, last.has_wildcard());

    if let Some(send) = &send {
        send.count_sent(call.site);
    }
    let entry = match send.as_ref().map(|it| it.operation.with_strict(strict)) {
        Some(first) if receives => {
            call.note(Need::Post, first);
            call.enter(Need::Exchange, last.operation)
        }
        send => call.enter(Need::Operation, send.unwrap_or(last.operation)),
    };
    let code = match strict {
        true => call.rarely(move |call| split(call, layout)),
        false => call.forward(),
    };
    drop(entry);
    if code == SUCCESS {
        last.count_received(call, status, call.site);
    }
    call.conclude(code)
}

/// Arguments that MPI will refuse are left for the program's own call to report.
fn can_split(call: &Call<'_>, layout: Layout, receives: bool) -> bool {
    let can_receive = match receives {
        true => call.bytes(layout.buffer + 1).is_some(),
        false => call.arguments.int(layout.source) == call.abi.proc_null,
    };
    // MPICH 4 refuses to pack from MPI_BOTTOM.
    let can_pack = |bytes| bytes <= MOST_PACKED_BYTES && call.arguments.word(0) != 0;
    can_receive
        && call
            .bytes(1)
            .is_some_and(|bytes| layout.buffer != 0 || can_pack(bytes))
}

/// Strict mode's form of the call: Issend, Recv and Wait.
fn split(call: &Call<'_>, layout: Layout) -> c_int {
    let word = |index| call.arguments.word(index);
    let Layout { buffer, source, .. } = layout;
    let (comm, status) = (word(layout.comm), word(layout.status));
    let mut packed = Vec::new();
    let data = match buffer {
        0 => pack(call, comm, &mut packed),
        _ => Ok([0, 1, 2].map(word)),
    };
    let [data, count, datatype] = match data {
        Ok(data) => data,
        Err(code) => return code,
    };
    let mut handle: Word = 0;
    let request = out(&mut handle);
    let code = call.mpi(
        synchronous(Form::Immediate, call.function.large),
        [data, count, datatype, word(3), word(4), comm, request],
    );
    if code != SUCCESS {
        return code;
    }
    let recv = match call.function.large {
        true => &table::Recv_c::FUNCTION,
        false => &table::Recv::FUNCTION,
    };
    let [data, count, datatype, from, tag] =
        [buffer, buffer + 1, buffer + 2, source, source + 1].map(word);
    let received = call.mpi(&recv.real, [data, count, datatype, from, tag, comm, status]);
    // After an error too, since MPI reads the buffer until the send is complete.
    let wait = &table::Wait::FUNCTION.real;
    let sent = call.mpi(wait, [request, call.abi.ignored_status]);
    if received == SUCCESS { sent } else { received }
}

/// Copies the outgoing message, and gives the copy as a buffer, a count and a datatype.
fn pack(call: &Call<'_>, comm: Word, packed: &mut Vec<u8>) -> Result<[Word; 3], c_int> {
    let [data, count, datatype] = [0, 1, 2].map(|index| call.arguments.word(index));
    let checked = |code| if code == SUCCESS { Ok(()) } else { Err(code) };
    let (mut size, mut position) = (0u32, 0u32);
    checked(call.mpi(&helpers::Pack_size, [count, datatype, comm, out(&mut size)]))?;
    packed.resize(size as usize, 0);
    let (copy, end) = (out(&mut packed[..]), out(&mut position));
    if size > 0 {
        let words = [data, count, datatype, copy, size.into(), end, comm];
        checked(call.mpi(&helpers::Pack, words))?;
    }
    Ok([copy, position.into(), call.abi.packed.0])
}
