//! The process of a sandbox: how it is emptied and confined, given pages, and run.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use memmap2::MmapMut;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::time::ClockId;
use rustix::fs::MemfdFlags;

use super::child::Child;
use super::filter;
use crate::arch::{self, Context, LONE_SYSCALL, PAGE, TRAMPOLINE, USER_SPACE_END, WORD};
use crate::memory::Address;

/// All the memory that a sandbox can have. We keep up to four more versions of it.
pub const MEMORY_BYTES: u64 = 12 << 20;

/// The start of that memory holds the trampoline, its constants and its stack.
pub const CONTROL_BYTES: u64 = 4 * PAGE;
const CONSTANTS: u64 = 64;
const STACK: u64 = PAGE;
const MOST_SYSCALLS: usize = 200;
const MOST_ALARMS_ON_DETOUR: usize = 16;

/// The kernel ends a sandbox that we somehow fail to.
const CPU_SECONDS: u64 = 10;
/// An alarm comes after each so much processor time, as exactly as the kernel counts that.
pub const TICK: Duration = Duration::from_millis(5);
/// One that is asked for comes this much later by the clock.
const ALARM: Duration = Duration::from_micros(600);

const NOBODY: u64 = 65534;
const CAPABILITY_VERSION: u64 = 0x2008_0522;
const EVERY_ACCESS: u64 = (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) as u64;

type Syscall = (i64, [u64; 6]);

fn syscall(number: i64, arguments: &[u64]) -> Syscall {
    let argument = |index| arguments.get(index).copied().unwrap_or(0);
    (number, std::array::from_fn(argument))
}

/// Why the process stopped.
pub enum Event {
    Alarm,
    Syscall,
    Stepped,
    /// It touched this address in vain.
    Fault(Address),
    Crash,
}

pub struct Process {
    child: Child,
    /// It changes only while [`Self::resume`] runs.
    pub memory: MmapMut,
    /// As the process numbers it.
    descriptor: u64,
    control: Address,
    /// To be made before it next runs.
    pending: Vec<Syscall>,
    /// Registers that it can run with.
    pub blank: Context,
}

impl Process {
    /// `control` is where the process may have [`CONTROL_BYTES`] of ours. The page after that must
    /// stay unmapped.
    pub fn start(control: Address) -> io::Result<Self> {
        let file = File::from(rustix::fs::memfd_create("sandbox", MemfdFlags::CLOEXEC)?);
        file.set_len(MEMORY_BYTES)?;
        // SAFETY: only we and the child have the file. The child cannot resize it, and runs only
        // while `resume` has the one reference to this mapping.
        let mut memory = unsafe { MmapMut::map_mut(&file)? };
        memory[..TRAMPOLINE.len()].copy_from_slice(&TRAMPOLINE);
        let child = Child::start(&file)?;
        let mut process = Self {
            blank: Context::of_stopped(child.tid()?)?,
            child,
            memory,
            descriptor: file.as_raw_fd() as u64,
            control,
            pending: Vec::new(),
        };
        process.map_control()?;
        process.confine()?;
        Ok(process)
    }

    fn map_control(&mut self) -> io::Result<()> {
        let mut code = [0; WORD as usize];
        code[..LONE_SYSCALL.len()].copy_from_slice(&LONE_SYSCALL);
        let entry = std::ptr::without_provenance_mut(self.blank.pc().0 as usize);
        ptrace::write(self.child.pid()?, entry, i64::from_ne_bytes(code))?;
        let (mut context, (number, arguments)) = (
            self.blank.clone(),
            self.mapping(self.control, 0, CONTROL_BYTES),
        );
        context.set_syscall(number, arguments);
        context.install(self.child.tid()?)?;
        self.child.go_on()?;
        check(Context::of_stopped(self.child.tid()?)?.result())
    }

