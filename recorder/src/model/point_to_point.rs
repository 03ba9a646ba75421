//! Sends, receives and probes.

use std::ffi::c_int;

use ledger::{Direction, Envelope, Operation, Peer, SendMode, Wait};

use super::{Form, make_request};
use crate::abi::Status;
use crate::call::{Call, SUCCESS};
use crate::frame::{Word, out};
use crate::loader::Real;
use crate::requests::{Incoming, Outgoing, Work};
use crate::routes;
use crate::table::{self, helpers};

/// Every send starts with a buffer, a count, a datatype, a destination and a tag. `None` for
/// `MPI_PROC_NULL`, an unlisted communicator, and arguments that MPI will refuse.
#[inline(always)]
fn outgoing(call: &Call<'_>, comm: usize, mode: SendMode) -> Option<Outgoing> {
    let context = call.communicator(comm)?;
    Some(Outgoing {
        peer: context.peer(call.arguments.int(3))?,
        tag: call.arguments.int(4).try_into().ok()?,
        bytes: call.bytes(1),
        mode,
        strict: call.state.strict && mode == SendMode::Standard,
        context,
    })
}

/// The source is at `source`, followed by the tag and the communicator. `None` as for [`outgoing`].
#[inline(always)]
fn incoming(call: &Call<'_>, source: usize, count: Option<usize>) -> Option<Incoming> {
    let context = call.communicator(source + 2)?;
    let envelope = Envelope {
        context: context.id,
        peer: match call.arguments.int(source) {
            rank if rank == call.abi.any_source => Peer::Any,
            rank => Peer::Rank(context.peer(rank)?),
        },
        tag: match call.arguments.int(source + 1) {
            tag if tag == call.abi.any_tag => None,
            tag => Some(tag.try_into().ok()?),
        },
        bytes: match count {
            Some(count) => call.bytes(count),
            None => None,
        },
        step_of: None,
    };
    Some(Incoming { context, envelope })
}

#[cold]
fn synchronous(form: Form, large: bool) -> &'static Real {
    let function = match (form, large) {
        (Form::Blocking, false) => &table::Ssend::FUNCTION,
        (Form::Blocking, true) => &table::Ssend_c::FUNCTION,
        (Form::Immediate, false) => &table::Issend::FUNCTION,
        (Form::Immediate, true) => &table::Issend_c::FUNCTION,
        (Form::Persistent, false) => &table::Ssend_init::FUNCTION,
        (Form::Persistent, true) => &table::Ssend_init_c::FUNCTION,
    };
    &function.real
}

