//! Starting, waiting for, testing and freeing requests.

use std::ffi::c_int;

use ledger::Need;

use super::batch::{Batch, Quorum};
use crate::abi::Status;
use crate::call::{Arrival, Call, SUCCESS, apart};
use crate::requests::{self, Request};
use crate::sites::Pace;
use crate::state::LEDGER;

/// As many as `MPI_Waitsome` has.
const MOST_ARGUMENTS: usize = 5;

#[inline(always)]
pub fn wait(call: &Call<'_>, quorum: Quorum) -> c_int {
    let (batch, list) = Batch::listed(call.arrival(), quorum);
    if batch.may_lack_statuses(call.arrival(), false) {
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
    let mut only = 0;
    let batch = Batch::unlisted(arrival, quorum, &mut only);
    if batch.may_lack_statuses(arrival, true) {
        apart(move || arrival.record(Pace::Quick, |call| batch.ask_for_statuses(call, true)));
    }
    let code = arrival.forward_first(MOST_ARGUMENTS);
    let flag = match quorum {
        Quorum::One => 1,
        Quorum::All | Quorum::Some => 2,
        Quorum::Any => 3,
    };
    let has_failed = code == SUCCESS && arrival.arguments.pointer(flag).int(0) == 0;
    if has_failed && arrival.local.skip_poll() {
        return code;
    }
    arrival.record(
        Pace::Quick,
        #[inline(always)]
        |call| {
            if code != SUCCESS {
                call.rarely(move |call| batch.abandon(call));
            } else if has_failed {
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
    let (mut only, requests) = (0, &call.state.requests);
    let batch = Batch::unlisted(call.arrival(), quorum, &mut only);
    for handle in batch.handles(call.abi) {
        if let Some(request) = requests.borrow_mut().get_mut(handle) {
            request.start(call, handle);
        }
    }
    let _entry = call.enter(Need::Unknown, batch.operation(call));
    let code = call.forward_first(MOST_ARGUMENTS);
    // Open MPI gives a new handle to a send whose last message is still in its buffers.
    let array = call.arguments.pointer(usize::from(quorum != Quorum::One));
    let mut requests = requests.borrow_mut();
    let renamed = (0..batch.count).filter_map(|index| {
        let after = call.abi.handle_in(array, index);
        let before = batch.handle(call.abi, index).filter(|&it| it != after)?;
        Some((after, requests.take(before, batch.order)?))
    });
    for (handle, request) in Vec::from_iter(renamed) {
        requests.rename(call, handle, request);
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
