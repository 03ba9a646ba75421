//! The ledger, and what the recorder remembers between calls.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::rc::Rc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock};

use ledger::{Ledger, Notes, Process, Shares, Text};

use crate::abi::{Abi, Handle};
use crate::context::Context;
use crate::messages::Messages;
use crate::requests::Requests;
use crate::sites::Callers;
use crate::word_map::WordMap;

#[unsafe(export_name = "mpiwhy_recorder_ledger")]
pub static LEDGER: Ledger = Ledger::new();

static STATE: AtomicPtr<State> = AtomicPtr::new(std::ptr::null_mut());
static UNMODELLED: OnceLock<&str> = OnceLock::new();

/// The cells, and all that they lead to, are touched only during a [`Turn`](crate::turn::Turn).
pub struct State {
    pub abi: &'static Abi,
    pub strict: bool,
    pub callers: Callers,
    pub process: Process,
    pub messages: RefCell<Messages>,
    /// These are by handle. A size is that of a datatype that has been used since it was made.
    pub sizes: RefCell<WordMap<u64>>,
    pub shares: RefCell<Shares>,
    pub communicators: RefCell<WordMap<Rc<Context>>>,
    pub windows: RefCell<WordMap<Rc<Context>>>,
    pub files: RefCell<WordMap<Rc<Context>>>,
    pub requests: RefCell<Requests>,
    /// Some request has been listed though it was complete from the start.
    pub lists_complete: Cell<bool>,
    /// How many communicators without a common parent were made, by a hash of their members.
    pub formed: RefCell<Map<u64, u64>>,
    /// How many threads are making an intercommunicator.
    pub joining: Cell<u32>,
}

impl State {
    /// MPI may give the handle of a freed datatype to another.
    pub fn forget_datatype(&self, handle: Handle) {
        if self.sizes.borrow_mut().remove(handle.0).is_some() {
            self.messages.borrow_mut().forget(handle);
        }
    }
}

#[inline(always)]
pub fn running() -> Option<&'static State> {
    // SAFETY: it is null or leaked.
    unsafe { STATE.load(Acquire).as_ref() }
}

pub fn start(state: State) {
    STATE.store(Box::into_raw(Box::new(state)), Release);
}

pub fn stop() {
    STATE.store(std::ptr::null_mut(), Release);
}

/// Says that the ledger can no longer prove anything, because of a call to `name`.
#[cold]
pub fn note_unmodelled(name: &'static str) {
    if UNMODELLED.set(name).is_ok() {
        publish_notes();
    }
}

pub fn publish_notes() {
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock();
    LEDGER.set_notes(&Notes {
        strict: ledger::strict_is_requested(),
        from_outside: true,
        unmodelled: UNMODELLED.get().copied().map(Text::new),
    });
}

pub fn thread_id() -> u32 {
    // SAFETY: it has no precondition. Older C libraries have no function for it.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Adds a word to a hash, alike in every process.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product =
        (hash.rotate_left(23) ^ word ^ 0x2545_f491_4f6c_dd1d) as u128 * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Its keys are a word or two, and hashing one takes a multiplication.
pub type Map<K, V> = HashMap<K, V, BuildHasherDefault<WordHasher>>;

#[derive(Default)]
pub struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline(always)]
    fn write_u64(&mut self, word: u64) {
        self.0 = mix(self.0, word);
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}