#[inline(always)]
fn sender(call: &Call<'_>, form: Form, message: &Outgoing) -> &'static Real {
    match message.strict {
        true => synchronous(form, call.function.large),
        false => &call.function.real,
    }
}

#[inline(never)]
pub fn send(call: &Call<'_>, mode: SendMode) -> c_int {
    let Some(message) = outgoing(call, 5, mode) else {
        return call.plain();
    };
    message.count(call.site);
    let operation = message.operation();
    let entry = call.enter(Wait::All, operation);
    let request = call
        .thread
        .post_from(call.origin(), operation, message.strict, Some(&entry));
    let code = call.forward_to(sender(call, Form::Blocking, &message));
    call.thread.retire(request);
    if let (SUCCESS, false, Operation::Send(envelope, _)) = (code, call.state.strict, operation) {
        routes::learn(call, &message.context, &envelope, Direction::Sent);
    }
    call.conclude(code)
}

pub fn send_later(call: &Call<'_>, form: Form, mode: SendMode) -> c_int {
    let Some(message) = outgoing(call, 5, mode) else {
        return call.plain();
    };
    let real = sender(call, form, &message);
    make_request(call, form, Work::Send(message), 6, real).0
}

#[inline(never)]
pub fn receive(call: &Call<'_>) -> c_int {
    let Some(message) = incoming(call, 3, Some(1)) else {
        return call.plain();
    };
    let code = block(
        call,
        &message,
        Operation::Receive(message.envelope),
        6,
        true,
    );
    if code == SUCCESS {
        routes::learn(
            call,
            &message.context,
            &message.envelope,
            Direction::Received,
        );
    }
    code
}

pub fn receive_later(call: &Call<'_>, form: Form) -> c_int {
    match incoming(call, 3, Some(1)) {
        Some(message) => make_request(call, form, Work::Receive(message), 6, &call.function.real).0,
        None => call.plain(),
    }
}

/// Forwards a call that waits for a message, and that `takes` it out of the queue or not.
#[inline(always)]
fn block(
    call: &Call<'_>,
    message: &Incoming,
    operation: Operation,
    status: usize,
    takes: bool,
) -> c_int {
    let mut spare = [Status::default()];
    let status = call.status(status, &mut spare);
    let entry = call.enter(Wait::All, operation);
    let request = call
        .thread
        .post_from(call.origin(), operation, false, Some(&entry));
    let code = call.forward();
    call.thread.retire(request);
    if takes && code == SUCCESS {
        message.count(call, status, call.site);
    }
    call.conclude(code)
}

pub fn probe(call: &Call<'_>, takes: bool) -> c_int {
    match incoming(call, 0, None) {
        Some(message) => block(
            call,
            &message,
            Operation::Probe(message.envelope),
            3 + usize::from(takes),
            takes,
        ),
        None => call.plain(),
    }
}

/// `MPI_Iprobe` and `MPI_Improbe`. Only taking a message is progress.
pub fn poll(call: &Call<'_>, takes: bool) -> c_int {
    let mut spare = [Status::default()];
    let status = call.status(4 + usize::from(takes), &mut spare);
    let code = call.forward();
    if code != SUCCESS {
        return code;
    }
    let operation =
        || incoming(call, 0, None).map_or(Operation::Other, |it| Operation::Probe(it.envelope));
    if call.arguments.pointer(3).int(0) != 0 {
        let _entry = call.enter(Wait::Unknown, operation());
        if takes {
            if let Some(message) = incoming(call, 0, None) {
                message.count(call, status, call.site);
            }
            call.thread.note_progress();
        }
    } else if let Some(mut entry) = call.fail_poll(operation) {
        let mut probe = call
            .thread
            .post_from(call.origin(), operation(), false, Some(&entry));
        probe.set_polled();
        call.keep_probe(Some(probe));
        entry.set_wait(Wait::All);
        entry.linger();
    }
    code
}

/// `MPI_Sendrecv`, as Isend, Recv and Wait: from outside one cannot tell which half it is stuck on.
pub fn exchange(call: &Call<'_>, replace: bool) -> c_int {
    let (buffer, source) = if replace { (0, 5) } else { (5, 8) };
    let (comm, status) = (source + 2, source + 3);
    let receiving = incoming(call, source, Some(buffer + 1));
    let Some(sending) = outgoing(call, comm, SendMode::Standard) else {
        return match receiving {
            Some(message) => block(
                call,
                &message,
                Operation::Receive(message.envelope),
                status,
                true,
            ),
            None => call.plain(),
        };
    };
    let is_valid = match &receiving {
        Some(message) => message.envelope.bytes.is_some(),
        None => call.arguments.int(source) == call.abi.proc_null,
    };
    // The size of a packed buffer is an int.
    let limit = if replace { 1 << 30 } else { u64::MAX };
    // MPICH 4 refuses to pack from MPI_BOTTOM.
    let cannot_pack = replace && call.arguments.word(0) == 0;
    if !is_valid || cannot_pack || sending.bytes.is_none_or(|bytes| bytes > limit) {
        call.give_up();
        return call.plain();
    }

    let word = |index| call.arguments.word(index);
    sending.count(call.site);
    let entry = call.enter(Wait::All, sending.operation());
    let mut send = call
        .thread
        .post_from(call.origin(), sending.operation(), sending.strict, None);
    let (mut packed, mut handle): (_, Word) = (Vec::new(), 0);
    let data = match replace {
        true => pack(call, comm, &mut packed),
        false => Ok([word(0), word(1), word(2)]),
    };
    let (isend, recv) = match call.function.large {
        true => (&table::Isend_c::FUNCTION, &table::Recv_c::FUNCTION),
        false => (&table::Isend::FUNCTION, &table::Recv::FUNCTION),
    };
    let isend = match sending.strict {
        true => synchronous(Form::Immediate, call.function.large),
        false => &isend.real,
    };
    let code = data.map_or_else(
        |code| code,
        |[data, count, datatype]| {
            call.mpi(
                isend,
                [
                    data,
                    count,
                    datatype,
                    word(3),
                    word(4),
                    word(comm),
                    out(&mut handle),
                ],
            )
        },
    );
    if code != SUCCESS {
        return call.conclude(code);
    }

    let mut spare = [Status::default()];
    let status = call.status(status, &mut spare);
    let receive = receiving.map(|message| {
        let operation = Operation::Receive(message.envelope);
        call.remember(operation);
        (
            call.thread
                .post_from(call.origin(), operation, false, Some(&entry)),
            message,
        )
    });
    let words = [
        word(buffer),
        word(buffer + 1),
        word(buffer + 2),
        word(source),
        word(source + 1),
        word(comm),
        status.0,
    ];
    let code = call.mpi(&recv.real, words);
    if code != SUCCESS {
        // The send may never complete, and MPI may read its buffer until it does.
        call.mpi(&table::Request_free::FUNCTION.real, [out(&mut handle)]);
        packed.leak();
        return call.conclude(code);
    }
    if let Some((request, message)) = receive {
        call.thread.retire(request);
        message.count(call, status, call.site);
        call.thread.note_progress();
    }

    entry.awaits(&mut send);
    let code = call.mpi(
        &table::Wait::FUNCTION.real,
        [out(&mut handle), call.abi.ignored_status],
    );
    call.thread.retire(send);
    call.conclude(code)
}

/// Copies the outgoing message, and gives the copy as a buffer, a count and a datatype.
fn pack(call: &Call<'_>, comm: usize, packed: &mut Vec<u8>) -> Result<[Word; 3], c_int> {
    let [data, count, datatype, comm] = [0, 1, 2, comm].map(|index| call.arguments.word(index));
    let checked = |code| if code == SUCCESS { Ok(()) } else { Err(code) };
    let (mut size, mut position) = (0u32, 0u32);
    checked(call.mpi(&helpers::Pack_size, [count, datatype, comm, out(&mut size)]))?;
    packed.resize(size as usize, 0);
    let copy = out(&mut packed[..]);
    if size > 0 {
        checked(call.mpi(
            &helpers::Pack,
            [
                data,
                count,
                datatype,
                copy,
                size.into(),
                out(&mut position),
                comm,
            ],
        ))?;
    }
    Ok([copy, position.into(), call.abi.packed.0])
}
