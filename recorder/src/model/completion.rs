//! Starting, waiting for, testing and freeing requests.

use std::ffi::c_int;

use ledger::Need;

use super::batch::{Batch, Quorum};
use crate::abi::Status;
use crate::call::{Arrival, Call, SUCCESS};
use crate::requests::{self, Request};
use crate::sites::Pace;
use crate::state::LEDGER;

/// As many as `MPI_Waitsome` has.
const MOST_ARGUMENTS: usize = 5;

#[inline(always)]
pub fn wait(call: &Call<'_>, quorum: Quorum) -> c_int {
    let (batch, list) = Batch::listed(call.arrival(), quorum);
    if quorum.may_lack_statuses(call.arrival(), false) {
        call.rarely(move |call| batch.ask_for_statuses(call, false));
    }
    let need = list.map_or(Need::Unknown, |list| match quorum {
        Quorum::One | Quorum::All => Need::All(list),
        Quorum::Any | Quorum::Some => Need::Any(list),
    });
    let entry = call.enter(need, batch.operation(call));
    crate::window_polls::enter_mpi(call);
    let code = call.forward_first(MOST_ARGUMENTS);
    drop(entry);
    match code {
        SUCCESS => batch.finish(call, false),
        _ => call.rarely(move |call| batch.abandon(call)),
    }
    code
}

#[inline(always)]
pub fn test(arrival: Arrival<'_>, quorum: Quorum) -> c_int {
    // Programs make a Test of one request billions of times, so that goes without a batch.
    let only = quorum.only_handle(arrival);
    let Some(only) = only.filter(|_| !quorum.may_lack_statuses(arrival, true)) else {
        return arrival.apart(move |arrival| test_batch(arrival, quorum));
    };
    let order = LEDGER.latest_order();
    let Some(code) = poll(arrival, quorum) else {
        return SUCCESS;
    };
    arrival.apart(move |arrival| {
        let mut only = only;
        // The commonest gets code of its own.
        if quorum == Quorum::One {
            conclude_test(arrival, Batch::single(Quorum::One, &mut only, order), code)
        } else {
            conclude_test(arrival, Batch::single(quorum, &mut only, order), code)
        }
    })
}

fn test_batch(arrival: Arrival<'_>, quorum: Quorum) -> c_int {
    let batch = Batch::unlisted(arrival, quorum);
    if quorum.may_lack_statuses(arrival, true) {
        arrival.record(Pace::Quick, |call| batch.ask_for_statuses(call, true));
    }
    poll(arrival, quorum).map_or(SUCCESS, |code| conclude_test(arrival, batch, code))
}

/// Forwards a Test. `None` if it is one more that has failed, and needs no more.
#[inline(always)]
fn poll(arrival: Arrival<'_>, quorum: Quorum) -> Option<c_int> {
    match arrival.forward_first(MOST_ARGUMENTS) {
        SUCCESS if quorum.has_failed(arrival.arguments) && arrival.local.skip_poll() => None,
        code => Some(code),
    }
}

#[inline(always)]
fn conclude_test(arrival: Arrival<'_>, batch: Batch, code: c_int) -> c_int {
    arrival.record(
        Pace::Quick,
        #[inline(always)]
        |call| {
            if code != SUCCESS {
                call.rarely(move |call| batch.abandon(call));
            } else if batch.quorum.has_failed(call.arguments) {
                call.fail_poll(batch.operation(call), None);
            } else if batch.has_requests(call) {
                call.note(Need::Unknown, batch.operation(call));
                batch.finish(call, true);
            }
        },
    );
    code
}

pub fn get_status(call: &Call<'_>) -> c_int {
    let (handle, order) = (call.handle(0), LEDGER.latest_order());
    let facts = |it: &Request| (it.operation(), it.needs_status());
    let Some((operation, needs_status)) = call.state.requests.borrow().get(handle).map(facts)
    else {
        return call.forward();
    };
    let mut spare = [Status::default()];
    let status = call.arrival().status_or(2, &mut spare, needs_status);
    let code = call.forward();
    if code != SUCCESS {
        call.give_up();
    } else if call.arguments.pointer(1).int(0) != 0 {
        requests::complete(call, handle, order, status, false);
    } else if !call.local.skip_poll() {
        call.fail_poll(operation, None);
    }
    code
}

#[inline(always)]
pub fn start(call: &Call<'_>, quorum: Quorum) -> c_int {
    let (batch, requests) = (
        Batch::unlisted(call.arrival(), quorum),
        &call.state.requests,
    );
    for handle in batch.handles(call.abi) {
        if let Some(request) = requests.borrow_mut().get_mut(handle) {
            request.start(call, handle);
        }
    }
    let _entry = call.enter(Need::Unknown, batch.operation(call));
    let code = call.forward_first(MOST_ARGUMENTS);
    // Open MPI gives a new handle to a send whose last message is still in its buffers.
    let array = call.arguments.pointer(usize::from(quorum != Quorum::One));
    let mut renamed = Vec::new();
    for index in 0..batch.count {
        let after = call.abi.handle_in(array, index);
        if let Some(before) = batch.handle(call.abi, index).filter(|&it| it != after) {
            let request = requests.borrow_mut().take(before, batch.order);
            renamed.extend(request.map(|it| (after, it)));
        }
    }
    // Only now, since one may have been given the old handle of another.
    for (handle, request) in renamed {
        requests.borrow_mut().rename(call, handle, request);
    }
    call.conclude(code)
}

pub fn cancel(call: &Call<'_>) -> c_int {
    let handle = call.handle_at(0);
    if let Some(request) = call.state.requests.borrow_mut().get_mut(handle) {
        request.cancel(call, handle);
    }
    call.plain()
}

pub fn free(call: &Call<'_>) -> c_int {
    let mut requests = call.state.requests.borrow_mut();
    if let Some(request) = requests.take(call.handle_at(0), LEDGER.latest_order()) {
        if request.may_change_counts() {
            call.give_up();
        }
        requests.recycle(request);
    }
    drop(requests);
    call.plain()
}
