//! The program's requests, from the call that makes one to the call that frees it.

use std::ffi::c_int;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ledger::{Packed, RequestEntry, Site, Standing};

use crate::abi::Handle;
use crate::call::Call;
use crate::pointer::{Pointer, out};
use crate::state::{LEDGER, Map};
use crate::table::helpers;
use crate::turn;
use crate::word_map::WordMap;
use crate::work::{Kind, Work};

/// Of one handle. Each takes a thread whose call has freed it, and has yet to return.
const MOST_DISPLACED: usize = 16;

pub struct Request {
    entry: RequestEntry,
    /// When it got its handle.
    pub order: u64,
    /// Where it was last started.
    site: Option<Site>,
    /// `None` only while it is spare.
    work: Option<Rc<Work>>,
    pub is_active: bool,
    pub is_persistent: bool,
    is_cancelled: bool,
    status_need: Option<StatusNeed>,
    /// The send of an exchange. The request itself is the receive.
    other_half: Option<RequestEntry>,
    /// While it is spare, the next such.
    next: Option<Box<Self>>,
}

#[derive(Default)]
pub struct Requests {
    by_handle: WordMap<Box<Request>>,
    /// Those whose handle MPI has given to another thread, before the one that freed it could say so.
    #[expect(clippy::vec_box, reason = "they go back to the others")]
    displaced: Map<Handle, Vec<Box<Request>>>,
    /// Freed ones are used again, each with its place in the ledger.
    spare: Option<Box<Request>>,
}

impl Requests {
    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&Request> {
        self.by_handle.get(handle.0).map(|it| &**it)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Request> {
        self.by_handle.get_mut(handle.0).map(|it| &mut **it)
    }

    /// Files a request under a new handle that MPI has just given it.
    pub fn rename(&mut self, call: &Call<'_>, handle: Handle, mut request: Box<Request>) {
        request.entry.set_handle(handle.0);
        request.order = LEDGER.next_order();
        self.put(call, handle, request);
    }

    #[inline(always)]
    pub fn put(&mut self, call: &Call<'_>, handle: Handle, request: Box<Request>) {
        if let Some(earlier) = self.by_handle.insert(handle.0, request) {
            call.rarely(move |call| self.displace(call, handle, earlier));
        }
    }

    fn displace(&mut self, call: &Call<'_>, handle: Handle, request: Box<Request>) {
        if turn::is_concurrent() {
            let others = self.displaced.entry(handle).or_default();
            if others.len() < MOST_DISPLACED {
                return others.push(request);
            } else if others.iter().any(|it| it.may_change_counts()) {
                call.give_up();
            }
        }
        // It may be a send that was complete at once, and shares its handle with all of that kind.
        if request.may_change_counts() {
            call.give_up();
        }
        self.recycle(request);
    }

    /// Takes out the request that had the handle at the time of `order`. There is none for a request
    /// on an unlisted communicator.
    #[inline(always)]
    pub fn take(&mut self, handle: Handle, order: u64) -> Option<Box<Request>> {
        match self.by_handle.remove_if(handle.0, |it| it.order <= order) {
            None if !self.displaced.is_empty() => self.take_displaced(handle, order),
            request => request,
        }
    }

    #[cold]
    fn take_displaced(&mut self, handle: Handle, order: u64) -> Option<Box<Request>> {
        let all = self.displaced.get_mut(&handle)?;
        let request = all.remove(all.iter().rposition(|it| it.order <= order)?);
        if all.is_empty() {
            self.displaced.remove(&handle);
        }
        Some(request)
    }

    /// Takes a request out of the ledger.
    #[inline(always)]
    pub fn recycle(&mut self, mut request: Box<Request>) {
        if request.entry.clear() && request.is_usual() {
            (request.work, request.status_need) = (None, None);
            std::mem::swap(&mut self.spare, &mut request.next);
            // The swap has left nothing to drop.
            std::mem::forget(self.spare.replace(request));
        }
    }
}

impl Request {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            entry: RequestEntry::vacant(&LEDGER),
            order: 0,
            site: None,
            work: None,
            is_active: false,
            is_persistent: false,
            is_cancelled: false,
            status_need: None,
            other_half: None,
            next: None,
        })
    }

    /// Lists it as `work`, and gives its order.
    #[inline(always)]
    fn list(&mut self, call: &Call<'_>, handle: Handle, work: &Work, is_started: bool) -> u64 {
        (self.site, self.is_active) =
            (call.site, is_started && !matches!(work.kind, Kind::Nothing));
        if is_started && work.has_wildcard() {
            self.status_need = Some(StatusNeed::new());
        }
        let standing = if self.is_active {
            Standing::Active
        } else {
            Standing::Inactive
        };
        let order = LEDGER.next_order();
        (self.entry).write((handle.0, standing), order, call.site, work.operation);
        order
    }

    /// Starts it, if it is persistent.
    #[inline(always)]
    pub fn start(&mut self, call: &Call<'_>, handle: Handle) {
        let Some(mut work) = self.work.take_if(|_| self.is_persistent) else {
            return;
        };
        if let (Kind::Collective(function, signature), Some(context)) = (work.kind, &work.context) {
            work = Work::collective(call, Rc::clone(context), function, signature, true);
        }
        work.count_sent(call.site);
        self.list(call, handle, &work, true);
        self.work = Some(work);
    }

    /// Adds the send of an exchange.
    pub fn add_half(&mut self, handle: Handle, send: Packed) {
        let entry = self.other_half.insert(RequestEntry::vacant(&LEDGER));
        entry.write((handle.0, Standing::Active), self.order, self.site, send);
    }

    #[inline(always)]
    fn active_work(&self) -> Option<&Work> {
        self.work.as_deref().filter(|_| self.is_active)
    }

    #[inline(always)]
    fn is_usual(&self) -> bool {
        !self.is_cancelled && self.other_half.is_none()
    }

    /// [`Packed::OTHER`] if it is not active.
    #[inline(always)]
    pub fn operation(&self) -> Packed {
        let work = self.active_work().filter(|_| !self.is_cancelled);
        work.map_or(Packed::OTHER, |it| it.operation)
    }

    /// Whether the counts will be wrong if nobody hears how it ends. A cancel may come too late.
    pub fn may_change_counts(&self) -> bool {
        let is_withdrawn = |it: &Work| self.is_cancelled && matches!(it.kind, Kind::Send(..));
        self.active_work()
            .is_some_and(|it| it.receives() || is_withdrawn(it))
    }

    /// Whether only its status can tell how the counts change.
    pub fn needs_status(&self) -> bool {
        self.status_need.is_some()
    }

    pub fn cancel(&mut self, call: &Call<'_>, handle: Handle) {
        if !self.is_active {
            return;
        }
        // No status says which half was withdrawn.
        if self.other_half.take().is_some() {
            call.give_up();
        }
        self.is_cancelled = true;
        self.status_need = self.may_change_counts().then(StatusNeed::new);
        let handle = (handle.0, Standing::Active);
        (self.entry).write(handle, self.order, self.site, Packed::OTHER);
    }

    /// Whether a cancel came in time.
    fn was_stopped(&self, call: &Call<'_>, status: Option<Pointer>) -> bool {
        let mut cancelled: c_int = 0;
        match status {
            _ if !(self.is_cancelled && self.may_change_counts()) => {}
            Some(status) => _ = call.mpi(&helpers::Test_cancelled, [status.0, out(&mut cancelled)]),
            // Another thread has cancelled it during the wait.
            None => call.give_up(),
        }
        cancelled != 0
    }
}

