//! What the recorder writes for each call: one event, in a ring of the thread's own.
//!
//! The latest event also stands for the call in progress. A call that waits for requests adds a raw
//! copy of their handles. The reader makes calls and requests of these, in `read::logs`.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sharing::leave_if_forked;
use crate::table::Slot;
use crate::write::THREADS;
use crate::{Event, HandleList, Handles, Ledger, Need, Packed, Site, Text, Thread, dumps};

/// How many of its last calls a rank keeps.
pub(crate) const EVENTS: usize = 1 << 6;
/// A call is at most so many events.
const CALL_EVENTS: usize = 2;
pub(crate) const LIST_WORDS: usize = 1 << 19;
const LEAST_ROOM: usize = 16;

/// The log of the thread that owns the call slot of the same index. The next owner writes on.
#[repr(C, align(64))]
pub(crate) struct Ring {
    /// Zero, or the order of the event whose call the thread is in.
    pub current: AtomicU64,
    /// As in [`Call`](crate::Call).
    pub tid: AtomicU64,
    pub stack: AtomicU64,
    written: AtomicU64,
    /// The thread's part of the lists, and how much of it the latest list fills. All are in words.
    room_start: AtomicU64,
    room_length: AtomicU64,
    room_used: AtomicU64,
    /// After the ring come copies of the events of a call that was interrupted.
    pub events: [Slot<{ Event::WORDS }>; EVENTS + CALL_EVENTS],
}

#[repr(C)]
pub(crate) struct Rings {
    /// No ring from here on has been used.
    pub reached: AtomicU64,
    pub handles: Slot<{ Handles::WORDS }>,
    /// The threads that are left out share the last.
    pub all: [Ring; THREADS + 1],
}

/// Room for handles. A thread that outgrows its part takes one of at least twice the size.
#[repr(C)]
pub(crate) struct Lists {
    taken: AtomicU64,
    pub words: [AtomicU64; LIST_WORDS],
}

impl Rings {
    pub const fn new() -> Self {
        const fn zero() -> AtomicU64 {
            AtomicU64::new(0)
        }
        Self {
            reached: zero(),
            handles: Slot::new(),
            all: [const {
                Ring {
                    current: zero(),
                    tid: zero(),
                    stack: zero(),
                    written: zero(),
                    room_start: zero(),
                    room_length: zero(),
                    room_used: zero(),
                    events: [const { Slot::new() }; _],
                }
            }; _],
        }
    }

    pub fn used_bytes(&self) -> usize {
        offset_of!(Self, all) + THREADS.min(self.reached.load(Acquire) as usize) * size_of::<Ring>()
    }
}

impl Lists {
    pub const fn new() -> Self {
        Self {
            taken: AtomicU64::new(0),
            words: [const { AtomicU64::new(0) }; _],
        }
    }

    pub fn used_bytes(&self) -> usize {
        offset_of!(Self, words) + LIST_WORDS.min(self.taken.load(Acquire) as usize) * 8
    }
}

impl Ledger {
    /// Comes before any [`HandleList`].
    pub fn describe_handles(&self, handles: Handles) {
        self.rings.handles.write(handles.encode());
    }

    /// That of the latest request or event.
    #[inline(always)]
    pub fn latest_order(&self) -> u64 {
        self.latest_order.load(Relaxed)
    }

    /// Calls must not overlap, nor with those that add to any [`Log`].
    #[inline(always)]
    pub fn next_order(&self) -> u64 {
        let order = self.latest_order() + 1;
        self.latest_order.store(order, Relaxed);
        order
    }
}

/// One thread's access to its ring. Drop it before the [`Thread`], whose ring then passes to another.
pub struct Log {
    ledger: &'static Ledger,
    ring: &'static Ring,
}

impl Log {
    pub fn of(thread: &Thread) -> Self {
        let (ledger, index) = (thread.ledger, thread.claim.index());
        let rings = &ledger.rings;
        if let Some(index) = index
            && rings.reached.fetch_max(index as u64 + 1, AcqRel) <= index as u64
        {
            dumps::include(&rings.all[..=index]);
        }
        let ring = &rings.all[index.unwrap_or(THREADS)];
        ring.tid.store(thread.tid.into(), Relaxed);
        Self { ledger, ring }
    }

