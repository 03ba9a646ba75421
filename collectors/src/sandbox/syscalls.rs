//! Stands in for the kernel. No system call of a sandbox's code is ever made.

use std::mem::offset_of;

use libc::*;
use nix::time::ClockId;

use super::{Sandbox, Stop};
use crate::arch::PAGE;
use crate::memory::Address;

/// A library that fills a larger pool of buffers would use up the sandbox for all later calls.
const LARGEST_MAPPING: u64 = 2 << 20;
const MOST_POLLED: u64 = 1 << 16;

impl Sandbox<'_> {
    /// The call's result, or why the thread cannot go on.
    #[allow(non_upper_case_globals)]
    pub(super) fn answer(&mut self, number: i64, arguments: [u64; 6]) -> Result<i64, Stop> {
        let error = |code: i32| Ok(-i64::from(code));
        let [first, second, third, fourth, ..] = arguments;
        match number {
            SYS_mmap if second > LARGEST_MAPPING => error(ENOMEM),
            SYS_mmap if fourth as i32 & (MAP_ANONYMOUS | MAP_FIXED) == MAP_ANONYMOUS => {
                (self.allocate(second)).map_or(error(ENOMEM), |at| Ok(at.0 as i64))
            }
            // To `malloc`, a break of zero means that it must use `mmap`.
            SYS_brk | SYS_munmap | SYS_madvise | SYS_rt_sigprocmask => Ok(0),
            SYS_getcpu | SYS_getrusage => Ok(0),
            SYS_mremap | SYS_mprotect => error(ENOMEM),
            SYS_getpid | SYS_gettid => Ok(1),
            SYS_clock_gettime => self.tell_time(first as i32, Address(second), 1),
            SYS_gettimeofday => self.tell_time(CLOCK_REALTIME, Address(first), 1000),
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept
            | SYS_accept4 => error(EAGAIN),
            SYS_futex
                if matches!(
                    second as i32 & FUTEX_CMD_MASK,
                    FUTEX_WAIT | FUTEX_WAIT_BITSET
                ) =>
            {
                match self.read(Address(first)).map(u32::from_ne_bytes)? {
                    word if word != third as u32 => error(EAGAIN),
                    _ if fourth != 0 => error(ETIMEDOUT),
                    _ => Err(Stop::Asleep),
                }
            }
            SYS_poll | SYS_ppoll => self.poll(Address(first), second),
            // Its third argument is the descriptors to be written.
            SYS_select | SYS_pselect6 if third == 0 => Ok(0),
            SYS_exit | SYS_exit_group | SYS_kill | SYS_tkill | SYS_tgkill => Err(Stop::Crashed),
            _ => {
                self.refusals += 1;
                // A library takes any other error of a send for the end of it.
                if matches!(number, SYS_futex | SYS_epoll_ctl) {
                    Ok(0)
                } else {
                    error(EAGAIN)
                }
            }
        }
    }

    /// Nothing is ready. To wait for room in a socket is to have something to send.
    fn poll(&mut self, array: Address, count: u64) -> Result<i64, Stop> {
        for index in 0..Some(count)
            .filter(|&it| it <= MOST_POLLED)
            .ok_or(Stop::Working)?
        {
            let entry = array + index * size_of::<pollfd>() as u64;
            let events = self.read(entry + offset_of!(pollfd, events) as u64)?;
            self.refusals += u64::from(i16::from_ne_bytes(events) & POLLOUT != 0);
            self.write(entry + offset_of!(pollfd, revents) as u64, &[0; 2])?;
        }
        Ok(0)
    }

    /// Zeroed memory, which takes up nothing until it is touched.
    pub fn allocate(&mut self, bytes: u64) -> Option<Address> {
        let start = self.unallocated;
        let end = start.0.checked_add(bytes.checked_next_multiple_of(PAGE)?)?;
        self.unallocated = Some(Address(end)).filter(|&end| end <= self.pages.arena.end)?;
        Some(start)
    }

    fn tell_time(&mut self, clock: i32, place: Address, nanoseconds: i64) -> Result<i64, Stop> {
        // The others would tell of other processes.
        let clock = match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE => ClockId::CLOCK_REALTIME,
            _ => ClockId::CLOCK_MONOTONIC,
        };
        let now = clock.now()?;
        let fields = [now.tv_sec(), now.tv_nsec() / nanoseconds].map(i64::to_ne_bytes);
        self.write(place, fields.as_flattened())?;
        Ok(0)
    }
}
