//! A ring of packets that every rank may fill and one rank empties.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::{ptr, slice};

use super::Shared;
use super::sync::{Doorbell, Lock};
use crate::engine::Packet;
use ledger::launch::MAX_RANKS;

const CAPACITY: usize = 128 << 10;
pub const MAX_PAYLOAD: usize = CAPACITY / 4 - size_of::<Frame>();

/// What precedes a payload. Without a packet, it fills the end of the ring.
#[derive(Clone, Copy)]
struct Frame {
    packet: Option<Packet>,
    payload: usize,
}

impl Frame {
    const ALIGNMENT: usize = 64;

    fn span(&self) -> usize {
        (size_of::<Self>() + self.payload).next_multiple_of(Self::ALIGNMENT)
    }
}

// Any room at the end of the ring must hold a frame.
const _: () = assert!(size_of::<Frame>() <= Frame::ALIGNMENT);

/// Keeps what different processes write on different cache lines.
#[repr(C, align(64))]
struct Line<T>(T);

#[repr(C)]
pub struct Inbox {
    pub doorbell: Doorbell,
    /// How many bytes have ever been written.
    written: AtomicUsize,
    writers: Line<Lock>,
    /// How many bytes have ever been read.
    read: Line<AtomicUsize>,
    someone_waits: Line<AtomicBool>,
    /// One bit for each rank that found no room.
    waiting: [AtomicU64; MAX_RANKS as usize / 64],
    ring: Line<UnsafeCell<[u8; CAPACITY]>>,
}

// SAFETY: writers hold the lock and touch only free bytes, and the reader only published ones.
unsafe impl Sync for Inbox {}

impl Inbox {
    /// Delivers a packet and rings the doorbell. If there is no room it gives `false`, and the
    /// doorbell of `sender` will ring when there may be.
    pub fn offer(&self, sender: u32, packet: Packet, payload: &[u8]) -> bool {
        let write = || self.writers.0.holding(|| self.write(packet, payload));
        let delivered = write() || {
            self.waiting[sender as usize / 64].fetch_or(1 << (sender % 64), SeqCst);
            self.someone_waits.0.store(true, SeqCst);
            // The reader may have made room before it could see the request.
            write()
        };
        if delivered {
            self.doorbell.ring();
        }
        delivered
    }

    fn write(&self, packet: Packet, payload: &[u8]) -> bool {
        assert!(payload.len() <= MAX_PAYLOAD);
        let frame = Frame {
            packet: Some(packet),
            payload: payload.len(),
        };
        let written = self.written.load(Relaxed);
        let until_end = CAPACITY - written % CAPACITY;
        let skipped = if frame.span() > until_end {
            until_end
        } else {
            0
        };
        let end = written + skipped + frame.span();
        if end - self.read.0.load(SeqCst) > CAPACITY {
            return false;
        }
        // SAFETY: the lock is held, the bytes up to `end` are free, and neither frame crosses the
        // end of the ring.
        unsafe {
            if skipped > 0 {
                self.frame_at(written).write(Frame {
                    packet: None,
                    payload: skipped - size_of::<Frame>(),
                });
            }
            let place = self.frame_at(written + skipped);
            place.write(frame);
            ptr::copy_nonoverlapping(payload.as_ptr(), place.add(1).cast(), payload.len());
        }
        self.written.store(end, Release);
        true
    }

    /// Hands over the packets that are there now, and says whether there were any. Only the
    /// inbox's rank calls this, on one thread at a time.
    pub fn drain(&self, shared: Shared, mut accept: impl FnMut(Packet, &[u8])) -> bool {
        let written = self.written.load(Acquire);
        let mut read = self.read.0.load(Relaxed);
        if read == written {
            return false;
        }
        while read < written {
            let place = self.frame_at(read);
            // SAFETY: a writer published a frame and its payload here, and none touches them
            // until `read` has passed them.
            let (frame, payload) = unsafe {
                let frame = place.read();
                (
                    frame,
                    slice::from_raw_parts(place.add(1).cast(), frame.payload),
                )
            };
            if let Some(packet) = frame.packet {
                accept(packet, payload);
            }
            read += frame.span();
            self.read.0.store(read, SeqCst);
        }
        if self.someone_waits.0.load(SeqCst) {
            self.wake_writers(shared);
        }
        true
    }

    fn wake_writers(&self, shared: Shared) {
        self.someone_waits.0.store(false, SeqCst);
        let words = &self.waiting[..shared.inboxes.len().div_ceil(64)];
        for (word, first_rank) in words.iter().zip((0..).step_by(64)) {
            let mut ranks = word.swap(0, SeqCst);
            while ranks != 0 {
                shared
                    .inbox(first_rank + ranks.trailing_zeros())
                    .doorbell
                    .ring();
                ranks &= ranks - 1;
            }
        }
    }

    fn frame_at(&self, position: usize) -> *mut Frame {
        let start = self.ring.0.get().cast::<u8>();
        start.wrapping_add(position % CAPACITY).cast()
    }
}
