//! A thread's registers as a core or a signal frame has them.

use std::mem::offset_of;

use super::context::SYSCALL_BYTES;
use super::syscalls::TO_BE_RESTARTED;
use super::{Context, LONE_SYSCALL, Registers, Syscall, WORD};
use crate::memory::{Address, Memory};

const USER_CODE_SEGMENT: u64 = 0x33;
const USER_STACK_SEGMENT: u64 = 0x2b;

/// The instruction that puts a system call's number in place, and how far before the call it may be.
const MOVE_TO_EAX: u8 = 0xb8;
const SETUP_BYTES: usize = 32;

const WRITES: [i64; 2] = [libc::SYS_write, libc::SYS_writev];

/// Where a `ucontext` has the interrupted registers.
const SAVED_REGISTERS: u64 = offset_of!(libc::ucontext_t, uc_mcontext) as u64;
/// Where it points to what `xsave` saved, and where in that the kernel notes its length.
const SAVED_VECTORS: u64 = offset_of!(libc::ucontext_t, uc_mcontext.fpregs) as u64;
const VECTORS_LENGTH: u64 = 480;
/// The `siginfo` follows a `ucontext`. The kernel's set of signals is shorter than the C library's.
const KERNEL_UCONTEXT: u64 = offset_of!(libc::ucontext_t, uc_sigmask) as u64 + WORD;
/// A signal frame, with all vector registers, is smaller.
const LARGEST_SIGNAL_FRAME: u64 = 16 << 10;

/// The `ucontext` that the kernel gave a signal handler.
#[derive(Clone, Copy)]
pub(crate) struct SignalFrame(pub Address);

impl SignalFrame {
    /// That of a handler which has only just returned to `context`. It still lies below the stack.
    pub fn left_below(context: &Context, memory: &dyn Memory) -> Option<Self> {
        let top = context.sp() - context.sp().0 % WORD;
        let places = (1..LARGEST_SIGNAL_FRAME / WORD).map(|it| Self(top - it * WORD));
        places.into_iter().find(|it| {
            let pc = it.saved(libc::REG_RIP, memory);
            it.saved(libc::REG_RSP, memory) == Some(context.sp().0) && pc == Some(context.pc().0)
        })
    }

    /// Those in `bytes`, which lie at `start`, that return to `context`.
    pub fn within(bytes: &[u8], start: Address, context: &Context) -> impl Iterator<Item = Self> {
        // The saved `rip` follows the saved `rsp`.
        let wanted = [context.sp().0, context.pc().0].map(u64::to_ne_bytes);
        let first = start - SAVED_REGISTERS - libc::REG_RSP as u64 * WORD;
        let pairs = (0..).zip(bytes.as_chunks().0.windows(2));
        let found = pairs.filter(move |(_, pair)| pair[0] == wanted[0] && pair[1] == wanted[1]);
        found.map(move |(index, _): (u64, _)| Self(first + index * WORD))
    }

    fn saved(self, register: libc::c_int, memory: &dyn Memory) -> Option<u64> {
        (memory.u64(self.0 + SAVED_REGISTERS + register as u64 * WORD)).ok()
    }

    /// Whether a process sent `signal`. Only a handler that asks for a `siginfo` gets one.
    pub fn was_sent(self, signal: i32, memory: &dyn Memory) -> bool {
        let field = |offset: usize| memory.i32(self.0 + KERNEL_UCONTEXT + offset as u64).ok();
        field(offset_of!(libc::siginfo_t, si_signo)) == Some(signal)
            && field(offset_of!(libc::siginfo_t, si_code)) == Some(libc::SI_USER)
    }

    /// The signal for the last fault that the thread had made by then. A division by zero has the
    /// same mark as no fault.
    pub fn fault(self, memory: &dyn Memory) -> Option<i32> {
        match self.saved(libc::REG_TRAPNO, memory)? {
            4 | 5 | 10 | 13 | 14 => Some(libc::SIGSEGV),
            11 | 12 | 17 => Some(libc::SIGBUS),
            6 => Some(libc::SIGILL),
            16 | 19 => Some(libc::SIGFPE),
            _ => None,
        }
    }

    /// The thread, whose handler is at `now`, as the signal found it.
    pub fn interrupted(self, now: &Context, memory: &dyn Memory) -> Option<Context> {
        use libc::*;
        let (mut context, saved) = (now.clone(), |it| self.saved(it, memory));
        let r = &mut context.general;
        #[rustfmt::skip]
        let registers = [
            (&mut r.r8, REG_R8), (&mut r.r9, REG_R9), (&mut r.r10, REG_R10), (&mut r.r11, REG_R11),
            (&mut r.r12, REG_R12), (&mut r.r13, REG_R13), (&mut r.r14, REG_R14),
            (&mut r.r15, REG_R15), (&mut r.rdi, REG_RDI), (&mut r.rsi, REG_RSI),
            (&mut r.rbp, REG_RBP), (&mut r.rbx, REG_RBX), (&mut r.rdx, REG_RDX),
            (&mut r.rax, REG_RAX), (&mut r.rcx, REG_RCX), (&mut r.rsp, REG_RSP),
            (&mut r.rip, REG_RIP), (&mut r.eflags, REG_EFL),
        ];
        for (register, place) in registers {
            *register = saved(place)?;
        }
        r.orig_rax = u64::MAX;
        Some(context.with_vectors(&self.vectors(memory).unwrap_or_default()))
    }

