//! The command's process: starting it, signalling it and collecting it.
//!
//! On a terminal it shares our process group, so that job control works as it would without us.
//! Elsewhere it gets a group of its own: CI runners cancel by signalling a whole group, and the
//! job must outlive that long enough to be diagnosed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use procfs::process::Process;

use super::settings::Settings;
use super::signals::Received;
use super::{preload, sigpipe};

pub(super) struct Child {
    pid: Pid,
    witness: Option<Witness>,
    /// Set once it has been collected, when its PID is no longer its own.
    pub status: Option<ExitStatus>,
}

/// A shell in the command's process group, which shows whether the group has had SIGTERM.
struct Witness {
    pid: Pid,
    /// A leader kills its group if we are killed: SIGKILL can't be passed on.
    is_leader: bool,
    input: ChildStdin,
}

/// To hold the ledgers of an earlier try we may have raised it, and the command would inherit that.
fn restore_descriptor_limit() {
    static GIVEN: OnceLock<nix::Result<(u64, u64)>> = OnceLock::new();
    if let Ok((soft, hard)) = *GIVEN.get_or_init(|| getrlimit(Resource::RLIMIT_NOFILE)) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
    }
}

impl Child {
    pub fn start(settings: &Settings, check_ins: Option<&Path>) -> io::Result<Self> {
        restore_descriptor_limit();
        let has_terminal = File::open("/dev/tty").is_ok();
        let witness = Witness::start(!has_terminal).ok();
        let mut command = Command::new(&settings.command[0]);
        command.args(&settings.command[1..]);
        sigpipe::pass_on(&mut command);
        if let Some(recorder) = &settings.recorder {
            command.envs(preload::variables(recorder, check_ins));
        }
        if let Some(group) = witness.as_ref().and_then(Witness::own_group) {
            command.process_group(group.as_raw());
        }
        Ok(Self {
            pid: Pid::from_raw(command.spawn()?.id() as i32),
            witness,
            status: None,
        })
    }

    /// Passes on a signal, unless the command has had it already.
    pub fn forward(&self, received: Received) {
        use Signal::*;
        let signal = received.signal;
        let mut reached = received.from_terminal.then(getpgrp);
        // These are usually sent to a group, and we can't tell whether this one was.
        let is_for_all = matches!(
            signal,
            SIGHUP | SIGINT | SIGQUIT | SIGTERM | SIGTSTP | SIGCONT
        );
        let group = self.witness.as_ref().and_then(Witness::own_group);
        if let Some(group) = group.filter(|_| is_for_all) {
            reached = killpg(group, signal).ok().map(|()| group);
        }
        if self.status.is_none() && getpgid(Some(self.pid)).ok() != reached {
            let _ = kill(self.pid, signal);
        }
    }

    /// Whether its group has had SIGTERM, as when a scheduler signals every process.
    pub fn has_had_sigterm(&self) -> bool {
        let status = |it: &Witness| {
            Process::new(it.pid.as_raw())
                .and_then(|it| it.status())
                .ok()
        };
        (self.witness.as_ref().and_then(status))
            .is_some_and(|it| it.shdpnd >> (libc::SIGTERM - 1) & 1 == 1)
    }

    pub fn is_paused(&self) -> bool {
        super::kill::is_paused(snapshot::Pid(self.pid.as_raw()))
    }

    /// Lets whatever is left of the command outlive us.
    pub fn release(&mut self) {
        self.witness = None;
    }

    /// Collects every child that has ended, adopted ones too. Only the main thread may call it.
    pub fn reap(&mut self) {
        while let Some((pid, status)) = collect_ended_child() {
            if pid == self.pid {
                self.status.get_or_insert(status);
            }
        }
    }
}

impl Witness {
    fn start(is_leader: bool) -> io::Result<Self> {
        let mut script = "trap '' HUP INT QUIT TERM TSTP USR1 USR2; echo; read -r _".to_owned();
        let mut shell = Command::new("/bin/sh");
        if is_leader {
            script += " || kill -KILL 0";
            shell.process_group(0);
        }
        shell.args(["-c", &script]).env_clear();
        shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        // The shell inherits the mask, so that a SIGTERM stays pending there for us to see.
        let mask = SigSet::from(Signal::SIGTERM).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let shell = shell.stderr(Stdio::null()).spawn();
        mask.thread_set_mask()?;
        let mut shell = shell?;
        let (Some(input), Some(mut ready)) = (shell.stdin.take(), shell.stdout.take()) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        io::Read::read_exact(&mut ready, &mut [0])?;
        Ok(Self {
            pid: Pid::from_raw(shell.id() as i32),
            is_leader,
            input,
        })
    }

    fn own_group(&self) -> Option<Pid> {
        self.is_leader.then_some(self.pid)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = writeln!(self.input);
    }
}

/// A plain wait would also take the stops of a child that another thread of ours is tracing, so
/// this peeks first. `nix` cannot decode real-time signals.
#[expect(unsafe_code)]
fn collect_ended_child() -> Option<(Pid, ExitStatus)> {
    let flags = libc::WNOHANG | libc::__WNOTHREAD;
    let peek = flags | libc::WEXITED | libc::WNOWAIT;
    // SAFETY: all zeroes is a valid `siginfo_t`, which `waitid` fills or leaves alone; either way
    // the fields read from it are initialized integers.
    let (pid, code) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, peek);
        (info.si_pid(), info.si_code)
    };
    let has_ended = matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED);
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let collected = has_ended && unsafe { libc::waitpid(pid, &mut status, flags) } == pid;
    collected.then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}
