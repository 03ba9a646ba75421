//! Runs a rank's code on a copy of its memory, in a process that can reach nothing.
//!
//! The process starts empty, and gets each page from us when it first touches it. We answer its
//! system calls in the kernel's place. Whatever it leaves in its memory or its registers is as
//! untrusted as the rank.

mod child;
mod filter;
mod pages;
mod process;
mod syscalls;

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::arch::{Context, LONGEST_CALL, PAGE, USER_SPACE_END, WORD};
use crate::image::Region;
use crate::memory::{Address, MemoryCopy};
pub(crate) use pages::Origin;
use pages::{Pages, page_of};
use process::{CONTROL_BYTES, Event, Process, TICK};

/// Of addresses, not of memory.
const ARENA_BYTES: u64 = 64 << 30;
const STACK_BYTES: u64 = 8 << 20;
/// Above all that a kernel maps of its own accord for a new process, save at the very top.
const LOWEST_START: u64 = 0x2000_0000_0000;

/// The processor time of one call, and of all that a sandbox does.
const CALL_LIMIT: Duration = Duration::from_millis(50);
const TOTAL_LIMIT: Duration = Duration::from_secs(1);
/// The same by the clock, for a machine on which the sandbox hardly gets to run.
const PATIENCE: Duration = Duration::from_secs(10);
const ACCESSES_BETWEEN_CLOCKS: u64 = 1024;

/// In one run of a thread.
const MOST_FAULTS: u32 = 1024;
const MOST_REFUSALS: u64 = 32;
/// From one call of a loop to the next.
const MOST_STEPS: u32 = 400;

/// Why a thread of a sandbox went no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// It jumped to the [`Sandbox::exit`] of this number.
    Exit(usize),
    /// It waits for another thread to wake it.
    Asleep,
    /// It ran for its time, and touched no new page in that time.
    Spinning,
    /// It keeps touching new pages, or trying to reach out.
    Working,
    Crashed,
    /// The sandbox has used up its time or its memory, or is gone.
    Spent,
}

impl From<nix::Error> for Stop {
    fn from(_: nix::Error) -> Self {
        Self::Spent
    }
}

pub(crate) struct Sandbox<'a> {
    process: Process,
    pages: Pages<'a>,
    /// A page that is never mapped.
    exits: Address,
    stack: Address,
    unallocated: Address,
    deadline: Instant,
    /// To its memory, by us. A library can make those endless too.
    accesses: u64,
    is_spent: bool,
    /// How many system calls were refused that would have had an effect outside the thread.
    pub refusals: u64,
}

/// The state of a sandbox's memory.
pub(crate) struct Checkpoint {
    contents: Vec<u8>,
    unallocated: Address,
}

/// The start of a range that the rank does not use.
fn free_range(regions: &[Region], bytes: u64) -> Option<Address> {
    let mut start = LOWEST_START;
    for region in regions {
        if region.range.start.0 >= start.checked_add(bytes)? {
            break;
        }
        start = start.max(region.range.end.0);
    }
    (start < USER_SPACE_END - bytes).then_some(Address(start))
}

impl<'a> Sandbox<'a> {
    /// Fails, having run nothing of the rank's, unless the process is wholly confined.
    pub fn start(regions: &'a [Region], rank: &'a dyn MemoryCopy) -> io::Result<Self> {
        let control = free_range(regions, ARENA_BYTES).ok_or(io::ErrorKind::OutOfMemory)?;
        let exits = control + CONTROL_BYTES;
        let stack = exits + PAGE + STACK_BYTES;
        Ok(Self {
            process: Process::start(control)?,
            pages: Pages::new(regions, rank, exits + PAGE..control + ARENA_BYTES),
            exits,
            stack,
            unallocated: stack,
            deadline: Instant::now() + PATIENCE,
            accesses: 0,
            is_spent: false,
            refusals: 0,
        })
    }

    /// Gives it pages that it will probably need, which is far quicker than one at a time.
    pub fn preload(&mut self, pages: impl IntoIterator<Item = Address>) -> Result<(), Stop> {
        for page in pages {
            self.pages.give(&mut self.process, page);
        }
        Ok(self.process.flush()?)
    }

    /// An address that stops a thread that jumps to it.
    pub fn exit(&self, number: usize) -> Option<Address> {
        (number < PAGE as usize).then(|| self.exits + number as u64)
    }

    /// Calls a function, as the thread with this thread pointer but on a stack of its own.
    pub fn call(&mut self, thread: Address, function: Address, with: &[u64]) -> Result<u64, Stop> {
        let mut context = self.process.blank.clone().with_thread_pointer(thread);
        let (sp, words) = context.call(function, with, self.stack, self.exits);
        let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        self.write(sp, &bytes)?;
        match self.run(&mut context, CALL_LIMIT) {
            Stop::Exit(0) => Ok(context.result()),
            stop => Err(stop),
        }
    }

    /// Runs a thread until it stops, or has run for `time` since it last touched a new page.
    pub fn run(&mut self, context: &mut Context, time: Duration) -> Stop {
        let Err(stop) = self.run_on(context, time);
        self.is_spent |= stop == Stop::Spent;
        stop
    }

