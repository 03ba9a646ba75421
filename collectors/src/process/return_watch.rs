//! Tells whether a call returned, with a hardware breakpoint that only counts.
//!
//! It raises no signal and changes no memory, and it goes with our descriptor if we are killed.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use snapshot::Tid;

use crate::memory::Address;

pub(crate) struct ReturnWatch(File);

impl ReturnWatch {
    /// Fails where `kernel.perf_event_paranoid` or a container forbids it.
    pub fn set(tid: Tid, return_address: Address) -> io::Result<Self> {
        let file = breakpoint(tid, return_address, |_| {})?;
        // For one hit only, so that a busy loop is not slowed by a trap on every pass.
        enable(&file, 1)?;
        Ok(Self(file))
    }

    pub fn has_returned(&self) -> io::Result<bool> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count) > 0)
    }
}

/// It does nothing until it is enabled.
pub(super) fn breakpoint(
    tid: Tid,
    address: Address,
    configure: impl FnOnce(&mut bindings::perf_event_attr),
) -> io::Result<File> {
    let mut event = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_BREAKPOINT,
        size: size_of::<bindings::perf_event_attr>() as u32,
        bp_type: bindings::HW_BREAKPOINT_X,
        ..Default::default()
    };
    event.bp_addr = address.0;
    event.bp_len = size_of::<usize>() as u64;
    event.sample_period = 1;
    event.set_disabled(1);
    event.set_exclude_kernel(1);
    event.set_exclude_hv(1);
    configure(&mut event);
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `event` is initialized, states its own size and outlives the call.
    let descriptor = unsafe { perf_event_open(&mut event, tid.0, -1, -1, flags) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// The breakpoint switches itself off after so many `hits`.
pub(super) fn enable(breakpoint: &File, hits: i32) -> io::Result<()> {
    // SAFETY: this request takes an integer, and the descriptor is a perf event.
    match unsafe { ioctls::REFRESH(breakpoint.as_raw_fd(), hits) } {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
