//! The system calls that a thread may be found asleep in.

use nix::sys::ptrace;
use snapshot::Tid;

/// What the kernel leaves as the result of a call that it will make again: ERESTARTSYS and its kin.
pub(super) const TO_BE_RESTARTED: std::ops::RangeInclusive<i64> = -516..=-512;

/// A system call's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Syscall(pub i64);

macro_rules! named {
    ($($number:ident)*) => { &[$((libc::$number, stringify!($number))),*] };
}

/// The kernel resumes these after a stop, and the program cannot tell. Others may fail with EINTR
/// (`epoll_wait`, a socket with a timeout) or return short (`write`).
const RESUMED: &[(i64, &str)] = named![
    SYS_futex SYS_nanosleep SYS_clock_nanosleep SYS_poll SYS_ppoll SYS_select SYS_pselect6
    SYS_wait4 SYS_waitid SYS_pause SYS_rt_sigsuspend SYS_sched_yield SYS_restart_syscall
];

const OTHERS: &[(i64, &str)] = named![
    SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_write SYS_writev SYS_pwrite64 SYS_pwritev
    SYS_open SYS_openat SYS_close SYS_fsync SYS_fdatasync SYS_flock SYS_fcntl SYS_ioctl
    SYS_stat SYS_newfstatat SYS_statx SYS_getdents64 SYS_sendfile SYS_splice SYS_io_getevents
    SYS_accept SYS_accept4 SYS_connect SYS_recvfrom SYS_recvmsg SYS_sendto SYS_sendmsg
    SYS_epoll_wait SYS_epoll_pwait SYS_rt_sigtimedwait SYS_semop SYS_semtimedop SYS_msgrcv
    SYS_clone SYS_clone3 SYS_vfork SYS_execve
];

impl Syscall {
    pub const FUTEX: Self = Self(libc::SYS_futex);

    /// The call that a stop took the thread out of, and its arguments. Only its tracer can ask.
    pub fn interrupted(tid: Tid) -> Option<(Self, [u64; 6])> {
        let r = ptrace::getregs(nix::unistd::Pid::from_raw(tid.0)).ok()?;
        let number = r.orig_rax as i64;
        (number >= 0 && TO_BE_RESTARTED.contains(&(r.rax as i64)))
            .then_some((Self(number), [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]))
    }

    pub fn survives_a_stop(self) -> bool {
        RESUMED.iter().any(|&(number, _)| number == self.0)
    }

    /// Whether a thread in it does nothing until it is woken.
    pub fn awaits_events(self) -> bool {
        let is_nap = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&self.0);
        let others = [
            libc::SYS_epoll_wait,
            libc::SYS_epoll_pwait,
            libc::SYS_accept,
            libc::SYS_accept4,
            libc::SYS_rt_sigtimedwait,
        ];
        !is_nap && (self.survives_a_stop() || others.contains(&self.0))
    }

    pub fn reads(self) -> bool {
        [libc::SYS_read, libc::SYS_recvfrom, libc::SYS_recvmsg].contains(&self.0)
    }

    pub fn name(self) -> String {
        let mut known = RESUMED.iter().chain(OTHERS);
        match known.find(|&&(number, _)| number == self.0) {
            Some((_, name)) => name.trim_start_matches("SYS_").to_owned(),
            None => format!("system call {}", self.0),
        }
    }
}