    fn run_on(&mut self, context: &mut Context, time: Duration) -> Result<Infallible, Stop> {
        let (mut since, mut needs_alarm) = (self.process.cpu_time()?, true);
        let (mut faults_left, most_refusals) = (MOST_FAULTS, self.refusals + MOST_REFUSALS);
        loop {
            if self.is_spent || since > TOTAL_LIMIT || Instant::now() > self.deadline {
                return Err(Stop::Spent);
            }
            if std::mem::replace(&mut needs_alarm, true) && time < TICK {
                self.process.set_alarm();
            }
            match self.process.resume(context)? {
                Event::Alarm if self.process.cpu_time()? - since >= time => {
                    return Err(Stop::Spinning);
                }
                Event::Alarm => {}
                Event::Syscall => {
                    let (number, arguments) = context.syscall();
                    let result = self.answer(number, arguments);
                    context.set_result(result.unwrap_or(0));
                    result?;
                    if self.refusals > most_refusals {
                        return Err(Stop::Working);
                    }
                    needs_alarm = false;
                }
                Event::Fault(at) if page_of(at) == self.exits && context.pc() == at => {
                    return Err(Stop::Exit((at.0 - self.exits.0) as usize));
                }
                Event::Fault(at) if !self.pages.has(at) => {
                    self.page(at)?;
                    faults_left = faults_left.checked_sub(1).ok_or(Stop::Working)?;
                    since = self.process.cpu_time()?;
                }
                Event::Fault(_) | Event::Stepped | Event::Crash => return Err(Stop::Crashed),
            }
        }
    }

    /// Runs a thread until it has made its next call, and that has returned.
    pub fn step_over_call(&mut self, context: &mut Context, time: Duration) -> Result<(), Stop> {
        for _ in 0..MOST_STEPS {
            let (pc, sp) = (context.pc(), context.sp());
            match self.process.step(context)? {
                Event::Stepped | Event::Alarm => {}
                Event::Fault(at) if !self.pages.has(at) => _ = self.page(at)?,
                Event::Fault(_) | Event::Syscall | Event::Crash => return Err(Stop::Crashed),
            }
            let top = Address(u64::from_ne_bytes(self.read(context.sp())?));
            if context.sp() == sp - WORD && (1..=LONGEST_CALL).contains(&top.0.wrapping_sub(pc.0)) {
                self.write(context.sp(), &self.exits.0.to_ne_bytes())?;
                let stop = self.run(context, time);
                context.jump(top);
                return if stop == Stop::Exit(0) {
                    Ok(())
                } else {
                    Err(stop)
                };
            }
        }
        Err(Stop::Spinning)
    }

    /// A thread that has run must be put aside before another does, if it is to run again.
    pub fn put_aside(&self, context: Context) -> Result<Context, Stop> {
        Ok(self.process.put_aside(context)?)
    }

    /// The bytes from `address` to the end of its page.
    fn page(&mut self, address: Address) -> Result<&mut [u8], Stop> {
        self.accesses += 1;
        self.is_spent |=
            self.accesses.is_multiple_of(ACCESSES_BETWEEN_CLOCKS) && Instant::now() > self.deadline;
        match self.pages.give(&mut self.process, address) {
            _ if self.is_spent => Err(Stop::Spent),
            Some(at) => Ok(&mut self.process.memory[at][(address.0 % PAGE) as usize..]),
            None if self.pages.is_full() => Err(Stop::Spent),
            None => Err(Stop::Crashed),
        }
    }

    pub fn read<const N: usize>(&mut self, address: Address) -> Result<[u8; N], Stop> {
        let mut bytes = [0; N];
        let mut done = 0;
        while done < N {
            let page = self.page(address + done as u64)?;
            let count = page.len().min(N - done);
            bytes[done..done + count].copy_from_slice(&page[..count]);
            done += count;
        }
        Ok(bytes)
    }

    pub fn write(&mut self, mut address: Address, mut bytes: &[u8]) -> Result<(), Stop> {
        while !bytes.is_empty() {
            let page = self.page(address)?;
            let (part, rest) = bytes.split_at(page.len().min(bytes.len()));
            page[..part.len()].copy_from_slice(part);
            (address, bytes) = (address + part.len() as u64, rest);
        }
        Ok(())
    }

    /// `None` for an address that the sandbox cannot have.
    pub fn origin(&self, address: Address) -> Option<Origin> {
        self.pages.origin(address)
    }

    /// The pages that it has been given so far.
    pub fn pages(&self) -> impl Iterator<Item = (Address, Origin, &[u8])> {
        (self.pages.all()).map(|(address, origin, at)| (address, origin, &self.process.memory[at]))
    }

    /// The words that have these `bits` under `mask`, in the private memory that it has touched.
    pub fn find(&self, bits: u64, mask: u64) -> Vec<Address> {
        let mut places = Vec::new();
        let fits = |word: &[u8; WORD as usize]| u64::from_ne_bytes(*word) & mask == bits;
        for (page, origin, contents) in self.pages() {
            let is_private =
                matches!(origin, Origin::Private | Origin::Blank) && !self.is_own_stack(page);
            let (words, _) = contents.as_chunks();
            // Without a branch, the compiler compares many words at a time.
            if is_private && words.iter().fold(false, |any, it| any | fits(it)) {
                places.extend(
                    words
                        .iter()
                        .positions(fits)
                        .map(|at| page + at as u64 * WORD),
                );
            }
        }
        places
    }

    fn is_own_stack(&self, address: Address) -> bool {
        (self.exits..self.stack).contains(&address)
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// Whether all that it has been given is of the moment when the rank was held.
    pub fn is_of_one_moment(&self) -> bool {
        !self.pages.has_late_page
    }

    /// Whether it has written what, in the rank, another process would see.
    pub fn has_changed_shared_memory(&self) -> bool {
        self.pages.has_changed_shared_memory(&self.process)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            contents: self.pages.contents(&self.process),
            unallocated: self.unallocated,
        }
    }

    pub fn restore(&mut self, checkpoint: &Checkpoint) {
        self.pages.restore(&mut self.process, &checkpoint.contents);
        self.unallocated = checkpoint.unallocated;
    }
}
