//! The requests that a call names.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;

use ledger::{HandleList, Packed};

use crate::abi::{Abi, Handle, Status};
use crate::arch::Arguments;
use crate::call::{Arrival, Call};
use crate::local::Local;
use crate::pointer::{Pointer, Word, out};
use crate::requests::{self, Request, StatusNeed};
use crate::state::LEDGER;

/// Up to so many handles are looked up one by one, to see whether any needs its status.
const FEW: usize = 16;

/// How many of its requests a call completes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quorum {
    /// It has only one.
    One,
    All,
    Any,
    Some,
}

/// To make one looks no request up, so it costs no more than a copy of the handles, and no turn.
#[derive(Clone, Copy)]
pub struct Batch {
    pub quorum: Quorum,
    pub count: usize,
    /// As they were on entry: MPI overwrites those that it frees.
    handles: Pointer,
    /// No request with a later order is among them, whatever its handle.
    pub order: u64,
}

impl Quorum {
    /// How many handles the call has, and where. MPI gets to report a null array.
    #[inline(always)]
    fn handles(self, arguments: Arguments) -> (usize, Pointer) {
        let (count, array) = self.given(arguments);
        (
            if array.0 == 0 {
                0
            } else {
                count.max(0) as usize
            },
            array,
        )
    }

    #[inline(always)]
    fn given(self, arguments: Arguments) -> (c_int, Pointer) {
        match self {
            Self::One => (1, arguments.pointer(0)),
            _ => (arguments.int(0), arguments.pointer(1)),
        }
    }

    #[inline(always)]
    pub fn only_handle(self, arrival: Arrival<'_>) -> Option<Handle> {
        let (count, array) = self.given(arrival.arguments);
        (count == 1).then(|| arrival.state.abi.handle_in(array, 0))
    }

    /// Whether a Test that has returned without an error has found nothing.
    #[inline(always)]
    pub fn has_failed(self, arguments: Arguments) -> bool {
        let flag = match self {
            Self::One => 1,
            Self::All | Self::Some => 2,
            Self::Any => 3,
        };
        arguments.pointer(flag).int(0) == 0
    }

    /// Whether [`Batch::ask_for_statuses`] may have something to do.
    #[inline(always)]
    pub fn may_lack_statuses(self, arrival: Arrival<'_>, has_flag: bool) -> bool {
        StatusNeed::exists() && arrival.status(self.status_position(has_flag)).is_none()
    }

    #[inline(always)]
    fn status_position(self, has_flag: bool) -> usize {
        match self {
            Self::One => 1 + usize::from(has_flag),
            Self::All => 2 + usize::from(has_flag),
            Self::Any => 3 + usize::from(has_flag),
            Self::Some => 4,
        }
    }
}

impl Batch {
    /// Keeps the copy in the ledger, if there is room.
    #[inline(always)]
    pub fn listed(arrival: Arrival<'_>, quorum: Quorum) -> (Self, Option<HandleList>) {
        let (count, array) = quorum.handles(arrival.arguments);
        let bytes = count * arrival.state.abi.handle_bytes();
        match (arrival.local.log).room(count as u32, bytes.div_ceil(size_of::<Word>())) {
            Some((room, list)) => (
                Self::of(quorum, count, array.copy_to(room, bytes)),
                Some(list),
            ),
            None => (
                Self::of(quorum, count, copy(arrival.local, array, bytes)),
                None,
            ),
        }
    }

    #[inline(always)]
    pub fn unlisted(arrival: Arrival<'_>, quorum: Quorum) -> Self {
        let (count, array) = quorum.handles(arrival.arguments);
        let bytes = count * arrival.state.abi.handle_bytes();
        Self::of(quorum, count, copy(arrival.local, array, bytes))
    }

    /// `only` must last as long as the batch.
    #[inline(always)]
    pub fn single(quorum: Quorum, only: &mut Handle, order: u64) -> Self {
        Self {
            order,
            ..Self::of(quorum, 1, Pointer(out(&mut only.0)))
        }
    }

    #[inline(always)]
    fn of(quorum: Quorum, count: usize, handles: Pointer) -> Self {
        Self {
            quorum,
            count,
            handles,
            order: LEDGER.latest_order(),
        }
    }

