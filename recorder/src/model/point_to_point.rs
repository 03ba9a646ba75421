//! Sends, receives and probes.

use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Envelope, Need, Operation, Packed, SendMode};

use super::{Form, make_request};
use crate::abi::Status;
use crate::call::{Arrival, Call, SUCCESS};
use crate::context::Context;
use crate::loader::Real;
use crate::messages::{self, Layout};
use crate::pointer::Pointer;
use crate::sites::Pace;
use crate::table;
use crate::work::{Kind, Work};

/// Where a send or a receive has its request or its status, which is its last argument.
const RESULT: usize = 6;

/// All start with a buffer, a count, a datatype, a peer, a tag and a communicator.
#[inline(always)]
fn layout(mode: Option<SendMode>) -> Layout {
    Layout {
        count: 1,
        peer: 3,
        comm: 5,
        mode,
    }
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
fn real(call: &Call<'_>, form: Form, work: &Work) -> &'static Real {
    match work.operation.is_strict() {
        true => synchronous(form, call.function.large),
        false => &call.function.real,
    }
}

#[inline(always)]
pub fn send(call: &Call<'_>, mode: SendMode) -> c_int {
    let Some(work) = layout(Some(mode)).work(call) else {
        return call.rarely(Call::plain);
    };
    work.count_sent(call.site);
    let _entry = call.enter(Need::Operation, work.operation);
    call.conclude(call.forward_to(real(call, Form::Blocking, &work), RESULT))
}

#[inline(always)]
pub fn receive(call: &Call<'_>) -> c_int {
    let Some(work) = layout(None).work(call) else {
        return call.rarely(Call::plain);
    };
    let mut spare = [Status::default()];
    let status = (call.arrival()).status_or(RESULT, &mut spare, work.has_wildcard());
    let entry = call.enter(Need::Operation, work.operation);
    let code = call.forward_first(RESULT + 1);
    drop(entry);
    if code == SUCCESS {
        work.count_received(call, status, call.site);
    }
    call.conclude(code)
}

/// A send with `mode`, or else a receive, that makes a request.
#[inline(always)]
pub fn post(call: &Call<'_>, form: Form, mode: Option<SendMode>) -> c_int {
    let Some(work) = layout(mode).work(call) else {
        return call.rarely(move |call| without_message(call, form));
    };
    let real = real(call, form, &work);
    make_request(call, form, work, RESULT, real)
}

/// A request for `MPI_PROC_NULL` is kept, so that a Waitall is known not to wait for it.
fn without_message(call: &Call<'_>, form: Form) -> c_int {
    match call.arguments.int(3) == call.abi.proc_null {
        true => make_request(
            call,
            form,
            Work::opaque(Kind::Nothing),
            RESULT,
            &call.function.real,
        ),
        false => call.plain(),
    }
}

/// A probe starts with a source, a tag and a communicator.
fn probed(call: &Call<'_>) -> Option<(Rc<Context>, Envelope)> {
    let (context, arguments) = (call.communicator(2)?, call.arguments);
    let envelope = messages::envelope(call, &context, arguments.int(0), arguments.int(1))?;
    Some((context, envelope))
}

/// Where the status will be, of a probe that `takes` its message out of the queue or not.
#[inline(always)]
fn probe_status(
    arrival: Arrival<'_>,
    index: usize,
    spare: &mut [Status],
    takes: bool,
) -> Option<Pointer> {
    let (arguments, abi) = (arrival.arguments, arrival.state.abi);
    let has_wildcard = arguments.int(0) == abi.any_source || arguments.int(1) == abi.any_tag;
    arrival.status_or(index, spare, takes && has_wildcard)
}

pub fn probe(call: &Call<'_>, takes: bool) -> c_int {
    let Some((context, envelope)) = probed(call) else {
        return call.plain();
    };
    let mut spare = [Status::default()];
    let status = probe_status(call.arrival(), 3 + usize::from(takes), &mut spare, takes);
    let entry = call.enter(Need::Operation, Operation::Probe(envelope).pack());
    let code = call.forward();
    drop(entry);
    if takes && code == SUCCESS {
        messages::receive(context, envelope).count_received(call, status, call.site);
    }
    call.conclude(code)
}

/// `MPI_Iprobe` and `MPI_Improbe`. Only taking a message is progress.
#[inline(always)]
pub fn poll(arrival: Arrival<'_>, takes: bool) -> c_int {
    let (mut spare, last) = ([Status::default()], 4 + usize::from(takes));
    let status = probe_status(arrival, last, &mut spare, takes);
    let code = arrival.forward_first(last + 1);
    let has_failed = code == SUCCESS && arrival.arguments.pointer(3).int(0) == 0;
    if code != SUCCESS || (has_failed && arrival.local.skip_poll()) {
        return code;
    }
    arrival.apart(move |arrival| {
        arrival.record(Pace::Quick, |call| {
            let message = probed(call);
            let probe = message.as_ref().map(|it| Operation::Probe(it.1));
            let operation = probe.map_or(Packed::OTHER, Operation::pack);
            if has_failed {
                let post = |it| call.local.thread.post_from(call.site, it, false);
                return call.fail_poll(operation, probe.map(post));
            }
            call.note(Need::Unknown, operation);
            if takes {
                if let Some((context, envelope)) = message {
                    messages::receive(context, envelope).count_received(call, status, call.site);
                }
                call.note_progress();
            }
        })
    });
    code
}