/// Lists a request that MPI has just made.
#[inline(always)]
pub fn add(call: &Call<'_>, handle: Handle, work: Rc<Work>, is_persistent: bool) {
    // Most small sends are complete at once, and then leave nothing to count or to wait for.
    if call.abi.requests.is_complete(handle.0) {
        if !(is_persistent || work.receives() || matches!(work.kind, Kind::SmallRead)) {
            return;
        }
        call.state.lists_complete.set(true);
    }
    let mut requests = call.state.requests.borrow_mut();
    let mut request = requests.spare.take().unwrap_or_else(Request::new);
    std::mem::swap(&mut requests.spare, &mut request.next);
    request.order = request.list(call, handle, &work, !is_persistent);
    (request.work, request.is_persistent) = (Some(work), is_persistent);
    requests.put(call, handle, request);
}

/// Notes that the request which had the handle at the time of `order` is complete. If the call `frees`
/// it and it is not persistent, it is gone.
#[inline(always)]
pub fn complete(call: &Call<'_>, handle: Handle, order: u64, status: Option<Pointer>, frees: bool) {
    if call.abi.requests.is_complete(handle.0) && !call.state.lists_complete.get() {
        return call.note_progress();
    }
    let mut requests = call.state.requests.borrow_mut();
    let Some(mut request) = requests.take(handle, order) else {
        return call.note_progress();
    };
    match request.active_work() {
        None => {}
        Some(work) if request.is_usual() && !matches!(work.kind, Kind::SmallRead) => {
            work.count_received(call, status, request.site);
            call.note_progress();
        }
        Some(_) => {
            drop(requests);
            let unusual = &mut *request;
            call.rarely(move |call| complete_unusual(call, unusual, status));
            requests = call.state.requests.borrow_mut();
        }
    }
    if frees && !request.is_persistent {
        requests.recycle(request);
    } else {
        (request.is_active, request.status_need) = (false, None);
        request.entry.set_inactive();
        requests.put(call, handle, request);
    }
}

fn complete_unusual(call: &Call<'_>, request: &mut Request, status: Option<Pointer>) {
    let was_stopped = request.was_stopped(call, status);
    (request.is_cancelled, request.other_half) = (false, None);
    let Some(work) = request.active_work() else {
        return;
    };
    match work.kind {
        Kind::SmallRead => return crate::window_polls::complete_request(call),
        Kind::Send(counter, tag, _) if was_stopped => counter.remove(tag),
        _ if was_stopped => {}
        _ => work.count_received(call, status, request.site),
    }
    call.note_progress();
}

/// Stands for a request whose effect on the counts only its status can tell.
pub struct StatusNeed(());

/// How many there are. It changes only during a turn.
static STATUS_NEEDS: AtomicU32 = AtomicU32::new(0);

impl StatusNeed {
    #[inline(always)]
    pub fn new() -> Self {
        STATUS_NEEDS.store(STATUS_NEEDS.load(Relaxed) + 1, Relaxed);
        Self(())
    }

    #[inline(always)]
    pub fn exists() -> bool {
        STATUS_NEEDS.load(Relaxed) != 0
    }
}

impl Drop for StatusNeed {
    #[inline(always)]
    fn drop(&mut self) {
        STATUS_NEEDS.store(STATUS_NEEDS.load(Relaxed).wrapping_sub(1), Relaxed);
    }
}
