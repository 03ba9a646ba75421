//! Notes the arguments of a thread's next few calls of a function, without stopping the thread.
//!
//! The kernel copies them at a hardware breakpoint, which then switches itself off.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings;
use snapshot::Tid;

use super::return_watch::{breakpoint, enable};
use crate::arch::{PAGE, PERF_ARGUMENTS, WORD};
use crate::memory::Address;

/// Their records fit in a page, so the ring never wraps.
pub(crate) const TRACED_CALLS: usize = 24;

const IN_REGISTERS: usize = PERF_ARGUMENTS.len();
const ON_THE_STACK: usize = 5;
const PAGE_WORDS: usize = (PAGE / WORD) as usize;
/// A page that describes the ring, and the ring.
const MAPPED: NonZeroUsize = NonZeroUsize::new(2 * PAGE as usize).unwrap();

pub(crate) struct TracedCall {
    pub return_address: Address,
    /// The upper half of a 32-bit one is garbage.
    pub arguments: [u64; IN_REGISTERS + ON_THE_STACK],
}

pub(crate) struct EntryTrace {
    _event: File,
    mapping: NonNull<c_void>,
}

impl EntryTrace {
    pub fn set(tid: Tid, entry: Address) -> io::Result<Self> {
        let event = breakpoint(tid, entry, |it| {
            it.sample_type =
                (bindings::PERF_SAMPLE_REGS_USER | bindings::PERF_SAMPLE_STACK_USER).into();
            it.sample_regs_user = PERF_ARGUMENTS.iter().map(|number| 1 << number).sum();
            it.sample_stack_user = (1 + ON_THE_STACK as u32) * WORD as u32;
        })?;
        let (access, sharing) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let mapping = unsafe { mmap(None, MAPPED, access, sharing, &event, 0) }?;
        let enabled = enable(&event, TRACED_CALLS as i32);
        let trace = Self {
            _event: event,
            mapping,
        };
        enabled.map(|()| trace)
    }

    /// Those so far, oldest first.
    pub fn calls(&self) -> Vec<TracedCall> {
        let head = offset_of!(bindings::perf_event_mmap_page, data_head);
        // SAFETY: it is an aligned word of the mapping, and a relaxed load does not write.
        let head = unsafe { self.mapping.byte_add(head).cast::<AtomicU64>().as_ref() };
        let written = (head.load(Ordering::Relaxed) / WORD) as usize;
        std::sync::atomic::fence(Ordering::Acquire);
        // SAFETY: the index is within the second page.
        let word =
            |at| unsafe { (self.mapping.cast::<u64>().add(PAGE_WORDS + at)).read_volatile() };
        let words: Vec<u64> = (0..written.min(PAGE_WORDS)).map(word).collect();
        let (mut rest, mut calls) = (&words[..], Vec::new());
        while let Some(&header) = rest.first()
            && let Some((record, later)) =
                rest.split_at_checked(((header >> 48) / WORD).max(1) as usize)
        {
            if header as u32 == bindings::PERF_RECORD_SAMPLE {
                calls.extend(decode(record));
            }
            rest = later;
        }
        calls
    }
}

/// After its header and a word for the ABI come the registers in the order of their numbers, the
/// stack's length, the return address and the rest of the stack.
fn decode(record: &[u64]) -> Option<TracedCall> {
    let (registers, stack) = record.get(2..)?.split_at_checked(IN_REGISTERS)?;
    let (&return_address, stack) = stack.get(1..2 + ON_THE_STACK)?.split_first()?;
    Some(TracedCall {
        return_address: Address(return_address),
        arguments: std::array::from_fn(|at| match PERF_ARGUMENTS.get(at) {
            Some(number) => registers[PERF_ARGUMENTS.iter().filter(|&it| it < number).count()],
            None => stack[at - IN_REGISTERS],
        }),
    })
}

impl Drop for EntryTrace {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        let _ = unsafe { munmap(self.mapping, MAPPED.get()) };
    }
}