    /// Takes away the process's memory, files and privileges, and fails unless all of that worked.
    fn confine(&mut self) -> io::Result<()> {
        let filter = filter::program(self.descriptor as i32);
        let mut next = CONSTANTS;
        let mut constant = |words: &[u64]| {
            self.put(next, words);
            next += WORD * words.len() as u64;
            self.control.0 + next - WORD * words.len() as u64
        };
        constant(&[0, 0, 0, ALARM.as_micros() as u64]);
        let (zeroes, capabilities) = (constant(&[0; 3]), constant(&[CAPABILITY_VERSION]));
        let (cpu, memory) = (
            constant(&[CPU_SECONDS; 2]),
            constant(&[2 * MEMORY_BYTES; 2]),
        );
        let name = constant(&[*b"mpiwhy-c", *b"opy\0\0\0\0\0"].map(u64::from_ne_bytes));
        let tick = TICK.as_micros() as u64;
        let (ticks, code) = (constant(&[0, tick, 0, tick]), constant(&filter));
        let program = constant(&[filter.len() as u64, code]);
        let (own, end) = (self.descriptor, self.control.0 + CONTROL_BYTES);
        let limit = |kind, at| syscall(libc::SYS_setrlimit, &[u64::from(kind), at]);
        let prctl = |option: i32, a, b| syscall(libc::SYS_prctl, &[option as u64, a, b]);
        // An old kernel lacks `close_range`, and only root may change its user. The filter lets no
        // call use a descriptor or an identity in any case.
        let optional = [
            syscall(libc::SYS_close_range, &[0, own.saturating_sub(1)]),
            syscall(libc::SYS_close_range, &[own + 1, u32::MAX.into()]),
            syscall(libc::SYS_close, &[0]),
            syscall(libc::SYS_close, &[1]),
            syscall(libc::SYS_close, &[2]),
            syscall(libc::SYS_setgroups, &[]),
            syscall(libc::SYS_setresgid, &[NOBODY; 3]),
            syscall(libc::SYS_setresuid, &[NOBODY; 3]),
        ];
        let required = [
            syscall(libc::SYS_munmap, &[0, self.control.0]),
            syscall(libc::SYS_munmap, &[end, USER_SPACE_END - end]),
            syscall(libc::SYS_capset, &[capabilities, zeroes]),
            limit(libc::RLIMIT_CORE, zeroes),
            limit(libc::RLIMIT_CPU, cpu),
            limit(libc::RLIMIT_AS, memory),
            syscall(
                libc::SYS_rt_sigprocmask,
                &[libc::SIG_SETMASK as u64, zeroes, 0, WORD],
            ),
            syscall(libc::SYS_setitimer, &[libc::ITIMER_PROF as u64, ticks]),
            prctl(libc::PR_SET_NAME, name, 0),
            prctl(libc::PR_SET_DUMPABLE, 0, 0),
            prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0),
            prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER.into(),
                program,
            ),
        ];
        self.pending = [&optional[..], &required].concat();
        self.flush()?;
        (optional.len()..optional.len() + required.len()).try_for_each(|index| {
            let at = STACK as usize + WORD as usize * arch::result_slot(index);
            check(u64::from_ne_bytes(std::array::from_fn(|i| {
                self.memory[at + i]
            })))
        })
    }

    fn put(&mut self, offset: u64, words: &[u64]) {
        let slots = self.memory[offset as usize..].chunks_mut(WORD as usize);
        for (slot, word) in slots.zip(words) {
            slot.copy_from_slice(&word.to_ne_bytes());
        }
    }

    fn mapping(&self, address: Address, offset: u64, length: u64) -> Syscall {
        let flags = filter::MAP_FLAGS as u64;
        let arguments = [
            address.0,
            length,
            EVERY_ACCESS,
            flags,
            self.descriptor,
            offset,
        ];
        (libc::SYS_mmap, arguments)
    }

    /// Gives the process a page of its memory at `address`, from when it next runs.
    pub fn map(&mut self, address: Address, offset: u64) {
        match self.pending.last_mut() {
            Some((libc::SYS_mmap, [start, length, .., first]))
                if (*start + *length, *first + *length) == (address.0, offset) =>
            {
                *length += PAGE;
            }
            _ => self.pending.push(self.mapping(address, offset, PAGE)),
        }
    }

    /// The process will stop an [`ALARM`] after it next starts to run.
    pub fn set_alarm(&mut self) {
        let arguments = [libc::ITIMER_REAL as u64, self.control.0 + CONSTANTS];
        self.pending.push(syscall(libc::SYS_setitimer, &arguments));
    }

    /// Makes the pending system calls now.
    pub fn flush(&mut self) -> nix::Result<()> {
        let (all, end) = (
            std::mem::take(&mut self.pending),
            self.control + CONTROL_BYTES,
        );
        for some in all.chunks(MOST_SYSCALLS) {
            let mut context = self.blank.clone();
            context.jump(end);
            self.pending = some.to_vec();
            // An alarm may come just as it gets there.
            if let Event::Alarm = self.resume(&mut context)? {
                self.resume(&mut context)?;
            }
            if context.pc() != end {
                return Err(Errno::EFAULT);
            }
        }
        Ok(())
    }

    /// Runs the process from `context` until it stops, and leaves its registers there.
    pub fn resume(&mut self, context: &mut Context) -> nix::Result<Event> {
        if self.pending.len() > MOST_SYSCALLS {
            let last = self.pending.pop();
            self.flush()?;
            self.pending.extend(last);
        }
        if !self.pending.is_empty() {
            // The process may have written over it.
            self.memory[..TRAMPOLINE.len()].copy_from_slice(&TRAMPOLINE);
            let words = context.detour(self.control, self.control + STACK, &self.pending);
            self.put(STACK, &words);
            self.pending.clear();
        }
        let tid = self.child.tid()?;
        context.install(tid)?;
        let mut signal = Signal::SIGKILL;
        // The trampoline must get to its end before its stack is used again.
        for _ in 0..MOST_ALARMS_ON_DETOUR {
            signal = self.child.go_on()?;
            *context = Context::of_stopped(tid)?;
            if context.pc().0.wrapping_sub(self.control.0) >= TRAMPOLINE.len() as u64 {
                break;
            }
            signal = Signal::SIGKILL;
        }
        self.event(signal)
    }

    /// The same for one instruction.
    pub fn step(&mut self, context: &mut Context) -> nix::Result<Event> {
        self.flush()?;
        context.install(self.child.tid()?)?;
        ptrace::step(self.child.pid()?, None)?;
        let signal = self.child.wait()?;
        *context = Context::of_stopped(self.child.tid()?)?;
        self.event(signal)
    }

    fn event(&self, signal: Signal) -> nix::Result<Event> {
        Ok(match signal {
            Signal::SIGTRAP => Event::Stepped,
            Signal::SIGALRM | Signal::SIGPROF => Event::Alarm,
            Signal::SIGSYS => Event::Syscall,
            Signal::SIGSEGV => {
                let info = ptrace::getsiginfo(self.child.pid()?)?;
                // SAFETY: the kernel has filled all of `info`, and any bits are a valid address.
                Event::Fault(Address(unsafe { info.si_addr() }.addr() as u64))
            }
            _ => Event::Crash,
        })
    }

    /// Completes a context that another thread's run is about to displace.
    pub fn put_aside(&self, context: Context) -> nix::Result<Context> {
        context.with_vectors_of(self.child.tid()?)
    }

    pub fn cpu_time(&self) -> nix::Result<Duration> {
        Ok(ClockId::pid_cpu_clock_id(self.child.pid()?)?.now()?.into())
    }
}

/// The result of a system call.
fn check(result: u64) -> io::Result<()> {
    match result as i64 {
        error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
        _ => Ok(()),
    }
}
