//! What a thread outside MPI waits for, from its system call and its memory.

pub(crate) mod circumstances;
mod critical;
pub(crate) mod live;
pub(crate) mod runtimes;
mod threads;

use snapshot::{SystemWait, Tid};

use crate::image::Asleep;
use crate::memory::{Address, Memory};
use crate::unwind::MachineFrame;

/// One sample's view of a wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ObservedWait {
    pub wait: SystemWait,
    /// Given only if nothing but the thread that `wait` names can end it: not a time limit.
    /// A thread is settled if two samples observe the same, with an acquisition.
    pub acquisition: Option<Acquisition>,
    /// Only for a condition variable.
    pub pulse: Option<Pulse>,
}

/// Tells one wait on a condition variable from the next. Unlike the kernel's counts of a thread's
/// turns, it does not change when a tracer stops the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pulse {
    word: Address,
    /// glibc counts there every wait that was ever begun.
    counters: [u8; threads::BEFORE_THE_WORD],
    pub deadline: Option<[u8; size_of::<libc::timespec>()]>,
}

/// Tells one spell of holding a lock from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Acquisition {
    pub lock: Address,
    /// How often the lock has changed hands, or 0 if it keeps no count.
    pub handovers: u64,
}

impl From<SystemWait> for ObservedWait {
    fn from(wait: SystemWait) -> Self {
        Self {
            wait,
            acquisition: None,
            pulse: None,
        }
    }
}

/// A thread that was caught in a system call.
pub(crate) struct BlockedThread<'a> {
    pub tid: Tid,
    pub asleep: Asleep,
    /// Innermost first.
    pub frames: &'a [MachineFrame],
    pub memory: &'a dyn Memory,
}

impl BlockedThread<'_> {
    /// `sibling` gives the live thread that the process itself knows by a number.
    pub fn observe(&self, sibling: impl Fn(Tid) -> Option<Tid>) -> Option<ObservedWait> {
        let syscall = self.asleep.syscall?.name();
        let known = match syscall.as_str() {
            "nanosleep" | "clock_nanosleep" => Some(SystemWait::Sleep.into()),
            // After a stop, the kernel no longer says which call it resumed.
            "restart_syscall" if self.is_in("sleep") => Some(SystemWait::Sleep.into()),
            "select" | "pselect6" if self.asleep.arguments[0] == 0 => {
                Some(SystemWait::Sleep.into())
            }
            "futex" | "restart_syscall" => self.futex(sibling),
            _ => None,
        };
        Some(known.unwrap_or_else(|| SystemWait::Other { syscall }.into()))
    }

    /// Whether the C library function that it is in has `part` in its name. The caller's call
    /// instruction tells that where the library's own symbols are stripped or jumped over.
    fn is_in(&self, part: &str) -> bool {
        let in_c_library = |frame: &&MachineFrame| {
            let file = frame.location.map_or("", |at| at.binary.file_name());
            ["libc.", "libc-", "libpthread"]
                .iter()
                .any(|it| file.starts_with(it))
        };
        // A static executable has the C library within it.
        let depth = self.frames.iter().take_while(in_c_library).count();
        let depth = if depth == 0 { 2 } else { depth };
        let frames = self.frames.iter().take(depth);
        let symbols = frames.filter_map(MachineFrame::symbol);
        let called = self.frames.get(depth).and_then(MachineFrame::callee);
        symbols.chain(called).any(|name| name.contains(part))
    }
}
