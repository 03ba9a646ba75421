//! Starting, waiting for, testing and freeing requests.

use std::ffi::c_int;
use std::rc::Rc;

use ledger::{CallEntry, Operation, Posture, Wait};

use crate::abi::{Handle, Status};
use crate::call::{Call, SUCCESS};
use crate::pointer::{Pointer, Word};
use crate::requests::{self, Request};
use crate::state;

/// How many of its requests a call completes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quorum {
    /// It has only one.
    One,
    All,
    Any,
    Some,
}

/// The requests that a call names.
struct Batch<'a> {
    call: &'a Call<'a>,
    quorum: Quorum,
    /// As they were on entry: MPI overwrites those that it frees.
    handles: Vec<Handle>,
    /// Looked up on entry, where another thread could be given a freed handle. Otherwise empty.
    held: Vec<Option<Rc<Request>>>,
    spare: Vec<Status>,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    fn of(call: &'a Call<'a>, quorum: Quorum) -> Self {
        let (count, array) = match quorum {
            Quorum::One => (1, call.arguments.pointer(0)),
            _ => (
                call.arguments.int(0).max(0) as usize,
                call.arguments.pointer(1),
            ),
        };
        let mut handles = call.local.handles.take();
        handles.clear();
        handles.extend((0..count).map(|index| call.abi.handle_in(array, index)));
        let held = match state::is_concurrent() {
            true => handles.iter().map(|&it| requests::find(call, it)).collect(),
            false => Vec::new(),
        };
        Self {
            call,
            quorum,
            handles,
            held,
            spare: call.local.statuses.take(),
        }
    }

    fn request(&self, index: usize) -> Option<Rc<Request>> {
        match self.held.get(index) {
            Some(held) => held.clone(),
            None => requests::find(self.call, self.handles[index]),
        }
    }

    /// The handles that may be incomplete, each with its request if that is known.
    fn active(&self) -> impl Iterator<Item = (Handle, Option<Rc<Request>>)> {
        let handles = self.handles.iter().enumerate();
        handles
            .filter(|(_, handle)| **handle != self.call.abi.null_request)
            .map(|(index, &handle)| (handle, self.request(index)))
            .filter(|(_, request)| request.as_ref().is_none_or(|it| it.operation().is_some()))
    }

    /// What the call is about, if that is one thing.
    fn operation(&self) -> Operation {
        let only = (self.handles.len() == 1).then(|| self.request(0)?.operation());
        only.flatten().unwrap_or(Operation::Other)
    }

    /// Names the active requests in `entry`, and says what the call needs of them, and whether it
    /// has others that we know nothing of.
    fn await_in(&self, entry: &CallEntry<'_>, polled: bool) -> (Wait, bool) {
        let (mut known, mut unknown) = (0, 0);
        for (_, request) in self.active() {
            match request {
                Some(request) => known += request.await_in(entry, polled),
                None => unknown += 1,
            }
        }
        let wait = match self.quorum {
            _ if known == 0 => Wait::Unknown,
            Quorum::One | Quorum::All => Wait::All,
            _ if unknown == 0 => Wait::Any(known),
            _ => Wait::Unknown,
        };
        (wait, unknown > 0)
    }

    /// Whether a request needs its status, and asking for statuses can't change the call's result.
    fn needs_statuses(&self, is_waitall: bool) -> bool {
        let requests = || (0..self.handles.len()).filter_map(|index| self.request(index));
        let has_persistent = || requests().any(|it| it.persistent);
        requests().any(|it| it.needs_status())
            && !(is_waitall && self.call.abi.statuses_change_waitall(has_persistent()))
    }

    /// Where MPI will put the statuses.
    #[inline(always)]
    fn statuses(&mut self, has_flag: bool) -> Option<Pointer> {
        let (index, count) = match self.quorum {
            Quorum::One => (1 + usize::from(has_flag), 1),
            Quorum::All => (2 + usize::from(has_flag), self.handles.len()),
            Quorum::Any => (3 + usize::from(has_flag), 1),
            Quorum::Some => (4, self.handles.len()),
        };
        let is_needed = self.call.state.wants_statuses.get()
            && self.call.status(index).is_none()
            && self.needs_statuses(self.quorum == Quorum::All && !has_flag);
        if is_needed && self.spare.len() < count {
            self.spare.resize(count, Status::default());
        }
        self.call.status_or(index, &mut self.spare, is_needed)
    }

    /// Takes note of what a successful call has completed.
    fn finish(&self, statuses: Option<Pointer>) {
        let call = self.call;
        let finish = |index: usize, position: usize| {
            let Some(&handle) = self
                .handles
                .get(index)
                .filter(|&&it| it != call.abi.null_request)
            else {
                return;
            };
            let offset = (position * call.abi.status_bytes) as Word;
            let status = statuses.map(|first| Pointer(first.0 + offset));
            match self.request(index) {
                Some(request) => request.finish(call, handle, status),
                None => call.thread.note_progress(),
            }
        };
        // Where no request was active, the index or count is `MPI_UNDEFINED`, which is negative.
        let answer = || usize::try_from(call.arguments.pointer(2).int(0));
        match self.quorum {
            Quorum::One | Quorum::All => (0..self.handles.len()).for_each(|it| finish(it, it)),
            Quorum::Any => answer().into_iter().for_each(|index| finish(index, 0)),
            Quorum::Some => {
                for position in 0..answer().unwrap_or(0).min(self.handles.len()) {
                    finish(call.arguments.pointer(3).int(position) as usize, position);
                }
            }
        }
    }

    /// After an error there is no telling which requests are left.
    #[cold]
    fn abandon(&self) {
        self.call.give_up();
        for (handle, request) in self.active() {
            request.inspect(|request| request.forget(self.call, handle));
        }
    }
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.call
            .local
            .handles
            .set(std::mem::take(&mut self.handles));
        self.call
            .local
            .statuses
            .set(std::mem::take(&mut self.spare));
    }
}

