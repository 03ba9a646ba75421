//! A child that has run nothing yet, and is traced by the thread that made it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use snapshot::Tid;

/// `None` once it has been collected, when its number may pass to another process.
pub struct Child(Option<Pid>);

impl Child {
    /// Starts our own program afresh, and stops it before its first instruction. A fork would
    /// hold all that we have read of other ranks.
    pub fn start(file: &File) -> io::Result<Self> {
        let (descriptor, mut stack) = (file.as_raw_fd(), vec![0; 32 << 10]);
        let name = [c"mpiwhy-copy".as_ptr(), std::ptr::null()];
        let parent = nix::unistd::getpid().as_raw();
        let become_traced = || {
            // SAFETY: these are plain system calls, on arguments that outlive the child's use of
            // our memory, since we sleep until it has called `execve` or has exited.
            unsafe {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::fcntl(descriptor, libc::F_SETFD, 0);
                // The terminal's signals are for us.
                libc::setsid();
                if libc::getppid() == parent && libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) == 0 {
                    libc::execve(c"/proc/self/exe".as_ptr(), name.as_ptr(), &name[1]);
                }
                libc::_exit(1)
            }
        };
        // No handler of ours may run in the child, and a traced child that a signal stopped would
        // keep us asleep.
        let mut blocked = SigSet::all();
        blocked.remove(Signal::SIGTRAP);
        let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: the child runs only the closure above, which needs far less than its stack.
        let started =
            unsafe { nix::sched::clone(Box::new(become_traced), &mut stack, flags, None) };
        mask.thread_set_mask()?;
        let mut child = Self(Some(started?));
        child.wait()?;
        ptrace::setoptions(child.pid()?, ptrace::Options::PTRACE_O_EXITKILL)?;
        Ok(child)
    }

    pub fn pid(&self) -> nix::Result<Pid> {
        self.0.ok_or(Errno::ESRCH)
    }

    pub fn tid(&self) -> nix::Result<Tid> {
        Ok(Tid(self.pid()?.as_raw()))
    }

    pub fn wait(&mut self) -> nix::Result<Signal> {
        loop {
            match waitpid(self.pid()?, Some(WaitPidFlag::__WALL)) {
                Ok(WaitStatus::Stopped(_, signal)) => return Ok(signal),
                Err(Errno::EINTR) => {}
                // A real-time signal, which `nix` cannot name.
                Err(Errno::EINVAL) => return Ok(Signal::SIGUSR1),
                _ => self.0 = None,
            }
        }
    }

    /// No signal is ever delivered.
    pub fn go_on(&mut self) -> nix::Result<Signal> {
        ptrace::cont(self.pid()?, None)?;
        self.wait()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            // Unlike a signal, this needs no right over the user that it has become.
            let _ = ptrace::kill(pid);
            while self.wait().is_ok() {}
        }
    }
}
