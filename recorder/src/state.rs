//! The ledger, and what the recorder remembers between calls.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, OnceLock};

use ledger::{History, Ledger, Notes, Process, Shares, Text};

use crate::abi::{Abi, Handle};
use crate::context::Context;
use crate::requests::Request;
use crate::routes::Routes;
use crate::sites::Callers;

#[unsafe(export_name = "mpiwhy_recorder_ledger")]
pub static LEDGER: Ledger = Ledger::new();

static STATE: AtomicPtr<State> = AtomicPtr::new(std::ptr::null_mut());
/// Not a `Mutex`, whose guard would cost even the programs that need no lock.
static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
/// Threads may call MPI at the same time. Otherwise the program keeps them apart, and us too.
static CONCURRENT: AtomicBool = AtomicBool::new(false);
static UNMODELLED: OnceLock<&str> = OnceLock::new();

/// The cells, and all that they lead to, are touched only during a [`Turn`].
pub struct State {
    pub abi: &'static Abi,
    pub strict: bool,
    pub callers: Callers,
    pub process: Process,
    pub routes: Routes,
    pub history: RefCell<History>,
    pub shares: RefCell<Shares>,
    pub communicators: RefCell<Map<Handle, Rc<Context>>>,
    pub windows: RefCell<Map<Handle, Rc<Context>>>,
    pub files: RefCell<Map<Handle, Rc<Context>>>,
    pub requests: RefCell<Map<Handle, Rc<Request>>>,
    /// Some request has had a wildcard or been cancelled. Until then none needs its status.
    pub wants_statuses: Cell<bool>,
    /// How many communicators without a common parent were made, by a hash of their members.
    pub formed: RefCell<Map<u64, u64>>,
    /// How many threads are making an intercommunicator.
    pub joining: Cell<u32>,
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

pub fn expect_concurrent_calls() {
    CONCURRENT.store(true, Relaxed);
}

#[inline(always)]
pub fn is_concurrent() -> bool {
    CONCURRENT.load(Relaxed)
}

/// A thread's right to the state. It gives it up whenever it calls MPI, which may block.
pub struct Turn {
    locked: bool,
}

impl Turn {
    #[inline(always)]
    pub fn take() -> Self {
        let turn = Self {
            locked: is_concurrent(),
        };
        turn.resume();
        turn
    }

    /// `action` must not touch the state.
    #[inline(always)]
    pub fn without<T>(&self, action: impl FnOnce() -> T) -> T {
        self.pause();
        let result = action();
        self.resume();
        result
    }

    #[inline(always)]
    fn resume(&self) {
        if self.locked {
            // SAFETY: the mutex is initialized, and this thread does not hold it.
            unsafe { libc::pthread_mutex_lock(&raw mut LOCK) };
        }
    }

    #[inline(always)]
    fn pause(&self) {
        if self.locked {
            // SAFETY: this thread holds it.
            unsafe { libc::pthread_mutex_unlock(&raw mut LOCK) };
        }
    }
}

impl Drop for Turn {
    #[inline(always)]
    fn drop(&mut self) {
        self.pause();
    }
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
pub fn mix(hash: u64, word: u64) -> u64 {
    let product =
        u128::from(hash.rotate_left(23) ^ word ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Its keys are single words, and hashing one takes a multiplication.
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