pub fn wait(call: &Call<'_>, quorum: Quorum) -> c_int {
    let mut batch = Batch::of(call, quorum);
    let statuses = batch.statuses(false);
    let mut entry = call.enter(Wait::Unknown, batch.operation());
    let (wait, has_unknown) = batch.await_in(&entry, false);
    // The known requests may all be complete, with one of the others holding up the call.
    let others = (wait == Wait::All && has_unknown).then(|| {
        call.thread
            .post_from(call.origin(), Operation::Other, false, Some(&entry))
    });
    entry.set_wait(wait);
    entry.set_posture(Posture::Polling);
    crate::window_polls::enter_mpi(call);
    let code = call.forward();
    drop(entry);
    if let Some(others) = others {
        call.thread.retire(others);
    }
    match code {
        SUCCESS => batch.finish(statuses),
        _ => batch.abandon(),
    }
    code
}

#[inline(never)]
pub fn test(call: &Call<'_>, quorum: Quorum) -> c_int {
    let mut batch = Batch::of(call, quorum);
    let statuses = batch.statuses(true);
    let code = call.forward();
    note_test(&batch, code, statuses)
}

/// Takes note of a Test or Testany of one request, which has already been made.
pub fn conclude_test(
    call: &Call<'_>,
    quorum: Quorum,
    handle: Handle,
    code: c_int,
    status: Option<Pointer>,
) -> c_int {
    let mut batch = Batch::of(call, quorum);
    batch.handles[0] = handle;
    note_test(&batch, code, status)
}

#[inline(always)]
fn note_test(batch: &Batch<'_>, code: c_int, statuses: Option<Pointer>) -> c_int {
    let call = batch.call;
    let flag = match batch.quorum {
        Quorum::One => 1,
        Quorum::All | Quorum::Some => 2,
        Quorum::Any => 3,
    };
    if code != SUCCESS {
        batch.abandon();
    } else if call.arguments.pointer(flag).int(0) == 0 {
        if let Some(mut entry) = call.fail_poll(|| batch.operation()) {
            let (wait, _) = batch.await_in(&entry, true);
            entry.set_wait(wait);
            entry.linger();
        }
    } else if batch.handles.iter().any(|&it| it != call.abi.null_request) {
        drop(call.enter(Wait::Unknown, batch.operation()));
        batch.finish(statuses);
    }
    code
}

pub fn get_status(call: &Call<'_>) -> c_int {
    let Some(request) = requests::find(call, call.handle(0)) else {
        return call.forward();
    };
    let mut spare = [Status::default()];
    let status = call.status_or(2, &mut spare, request.needs_status());
    let code = call.forward();
    if code != SUCCESS {
        call.give_up();
    } else if call.arguments.pointer(1).int(0) != 0 {
        request.settle(call, status);
    } else if let Some(mut entry) =
        call.fail_poll(|| request.operation().unwrap_or(Operation::Other))
    {
        request.await_in(&entry, true);
        entry.set_wait(Wait::All);
        entry.linger();
    }
    code
}

pub fn start(call: &Call<'_>, quorum: Quorum) -> c_int {
    let batch = Batch::of(call, quorum);
    let requests: Vec<_> = (0..batch.handles.len())
        .map(|it| batch.request(it))
        .collect();
    for request in requests.iter().flatten() {
        request.start(call);
    }
    let _entry = call.enter(Wait::Unknown, batch.operation());
    let code = call.forward();
    // Open MPI gives a new handle to a send whose last message is still in its buffers.
    let array = call.arguments.pointer(usize::from(quorum != Quorum::One));
    for (index, request) in requests.into_iter().enumerate() {
        let (before, after) = (batch.handles[index], call.abi.handle_in(array, index));
        if let Some(request) = request.filter(|_| before != after) {
            request.forget(call, before);
            call.state.requests.borrow_mut().insert(after, request);
        }
    }
    call.conclude(code)
}

pub fn cancel(call: &Call<'_>) -> c_int {
    if let Some(request) = requests::find(call, call.handle_at(0)) {
        request.cancel(call);
    }
    call.plain()
}

pub fn free(call: &Call<'_>) -> c_int {
    let request = call.state.requests.borrow_mut().remove(&call.handle_at(0));
    if request.is_some_and(|request| request.may_change_counts()) {
        call.give_up();
    }
    call.plain()
}
