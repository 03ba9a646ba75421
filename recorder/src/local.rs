//! What belongs to one thread.
#![allow(unsafe_code)]

use std::cell::{Cell, LazyCell, RefCell};
use std::sync::atomic::AtomicU64;

use ledger::{Log, RequestEntry, Thread};

use crate::abi::Status;
use crate::arch::{set_thread_word, thread_word};
use crate::entry::Function;
use crate::paths::ThreadStack;
use crate::state::{self, LEDGER};
use crate::window_polls::WindowPolls;

/// A run of failed polls is looked at once in this many. It is a prime, so that a loop over several
/// probes comes to each.
const POLLS_PER_RECORD: u32 = 251;

pub struct Local {
    pub log: Log,
    pub thread: Thread,
    /// The function that the thread is in.
    pub inside: Cell<Option<&'static Function>>,
    /// It has made a call that seemed to be MPI's own, outside I/O.
    pub has_passed_on: Cell<bool>,
    /// Since the last call of another kind.
    failed_polls: Cell<u32>,
    /// What a failed Iprobe looked for.
    probe: Cell<Option<RequestEntry>>,
    pub stack: LazyCell<ThreadStack>,
    pub window_polls: RefCell<WindowPolls>,
    pub scratch: Scratch,
}

/// Memory that MPI may use until the call returns. A call within that one gets its own.
#[derive(Default)]
pub struct Scratch {
    /// For a copy that is not in the ledger.
    pub handles: Cell<Vec<AtomicU64>>,
    pub statuses: Cell<Vec<Status>>,
}

impl Scratch {
    pub fn set_aside<T>(&self, action: impl FnOnce() -> T) -> T {
        let (handles, statuses) = (self.handles.take(), self.statuses.take());
        let result = action();
        self.handles.set(handles);
        self.statuses.set(statuses);
        result
    }
}

impl Local {
    fn new() -> Self {
        let thread = Thread::new(&LEDGER, state::thread_id());
        Self {
            log: Log::of(&thread),
            inside: Cell::new(None),
            has_passed_on: Cell::new(false),
            failed_polls: Cell::new(0),
            probe: Cell::new(None),
            stack: LazyCell::new(ThreadStack::own),
            window_polls: RefCell::default(),
            scratch: Scratch::default(),
            thread,
        }
    }

    /// The running thread's, within or after a [`Self::start`].
    #[inline(always)]
    pub fn with<T>(action: impl FnOnce(Option<&Self>) -> T) -> T {
        // SAFETY: the word is null, or names one that outlasts the running call.
        action(unsafe { thread_word().cast::<Self>().as_ref() })
    }

    /// Gives the thread one, at least for the time of `action`.
    #[cold]
    pub fn start<T>(action: impl FnOnce() -> T) -> T {
        thread_local!(static LOCAL: Local = Local::new());
        let adopt = |local: &Self| set_thread_word(std::ptr::from_ref(local).cast());
        // Exit handlers, where programs often finalize, run after thread-local storage is gone.
        let at_exit = LOCAL
            .try_with(adopt)
            .is_err()
            .then(|| Box::new(Self::new()));
        at_exit.as_deref().inspect(|it| adopt(it));
        action()
    }

    /// Counts a failed poll, if it is one of the many that need no more.
    #[inline(always)]
    pub fn skip_poll(&self) -> bool {
        let earlier = self.failed_polls.get();
        let skips = (1..POLLS_PER_RECORD).contains(&earlier);
        if skips {
            self.failed_polls.set(earlier + 1);
        }
        skips
    }

    /// Counts one of the others, and tells whether it is the first of its run.
    #[inline(always)]
    pub fn record_poll(&self, probe: Option<RequestEntry>) -> bool {
        self.keep_probe(probe);
        self.failed_polls.replace(1) == 0
    }

    #[inline(always)]
    pub fn end_polls(&self) {
        if self.failed_polls.get() != 0 {
            self.failed_polls.set(0);
            self.keep_probe(None);
        }
    }

    #[inline(never)]
    fn keep_probe(&self, probe: Option<RequestEntry>) {
        if let Some(earlier) = self.probe.replace(probe) {
            self.thread.retire(earlier);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        set_thread_word(std::ptr::null());
    }
}
