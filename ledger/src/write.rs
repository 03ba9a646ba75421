//! The layout of a ledger, and the records that belong to no thread.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::background;
use crate::log::{Lists, Rings};
use crate::paths::Paths;
use crate::table::{Claim, Slot, Table};
use crate::{
    Call, Communicator, ContextKind, Envelope, Epoch, MAGIC, Message, Notes, Origin, Partners,
    Process, Request, Round, Run, Share, Tally, VERSION,
};

pub(crate) const THREADS: usize = 1 << 10;
pub(crate) const REQUESTS: usize = 1 << 16;
pub(crate) const MESSAGES: usize = 1 << 14;
pub(crate) const COMMUNICATORS: usize = 1 << 12;
pub(crate) const RUNS: usize = 1 << 14;
pub(crate) const TALLIES: usize = 1 << 16;
pub(crate) const ROUNDS: usize = 1 << 14;
pub(crate) const SHARES: usize = 1 << 9;
pub(crate) const EPOCHS: usize = 1 << 14;
pub(crate) const PARTNERS: usize = 1 << 14;

/// All zeros until [`Ledger::describe_process`], so that a static one costs no file space. It
/// has its pages to itself, so that it can be mapped anew.
#[repr(C, align(4096))]
pub struct Ledger {
    magic: AtomicU64,
    version: AtomicU64,
    pub(crate) process: Slot<{ Process::WORDS }>,
    /// That of the latest request or event. The runtime's threads race to set it, and so each keeps
    /// its own as well.
    pub(crate) latest_order: AtomicU64,
    latest_message: AtomicU64,
    pub(crate) background: [AtomicU64; background::WORDS],
    pub(crate) text: [AtomicU8; 32],
    pub(crate) calls: Table<{ Call::WORDS }, THREADS>,
    /// The threads that are left out share the last.
    pub(crate) counters: [Counters; THREADS + 1],
    pub(crate) requests: Table<{ Request::WORDS }, REQUESTS>,
    pub(crate) messages: Table<{ Message::WORDS }, MESSAGES>,
    pub(crate) communicators: Table<{ Communicator::WORDS }, COMMUNICATORS>,
    pub(crate) runs: Table<{ Run::WORDS }, RUNS>,
    pub paths: Paths,
    pub(crate) notes: Slot<{ Notes::WORDS }>,
    pub(crate) tallies: Table<{ Tally::WORDS }, TALLIES>,
    pub(crate) rounds: Table<{ Round::WORDS }, ROUNDS>,
    pub(crate) shares: Table<{ Share::WORDS }, SHARES>,
    pub(crate) epochs: Table<{ Epoch::WORDS }, EPOCHS>,
    pub(crate) rings: Rings,
    pub(crate) lists: Lists,
    pub(crate) partners: Table<{ Partners::WORDS }, PARTNERS>,
}

/// The counters of the thread that owns the call slot of the same index. The next owner counts on.
#[repr(C, align(64))]
pub(crate) struct Counters {
    pub progress: AtomicU64,
    pub calls: AtomicU64,
}

impl Ledger {
    /// Meant for a `static`: it is too large for a stack.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            magic: AtomicU64::new(0),
            version: AtomicU64::new(0),
            process: Slot::new(),
            latest_order: AtomicU64::new(0),
            latest_message: AtomicU64::new(0),
            background: [const { AtomicU64::new(0) }; _],
            text: [const { AtomicU8::new(0) }; _],
            calls: Table::new(),
            counters: [const {
                Counters {
                    progress: AtomicU64::new(0),
                    calls: AtomicU64::new(0),
                }
            }; _],
            requests: Table::new(),
            messages: Table::new(),
            communicators: Table::new(),
            runs: Table::new(),
            paths: Paths::new(),
            notes: Slot::new(),
            tallies: Table::new(),
            rounds: Table::new(),
            shares: Table::new(),
            epochs: Table::new(),
            rings: Rings::new(),
            lists: Lists::new(),
            partners: Table::new(),
        }
    }

    /// The offsets of all that may have been written.
    pub(crate) fn used_parts(&self) -> [Range<usize>; 16] {
        macro_rules! part {
            ($field:ident) => {
                part!($field, self.$field.used_bytes())
            };
            ($field:ident, $bytes:expr) => {
                offset_of!(Self, $field)..offset_of!(Self, $field) + $bytes
            };
        }
        [
            0..offset_of!(Self, calls),
            part!(calls),
            part!(counters, self.calls.reached() * size_of::<Counters>()),
            part!(requests),
            part!(messages),
            part!(communicators),
            part!(runs),
            part!(paths),
            part!(notes, size_of_val(&self.notes)),
            part!(tallies),
            part!(rounds),
            part!(shares),
            part!(epochs),
            part!(rings),
            part!(lists),
            part!(partners),
        ]
    }

    /// The first call makes the ledger visible to readers. Calls must not overlap.
    pub fn describe_process(&self, process: &Process) {
        self.process.write(process.encode());
        self.version.store(VERSION, Relaxed);
        self.magic.store(MAGIC, Release);
    }

    /// Calls must not overlap.
    pub fn set_notes(&self, notes: &Notes) {
        self.notes.write(notes.encode());
    }

    /// `remote` is empty except for an intercommunicator. Neither group lists outsiders.
    pub fn add_communicator(
        &'static self,
        context: u64,
        local: &[u32],
        remote: &[u32],
        has_outsiders: bool,
    ) -> CommunicatorEntry {
        let mut runs = Run::covering(context, false, local);
        runs.extend(Run::covering(context, true, remote));
        let record = Communicator {
            context,
            collectives_entered: 0,
            runs: runs.len() as u32,
            has_outsiders,
            name: String::new(),
            kind: ContextKind::Communicator,
            origin: Origin::default(),
        };
        let write_run = |run: &Run| {
            let claim = self.runs.claim();
            claim.write(run.encode());
            claim
        };
        let _runs = runs.iter().map(write_run).collect();
        let claim = self.communicators.claim();
        claim.write(record.encode());
        CommunicatorEntry {
            record,
            claim,
            _runs,
        }
    }

    pub fn add_message(&'static self, envelope: Envelope) -> MessageEntry {
        let order = self.latest_message.fetch_add(1, Relaxed);
        let claim = self.messages.claim();
        claim.write(Message { envelope, order }.encode());
        MessageEntry { _claim: claim }
    }
}

/// Keeps a message in the ledger until it is dropped.
pub struct MessageEntry {
    _claim: Claim<{ Message::WORDS }, MESSAGES>,
}

/// Keeps a communicator in the ledger until it is dropped.
pub struct CommunicatorEntry {
    record: Communicator,
    claim: Claim<{ Communicator::WORDS }, COMMUNICATORS>,
    _runs: Vec<Claim<{ Run::WORDS }, RUNS>>,
}

impl CommunicatorEntry {
    pub fn name(&self) -> &str {
        &self.record.name
    }

    pub fn set_name(&mut self, name: &str) {
        name.clone_into(&mut self.record.name);
        self.claim.write(self.record.encode());
    }

    pub fn set_origin(&mut self, kind: ContextKind, origin: Origin) {
        self.record.kind = kind;
        self.record.origin = origin;
        self.claim.write(self.record.encode());
    }

    /// Counts a collective, and gives its sequence number.
    #[inline]
    pub fn enter_collective(&mut self) -> u64 {
        self.record.collectives_entered += 1;
        let entered = self.record.collectives_entered;
        self.claim
            .update(Communicator::COLLECTIVES_WORD, |_| entered);
        entered
    }
}
