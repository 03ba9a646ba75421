//! Sends, receives and probes.

use std::ffi::c_int;

use ledger::{Direction, Envelope, Operation, Peer, SendMode, Wait};

use super::{Form, make_request};
use crate::abi::Status;
use crate::call::{Call, SUCCESS};
use crate::loader::Real;
use crate::requests::{Incoming, Outgoing, Work};
use crate::routes;
use crate::table;

/// Every send starts with a buffer, a count, a datatype, a destination and a tag. `None` for
/// `MPI_PROC_NULL`, an unlisted communicator, and arguments that MPI will refuse.
#[inline(always)]
pub fn outgoing(call: &Call<'_>, comm: usize, mode: SendMode) -> Option<Outgoing> {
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
pub fn incoming(call: &Call<'_>, source: usize, count: Option<usize>) -> Option<Incoming> {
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
pub fn synchronous(form: Form, large: bool) -> &'static Real {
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
        return without_message(call, form);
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
        None => without_message(call, form),
    }
}

/// A request for `MPI_PROC_NULL` is kept, so that a Waitall is known not to wait for it.
fn without_message(call: &Call<'_>, form: Form) -> c_int {
    match call.arguments.int(3) == call.abi.proc_null {
        true => make_request(call, form, Work::Nothing, 6, &call.function.real).0,
        false => call.plain(),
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
    let status = call.status_or(status, &mut spare, takes && message.has_wildcard());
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
    let has_wildcard =
        call.arguments.int(0) == call.abi.any_source || call.arguments.int(1) == call.abi.any_tag;
    let status = call.status_or(4 + usize::from(takes), &mut spare, takes && has_wildcard);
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