    /// A handler starts with empty vector registers, so those in the core are not the thread's.
    fn vectors(self, memory: &dyn Memory) -> Option<Vec<u8>> {
        let area = memory.pointer(self.0 + SAVED_VECTORS).ok()?;
        let length = u64::from(memory.u32(area + VECTORS_LENGTH).ok()?);
        memory.bytes(area, length.min(LARGEST_SIGNAL_FRAME)).ok()
    }
}

impl Context {
    /// From a core, which must not choose the mode that a copy runs in.
    #[allow(unsafe_code)]
    pub fn of_dumped(bytes: [u8; size_of::<libc::user_regs_struct>()]) -> Self {
        // SAFETY: the structure is nothing but integers.
        let mut general: libc::user_regs_struct = unsafe { std::mem::transmute(bytes) };
        (general.cs, general.ss) = (USER_CODE_SEGMENT, USER_STACK_SEGMENT);
        (general.ds, general.es, general.fs, general.gs) = (0, 0, 0, 0);
        let vectors = None;
        Self { general, vectors }
    }

    pub fn registers(&self) -> Registers {
        Registers::of(&self.general)
    }

    /// Leaves a function that has only just been entered.
    pub fn return_to(&mut self, place: Address) {
        (self.general.rip, self.general.rsp) = (place.0, (self.sp() + WORD).0);
    }

    /// Sets the thread back to make again the system call that a signal took it out of, and gives
    /// that call. After a handler, only the code tells which it was.
    pub fn repeat_syscall(&mut self, memory: &dyn Memory) -> Option<(Syscall, [u64; 6])> {
        let r = &mut self.general;
        let is_syscall =
            |at| (memory.array::<2>(Address(at))).is_ok_and(|it| LONE_SYSCALL.starts_with(&it));
        let (result, start) = (r.rax as i64, r.rip.wrapping_sub(SYSCALL_BYTES));
        let was_cut_short = result == -i64::from(libc::EINTR) || TO_BE_RESTARTED.contains(&result);
        // A system call leaves its own end in rcx.
        let has_just_returned = r.rcx == r.rip && is_syscall(start);
        let returned_from = match r.orig_rax as i64 {
            0.. => Some(r.orig_rax as i64),
            _ if has_just_returned => {
                Some(number_before(Address(start), memory).unwrap_or(libc::SYS_restart_syscall))
            }
            _ => None,
        };
        let is_set_back = r.rcx == r.rip.wrapping_add(SYSCALL_BYTES) && is_syscall(r.rip);
        match returned_from {
            Some(number) if was_cut_short => (r.rax, r.rip) = (number as u64, start),
            // One that had written a part returns, and is not made again.
            Some(number) if WRITES.contains(&number) => {
                return Some((Syscall(number), self.syscall().1));
            }
            _ if is_set_back && result != libc::SYS_sched_yield => {}
            _ => return None,
        }
        r.orig_rax = r.rax;
        let (number, arguments) = self.syscall();
        Some((Syscall(number), arguments))
    }
}

fn number_before(syscall: Address, memory: &dyn Memory) -> Option<i64> {
    let code = (memory.array::<SETUP_BYTES>(syscall - SETUP_BYTES as u64)).ok()?;
    code.windows(5).rev().find_map(|it| match *it {
        [MOVE_TO_EAX, low, high @ (0 | 1), 0, 0] => Some(u16::from_le_bytes([low, high]).into()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    #![allow(unsafe_code)]

    use std::sync::OnceLock;

    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
    use nix::unistd::{getpid, gettid};

    use super::*;
    use crate::process::Pages;

    const XMM15: usize = 400;
    const MARK: u64 = 0x0123_4567_89ab_cdef;

    static INTERRUPTED: OnceLock<Option<Context>> = OnceLock::new();

    extern "C" fn handle(_: i32, _: *mut libc::siginfo_t, frame: *mut libc::c_void) {
        let now = Context::of_dumped([0; _]).with_vectors(&[0; 832]);
        let memory = Pages::new(snapshot::Tid(gettid().as_raw()));
        INTERRUPTED.get_or_init(|| SignalFrame(Address(frame as u64)).interrupted(&now, &memory));
    }

    #[test]
    fn an_interrupted_thread_has_its_own_vector_registers() {
        let handler = SigHandler::SigAction(handle);
        let action = SigAction::new(handler, SaFlags::SA_RESETHAND, SigSet::empty());
        // SAFETY: the signal comes only from this thread's system call, so its handler interrupts
        // no other code. The registers that change are named.
        unsafe {
            sigaction(Signal::SIGURG, &action).unwrap();
            std::arch::asm!(
                "syscall",
                inout("rax") libc::SYS_tgkill => _,
                in("rdi") getpid().as_raw(), in("rsi") gettid().as_raw(), in("rdx") libc::SIGURG,
                in("xmm15") MARK, out("rcx") _, out("r11") _,
            );
        }
        let vectors = INTERRUPTED.get().cloned().flatten().unwrap().vectors;
        assert_eq!(vectors.unwrap()[XMM15..][..8], MARK.to_ne_bytes());
    }
}