    /// Adds an event, and gives its order.
    #[inline(always)]
    pub fn add(
        &self,
        name: &'static str,
        site: Option<Site>,
        operation: Packed,
        need: Need,
    ) -> u64 {
        let (order, written) = (self.ledger.next_order(), self.ring.written.load(Relaxed));
        self.ring.written.store(written + 1, Relaxed);
        let event = Event::encode(order, Text::new(name), site, operation, need);
        self.ring.events[written as usize % EVENTS].write(event);
        order
    }

    /// Says that the thread is in the call of its latest event, which has this order. `stack` is an
    /// address in the call's frames.
    #[inline(always)]
    pub fn enter(&self, order: u64, stack: u64) -> Entered {
        self.ring.stack.store(stack, Relaxed);
        self.ring.current.store(order, Release);
        Entered(self.ring)
    }

    pub fn is_in_call(&self) -> bool {
        self.ring.current.load(Relaxed) != 0
    }

    /// Room for `count` handles that fill `words`, until the thread asks again.
    #[inline(always)]
    pub fn room(&self, count: u32, words: usize) -> Option<(&'static [AtomicU64], HandleList)> {
        if words as u64 > self.ring.room_length.load(Relaxed) {
            self.grow(words)?;
        }
        self.ring.room_used.store(words as u64, Relaxed);
        let start = self.ring.room_start.load(Relaxed) as u32;
        Some((self.words(start, words)?, HandleList { start, count }))
    }

    #[inline(always)]
    fn words(&self, start: u32, count: usize) -> Option<&'static [AtomicU64]> {
        let start = start as usize;
        self.ledger.lists.words.get(start..start + count)
    }

    #[cold]
    fn grow(&self, words: usize) -> Option<()> {
        let Ledger { rings, lists, .. } = self.ledger;
        (!std::ptr::eq(self.ring, &rings.all[THREADS])).then_some(())?;
        let length = words.next_power_of_two().max(LEAST_ROOM);
        let take = |taken| Some(taken + length as u64).filter(|&it| it <= LIST_WORDS as u64);
        let start = lists.taken.fetch_update(AcqRel, Acquire, take).ok()?;
        dumps::include(self.words(start as u32, length)?);
        self.ring.room_start.store(start, Relaxed);
        self.ring.room_length.store(length as u64, Relaxed);
        Some(())
    }

    /// Sets the current call and its handles aside while a callback makes calls of its own.
    pub fn interrupt<T>(&self, action: impl FnOnce() -> T) -> T {
        let ring = self.ring;
        let [current, stack, start, used] = [
            &ring.current,
            &ring.stack,
            &ring.room_start,
            &ring.room_used,
        ]
        .map(|it| it.load(Relaxed));
        let events: [_; CALL_EVENTS] = std::array::from_fn(|back| {
            let is_it = |slot: &&Slot<_>| Event::order_in(slot.word(0)) + back as u64 == current;
            ring.events.iter().rev().find(is_it)?.read()
        });
        let need = events[0].and_then(Event::decode).map(|it| it.need);
        let room = match need {
            Some(Need::All(_) | Need::Any(_)) => self.words(start as u32, used as usize),
            _ => None,
        };
        let room = room.unwrap_or_default();
        let handles = Vec::from_iter(room.iter().map(|it| it.load(Relaxed)));

        let result = action();

        for (cell, handle) in room.iter().zip(handles) {
            cell.store(handle, Relaxed);
        }
        ring.room_used.store(used, Relaxed);
        for (slot, event) in ring.events[EVENTS..].iter().zip(events) {
            event.inspect(|&words| slot.write(words));
        }
        ring.stack.store(stack, Relaxed);
        ring.current.store(current, Release);
        result
    }
}

/// A thread may end within a call.
impl Drop for Log {
    fn drop(&mut self) {
        leave_if_forked();
        self.ring.current.store(0, Release);
    }
}

/// Keeps the thread in a call until it is dropped.
#[must_use]
pub struct Entered(&'static Ring);

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.current.store(0, Release);
    }
}
