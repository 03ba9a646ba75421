//! Sendrecv and Sendrecv_replace, and their nonblocking forms.

use std::ffi::c_int;

use ledger::{Operation, Posture, SendMode, Wait};

use super::point_to_point::{incoming, outgoing, synchronous};
use super::{Form, make_request};
use crate::abi::Status;
use crate::call::{Call, SUCCESS};
use crate::pointer::{Word, out};
use crate::requests::{Incoming, Outgoing, Work};
use crate::table::{self, helpers};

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
    fn of(replace: bool) -> Self {
        let (buffer, source) = if replace { (0, 5) } else { (5, 8) };
        Self {
            buffer,
            source,
            comm: source + 2,
            status: source + 3,
        }
    }

    fn halves(self, call: &Call<'_>) -> (Option<Outgoing>, Option<Incoming>) {
        (
            outgoing(call, self.comm, SendMode::Standard),
            incoming(call, self.source, Some(self.buffer + 1)),
        )
    }
}

/// Makes one request of both halves. Strict mode leaves it alone, since two calls would make two.
pub fn exchange_later(call: &Call<'_>, replace: bool) -> c_int {
    let layout = Layout::of(replace);
    let (sending, receiving) = layout.halves(call);
    let sending = sending.map(|it| Outgoing {
        strict: false,
        ..it
    });
    // MPICH leaves the status of this request empty, so nothing tells what a wildcard has matched.
    if receiving.as_ref().is_some_and(Incoming::has_wildcard) {
        call.give_up();
    }
    let work = match (sending, receiving) {
        (Some(send), Some(receive)) => Work::Exchange(Box::new((send, receive))),
        (Some(send), None) => Work::Send(send),
        (None, Some(receive)) => Work::Receive(receive),
        (None, None) => return call.plain(),
    };
    make_request(
        call,
        Form::Immediate,
        work,
        layout.status,
        &call.function.real,
    )
    .0
}

/// Lists both halves as awaited. Which is still pending shows in the ranks' counts.
pub fn exchange(call: &Call<'_>, replace: bool) -> c_int {
    let layout = Layout::of(replace);
    let (sending, receiving) = layout.halves(call);
    let send = sending.as_ref().map(Outgoing::operation);
    let receive = receiving.as_ref().map(|it| Operation::Receive(it.envelope));
    let Some(first) = send.or(receive) else {
        return call.plain();
    };
    let is_strict = (sending.as_ref())
        .is_some_and(|it| it.strict && can_split(call, layout, it, receiving.as_ref()));
    let mut spare = [Status::default()];
    let has_wildcard = receiving.as_ref().is_some_and(Incoming::has_wildcard);
    let status = call.status_or(layout.status, &mut spare, has_wildcard);

    if let Some(message) = &sending {
        message.count(call.site);
    }
    // Until both halves are listed, the call must not seem to need only one.
    let mut entry = call.enter(Wait::Unknown, first);
    if let Some(second) = send.and(receive) {
        call.remember(second);
    }
    let requests = [(send, is_strict), (receive, false)].map(|(operation, strict)| {
        operation.map(|it| (call.thread).post_from(call.origin(), it, strict, Some(&entry)))
    });
    entry.set_wait(Wait::All);
    entry.set_posture(Posture::Polling);
    let code = match is_strict {
        true => split(call, layout),
        false => call.forward(),
    };
    drop(entry);
    for request in requests.into_iter().flatten() {
        call.thread.retire(request);
    }
    if let Some(message) = receiving.filter(|_| code == SUCCESS) {
        message.count(call, status, call.site);
    }
    call.conclude(code)
}

/// Arguments that MPI will refuse are left for the program's own call to report.
fn can_split(
    call: &Call<'_>,
    layout: Layout,
    sending: &Outgoing,
    receiving: Option<&Incoming>,
) -> bool {
    let can_receive = match receiving {
        Some(message) => message.envelope.bytes.is_some(),
        None => call.arguments.int(layout.source) == call.abi.proc_null,
    };
    // MPICH 4 refuses to pack from MPI_BOTTOM.
    let can_pack = |bytes| bytes <= MOST_PACKED_BYTES && call.arguments.word(0) != 0;
    can_receive && (sending.bytes).is_some_and(|bytes| layout.buffer != 0 || can_pack(bytes))
}

/// Strict mode's form of the call: Issend, Recv and Wait.
#[cold]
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
