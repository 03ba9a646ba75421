//! The program's requests, from the call that makes one to the call that frees it.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;

use ledger::{CallEntry, Envelope, Operation, Origin, Peer, RequestEntry, SendMode, Site, Text};

use crate::abi::Handle;
use crate::call::Call;
use crate::context::{Context, Signature};
use crate::pointer::{Pointer, out};
use crate::table::helpers;

/// What a request does each time that it is started.
pub enum Work {
    Send(Outgoing),
    Receive(Incoming),
    Exchange(Box<(Outgoing, Incoming)>),
    Collective(Rc<Context>, Signature),
    /// Its peer is `MPI_PROC_NULL`, so it is complete from the start.
    Nothing,
    /// From a window, perhaps as a poll.
    SmallRead,
    Other,
}

pub struct Outgoing {
    pub context: Rc<Context>,
    pub peer: u32,
    pub tag: u32,
    pub bytes: Option<u64>,
    pub mode: SendMode,
    /// Strict mode makes it synchronous.
    pub strict: bool,
}

pub struct Incoming {
    pub context: Rc<Context>,
    pub envelope: Envelope,
}

impl Outgoing {
    #[inline(always)]
    pub fn operation(&self) -> Operation {
        let envelope = Envelope {
            context: self.context.id,
            peer: Peer::Rank(self.peer),
            tag: Some(self.tag),
            bytes: self.bytes,
            step_of: None,
        };
        Operation::Send(envelope, self.mode)
    }

    #[inline(always)]
    pub fn count(&self, site: Option<Site>) {
        self.context
            .count_sent(self.peer, self.tag, self.bytes, site);
    }
}

impl Incoming {
    #[inline(always)]
    pub fn has_wildcard(&self) -> bool {
        self.envelope.peer == Peer::Any || self.envelope.tag.is_none()
    }

    /// Counts the message that it has received.
    #[inline(always)]
    pub fn count(&self, call: &Call<'_>, status: Option<Pointer>, site: Option<Site>) {
        let Self { context, envelope } = self;
        match (envelope.peer, envelope.tag, status) {
            (Peer::Rank(peer), Some(tag), _) => context.count_received(peer, tag, site),
            (.., Some(status)) => context.count_status(call.abi, status, site, call.function.name),
            (.., None) => call.give_up(),
        }
    }
}

pub struct Request {
    work: Work,
    name: &'static str,
    pub persistent: bool,
    site: Cell<Option<Site>>,
    cancelled: Cell<bool>,
    /// Present from its start until it is seen to be complete.
    active: RefCell<Option<(RequestEntry, Operation)>>,
    /// The send of an exchange, for as long. `active` is its receive.
    other_half: RefCell<Option<RequestEntry>>,
}

impl Request {
    pub fn new(call: &Call<'_>, work: Work, persistent: bool) -> Rc<Self> {
        if matches!(&work, Work::Receive(message) if message.has_wildcard()) {
            call.state.wants_statuses.set(true);
        }
        Rc::new(Self {
            work,
            name: call.function.name,
            persistent,
            site: Cell::new(call.site),
            cancelled: Cell::new(false),
            active: RefCell::new(None),
            other_half: RefCell::new(None),
        })
    }

    /// Comes before MPI's own start, so that no peer sees what the ledger lacks.
    pub fn start(&self, call: &Call<'_>) -> Operation {
        let operation = match &self.work {
            Work::Send(message) => {
                message.count(call.site);
                message.operation()
            }
            Work::Receive(message) => Operation::Receive(message.envelope),
            Work::Exchange(halves) => {
                let (send, receive) = &**halves;
                send.count(call.site);
                call.remember(send.operation());
                let entry = (call.thread).post_from(call.origin(), send.operation(), false, None);
                self.other_half.replace(Some(entry));
                Operation::Receive(receive.envelope)
            }
            Work::Collective(context, signature) => {
                let collective = context.enter_collective(self.name, *signature, call.site);
                Operation::Collective(Text::new(self.name), collective)
            }
            Work::Nothing => return Operation::Other,
            Work::SmallRead | Work::Other => Operation::Other,
        };
        self.site.set(call.site);
        self.cancelled.set(false);
        self.list(call, operation);
        operation
    }

