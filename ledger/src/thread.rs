//! What a thread writes: its calls, the requests that it posts, and its progress.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::dumps;
use crate::sharing::leave_if_forked;
use crate::table::Claim;
use crate::write::{Counters, REQUESTS, THREADS};
use crate::{
    Call, CallId, Ledger, Operation, Packed, Posture, Request, Site, Standing, Text, Wait,
};

/// How many request slots a thread keeps for its next requests.
const SPARE_SLOTS: usize = 32;

type RequestClaim = Claim<{ Request::WORDS }, REQUESTS>;

/// One thread's access to a ledger. Keep it in thread-local storage.
pub struct Thread {
    pub(crate) ledger: &'static Ledger,
    pub(crate) tid: u32,
    pub(crate) claim: Claim<{ Call::WORDS }, THREADS>,
    counters: &'static Counters,
    in_call: Cell<bool>,
    latest_request: Cell<u64>,
    spare: RefCell<Vec<RequestClaim>>,
}

impl Thread {
    pub fn new(ledger: &'static Ledger, tid: u32) -> Self {
        leave_if_forked();
        let claim = ledger.calls.claim();
        let counters = &ledger.counters[claim.index().unwrap_or(THREADS)];
        dumps::include(counters);
        Self {
            ledger,
            tid,
            claim,
            counters,
            in_call: Cell::new(false),
            latest_request: Cell::new(0),
            spare: RefCell::default(),
        }
    }

    /// Records a call until the entry is dropped. A call within another is not recorded.
    #[inline]
    pub fn enter(&self, name: &'static str, wait: Wait, posture: Posture) -> CallEntry<'_> {
        self.enter_from(None, name, wait, posture)
    }

    #[inline(always)]
    pub fn enter_from(
        &self,
        site: Option<Site>,
        name: &'static str,
        wait: Wait,
        posture: Posture,
    ) -> CallEntry<'_> {
        let marker = 0u8;
        let nested = self.in_call.replace(true);
        let record = self.claim.index().filter(|_| !nested).map(|index| {
            let id = increment(&self.counters.calls) * THREADS as u64 + index as u64;
            Call {
                id: CallId(NonZeroU64::new(id).unwrap_or(NonZeroU64::MAX)),
                name: Text::new(name),
                tid: self.tid,
                stack: &raw const marker as u64,
                posture,
                wait,
                site,
            }
        });
        if let Some(record) = &record {
            self.claim.write(record.encode());
        }
        CallEntry {
            thread: self,
            nested,
            record,
        }
    }

    /// Sets the current call aside while a callback makes a call of its own.
    pub fn interrupt<T>(&self, action: impl FnOnce() -> T) -> T {
        let (outer, in_call) = (self.claim.read(), self.in_call.replace(false));
        let result = action();
        self.in_call.set(in_call);
        if let Some(outer) = outer.filter(|_| in_call) {
            self.claim.write(outer);
        }
        result
    }

    /// Notes that a message moved or a collective completed.
    ///
    /// Call it *after* a peer can see the effect. Then, if two samples show the same count and
    /// the second shows the thread asleep, all that it sent had arrived before the first.
    #[inline(always)]
    pub fn note_progress(&self) {
        increment(&self.counters.progress);
    }

    /// How often it has noted progress.
    #[inline]
    pub fn progress(&self) -> u64 {
        self.counters.progress.load(Relaxed)
    }

    #[inline]
    pub fn post(&self, operation: Operation) -> RequestEntry {
        self.post_from(None, operation, false)
    }

    /// For `strict`, see [`Request::strict`].
    #[inline(always)]
    pub fn post_from(
        &self,
        site: Option<Site>,
        operation: Operation,
        strict: bool,
    ) -> RequestEntry {
        let shared = &self.ledger.latest_order;
        let order = shared.load(Relaxed).max(self.latest_request.get()) + 1;
        shared.store(order, Relaxed);
        self.latest_request.set(order);
        let spare = self.spare.borrow_mut().pop();
        let claim = spare.unwrap_or_else(|| self.ledger.requests.claim());
        claim.write(Request::encode(
            order,
            site,
            operation.pack().with_strict(strict),
            None,
        ));
        RequestEntry { claim }
    }

    /// Removes a request, whichever thread posted it. Dropping the entry does so more slowly.
    #[inline]
    pub fn retire(&self, entry: RequestEntry) {
        let mut spare = self.spare.borrow_mut();
        if spare.len() < SPARE_SLOTS && entry.clear() {
            spare.push(entry.claim);
        }
    }
}

/// `exit` drops it even in a child that never called MPI.
impl Drop for Thread {
    fn drop(&mut self) {
        leave_if_forked();
    }
}

/// Adds one to a counter that only this thread writes.
#[inline]
fn increment(counter: &AtomicU64) -> u64 {
    let value = counter.load(Relaxed) + 1;
    counter.store(value, Release);
    value
}

/// Keeps a request in the ledger until it is retired or dropped.
pub struct RequestEntry {
    claim: RequestClaim,
}

impl RequestEntry {
    /// For the recorder. It lists nothing until [`Self::write`].
    pub fn vacant(ledger: &'static Ledger) -> Self {
        let claim = ledger.requests.claim();
        Self { claim }
    }

    /// Lists a request that the program knows by `handle`.
    #[inline(always)]
    pub fn write(
        &self,
        handle: (u64, Standing),
        order: u64,
        site: Option<Site>,
        operation: Packed,
    ) {
        let record = Request::encode(order, site, operation, Some(handle));
        self.claim.write(record);
    }

    pub fn set_handle(&self, handle: u64) {
        self.claim.update(Request::LINK_WORD, |_| handle);
    }

    #[inline]
    pub fn set_inactive(&self) {
        self.claim
            .update(Request::FLAGS_WORD, |flags| flags | Request::INACTIVE);
    }

    #[inline]
    pub fn set_matched(&mut self) {
        self.claim
            .update(Request::FLAGS_WORD, |flags| flags | Request::MATCHED);
    }

    /// Tells whether it is worth keeping for another request. Half of the table is never kept.
    #[inline(always)]
    pub fn clear(&self) -> bool {
        self.claim.clear();
        self.claim.index().is_some_and(|it| it < REQUESTS / 2)
    }
}

/// Keeps a call in the ledger until it is dropped.
pub struct CallEntry<'a> {
    thread: &'a Thread,
    nested: bool,
    record: Option<Call>,
}

impl CallEntry<'_> {
    /// Makes `request` one of those that [`Wait::All`] or [`Wait::Any`] refers to.
    #[inline]
    pub fn awaits(&self, request: &mut RequestEntry) {
        if let Some(record) = &self.record {
            request
                .claim
                .update(Request::LINK_WORD, |_| record.id.0.get());
        }
    }

    #[inline]
    pub fn set_wait(&mut self, wait: Wait) {
        if let Some(record) = &mut self.record {
            record.wait = wait;
            self.thread.claim.write(record.encode());
        }
    }

    #[inline]
    pub fn set_posture(&mut self, posture: Posture) {
        if let Some(record) = &mut self.record {
            record.posture = posture;
            self.thread
                .claim
                .update(Call::POSTURE_WORD, |_| posture.encode());
        }
    }
}

impl Drop for CallEntry<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.nested {
            self.thread.claim.clear();
            self.thread.in_call.set(false);
        }
    }
}