    /// `None` if it is null, or past the end.
    #[inline(always)]
    pub fn handle(self, abi: &Abi, index: usize) -> Option<Handle> {
        let handle = (index < self.count).then(|| abi.handle_in(self.handles, index));
        handle.filter(|&it| it.0 != abi.requests.null)
    }

    #[inline(always)]
    pub fn handles(self, abi: &Abi) -> impl Iterator<Item = Handle> {
        (0..self.count).filter_map(move |index| self.handle(abi, index))
    }

    /// What the call is about, if that is one thing.
    #[inline(always)]
    pub fn operation(self, call: &Call<'_>) -> Packed {
        if self.count == 1
            && let Some(handle) = self.handle(call.abi, 0)
            && let Some(request) = call.state.requests.borrow().get(handle)
            && request.order <= self.order
        {
            return request.operation();
        }
        Packed::OTHER
    }

    /// Passes statuses of our own if a request needs one, unless that could change the call's result.
    pub fn ask_for_statuses(self, call: &Call<'_>, has_flag: bool) {
        let is_waitall = self.quorum == Quorum::All && !has_flag;
        let requests = call.state.requests.borrow();
        let named = || self.handles(call.abi).filter_map(|it| requests.get(it));
        // The other calls may leave most of their requests pending, and come again.
        let is_needed = (self.count > FEW && !is_waitall) || named().any(Request::needs_status);
        let has_persistent = || named().any(|it| it.is_persistent);
        if is_needed && !(is_waitall && call.abi.statuses_change_waitall(has_persistent())) {
            let count = match self.quorum {
                Quorum::One | Quorum::Any => 1,
                Quorum::All | Quorum::Some => self.count,
            };
            let mut spare = call.local.scratch.statuses.take();
            spare.resize(count.max(spare.len()), Status::default());
            (call.arrival()).status_or(self.quorum.status_position(has_flag), &mut spare, true);
            call.local.scratch.statuses.set(spare);
        }
    }

    /// Whether a successful Test had any request that was not null.
    #[inline(always)]
    pub fn has_requests(self, call: &Call<'_>) -> bool {
        let has_answer = matches!(self.quorum, Quorum::Any | Quorum::Some)
            && call.arguments.pointer(2).int(0) >= 0;
        has_answer || (0..self.count).any(|index| self.handle(call.abi, index).is_some())
    }

    /// Takes note of what a successful call has completed.
    #[inline(always)]
    pub fn finish(self, call: &Call<'_>, has_flag: bool) {
        let statuses = call.arrival().status(self.quorum.status_position(has_flag));
        // Where no request was active, the index or count is `MPI_UNDEFINED`, which is negative.
        let answer = || call.arguments.pointer(2).int(0);
        let completed = match self.quorum {
            Quorum::One | Quorum::Any => 1,
            Quorum::All => self.count,
            Quorum::Some => self.count.min(answer().max(0) as usize),
        };
        for position in 0..completed {
            let index = match self.quorum {
                Quorum::One | Quorum::All => position,
                Quorum::Any => answer() as usize,
                Quorum::Some => call.arguments.pointer(3).int(position) as usize,
            };
            if let Some(handle) = self.handle(call.abi, index) {
                let offset = (position * call.abi.status_bytes) as Word;
                let status = statuses.map(|first| Pointer(first.0 + offset));
                requests::complete(call, handle, self.order, status, true);
            }
        }
    }

    /// After an error there is no telling which requests are left.
    pub fn abandon(self, call: &Call<'_>) {
        call.give_up();
        let mut requests = call.state.requests.borrow_mut();
        for handle in self.handles(call.abi) {
            if let Some(request) = requests.take(handle, self.order).filter(|it| !it.is_active) {
                requests.put(call, handle, request);
            }
        }
    }
}

#[inline(never)]
fn copy(local: &Local, array: Pointer, bytes: usize) -> Pointer {
    let mut room = local.scratch.handles.take();
    let words = bytes.div_ceil(size_of::<Word>());
    room.resize_with(words.max(room.len()), AtomicU64::default);
    let copy = array.copy_to(&room, bytes);
    local.scratch.handles.set(room);
    copy
}