    fn list(&self, call: &Call<'_>, operation: Operation) {
        let origin = Origin {
            call: Some(Text::new(self.name)),
            site: self.site.get(),
        };
        let strict = matches!(&self.work, Work::Send(message) if message.strict);
        let entry = call.thread.post_from(origin, operation, strict, None);
        self.active.replace(Some((entry, operation)));
    }

    /// Files it under the handle that MPI has put at argument `index`.
    pub fn register(self: Rc<Self>, call: &Call<'_>, index: usize) {
        // Libraries give one handle to all sends that complete at once. And another thread may
        // have freed this handle, and still hold its request.
        let earlier = call
            .state
            .requests
            .borrow_mut()
            .insert(call.handle_at(index), self);
        if earlier
            .and_then(Rc::into_inner)
            .is_some_and(|it| it.may_change_counts())
        {
            call.give_up();
        }
    }

    /// `None` if it is not active.
    pub fn operation(&self) -> Option<Operation> {
        self.active.borrow().as_ref().map(|active| active.1)
    }

    /// Whether the counts will be wrong if nobody hears how it ends. A cancel may come too late.
    pub fn may_change_counts(&self) -> bool {
        self.active.borrow().is_some()
            && match self.work {
                Work::Receive(_) | Work::Exchange(_) => true,
                Work::Send(_) => self.cancelled.get(),
                _ => false,
            }
    }

    /// Whether only its status can tell how the counts change.
    #[inline(always)]
    pub fn needs_status(&self) -> bool {
        let has_wildcard = matches!(&self.work, Work::Receive(message) if message.has_wildcard());
        (has_wildcard || self.cancelled.get()) && self.may_change_counts()
    }

    /// Tells how many of the ledger's requests it stands for.
    pub fn await_in(&self, call: &CallEntry<'_>, polled: bool) -> u32 {
        let (mut active, mut other_half) = (self.active.borrow_mut(), self.other_half.borrow_mut());
        let entries = active.iter_mut().map(|(entry, _)| entry);
        let mut count = 0;
        for entry in entries.chain(&mut *other_half) {
            call.awaits(entry);
            if polled {
                entry.set_polled();
            }
            count += 1;
        }
        count
    }

    pub fn cancel(&self, call: &Call<'_>) {
        // No status says which half was withdrawn.
        if self.other_half.take().is_some() {
            call.give_up();
        }
        if self.operation().is_some() {
            self.cancelled.set(true);
            call.state.wants_statuses.set(true);
            self.list(call, Operation::Other);
        }
    }

    /// Notes that it is complete.
    pub fn settle(&self, call: &Call<'_>, status: Option<Pointer>) {
        if self.active.borrow().is_none() {
            return;
        }
        let mut cancelled: c_int = 0;
        if self.cancelled.get() && self.may_change_counts() {
            match status {
                Some(status) => {
                    call.mpi(&helpers::Test_cancelled, [status.0, out(&mut cancelled)]);
                }
                // Another thread has cancelled it during the wait.
                None => call.give_up(),
            }
        }
        match (&self.work, cancelled) {
            (Work::Receive(message), 0) => message.count(call, status, self.site.get()),
            (Work::Exchange(halves), 0) => halves.1.count(call, None, self.site.get()),
            (Work::Send(message), 1..) => {
                message.context.count_cancelled(message.peer, message.tag)
            }
            _ => {}
        }
        let entry = self.active.take().map(|(entry, _)| entry);
        for entry in entry.into_iter().chain(self.other_half.take()) {
            call.thread.retire(entry);
        }
        match self.work {
            Work::SmallRead => crate::window_polls::complete_request(call),
            _ => call.thread.note_progress(),
        }
    }

    /// Notes that a Wait or Test has completed it, and so freed it unless it is persistent.
    pub fn finish(self: &Rc<Self>, call: &Call<'_>, handle: Handle, status: Option<Pointer>) {
        self.settle(call, status);
        if !self.persistent {
            self.forget(call, handle);
        }
    }

    pub fn forget(self: &Rc<Self>, call: &Call<'_>, handle: Handle) {
        let mut requests = call.state.requests.borrow_mut();
        if requests.get(&handle).is_some_and(|it| Rc::ptr_eq(it, self)) {
            requests.remove(&handle);
        }
    }
}

/// `None` also for requests on unlisted communicators.
pub fn find(call: &Call<'_>, handle: Handle) -> Option<Rc<Request>> {
    call.state.requests.borrow().get(&handle).cloned()
}
