//! A running ssh or srun, read and written without ever waiting for it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, setsid};

/// How much is read at a time, so that a flood from one host cannot keep us from the others.
const TURN: u64 = 64 << 10;

const KEPT_COMPLAINTS: usize = 16 << 10;

/// How long a process gets to end at the end of its input, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(500);
const GRACE_POLL: Duration = Duration::from_millis(5);

pub(super) struct Link {
    child: Child,
    input: Option<ChildStdin>,
    output: Option<ChildStdout>,
    errors: Option<ChildStderr>,
    unsent: VecDeque<Cow<'static, [u8]>>,
    /// How much of the first of `unsent` has gone.
    offset: usize,
    /// The end of what came on stderr.
    complaints: Vec<u8>,
    pub last_written: Instant,
}

impl Link {
    pub fn start(mut command: Command) -> io::Result<Self> {
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        leave_terminal(&mut command);
        let mut child = command.spawn()?;
        let link = Self {
            input: child.stdin.take(),
            output: child.stdout.take(),
            errors: child.stderr.take(),
            child,
            unsent: VecDeque::new(),
            offset: 0,
            complaints: Vec::new(),
            last_written: Instant::now(),
        };
        for pipe in link.readable().chain(link.input.as_ref().map(AsFd::as_fd)) {
            fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(link)
    }

    fn readable(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let output = self.output.iter().map(AsFd::as_fd);
        output.chain(self.errors.iter().map(AsFd::as_fd))
    }

    pub fn send(&mut self, bytes: impl Into<Cow<'static, [u8]>>) {
        self.unsent.push_back(bytes.into());
        self.flush();
    }

    fn flush(&mut self) {
        while let (Some(input), Some(bytes)) = (&mut self.input, self.unsent.front()) {
            match input.write(&bytes[self.offset..]) {
                Ok(count) => {
                    self.offset += count;
                    self.last_written = Instant::now();
                    if self.offset == bytes.len() {
                        self.unsent.pop_front();
                        self.offset = 0;
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.input = None,
            }
        }
        self.unsent.clear();
    }

    /// Writes what can be written, and gives what has come on stdout.
    pub fn exchange(&mut self) -> Vec<u8> {
        self.flush();
        let mut received = Vec::new();
        read_some(&mut self.output, &mut received);
        read_some(&mut self.errors, &mut self.complaints);
        let excess = self.complaints.len().saturating_sub(KEPT_COMPLAINTS);
        self.complaints.drain(..excess);
        received
    }

    pub fn has_ended(&self) -> bool {
        self.output.is_none()
    }

    /// The lines on stderr, latest first.
    pub fn complaints(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.complaints.rsplit(|&byte| byte == b'\n');
        lines.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
    }

    /// Ends the agents' input. Their output is still taken, so that they end in good order.
    pub fn hang_up(&mut self) {
        self.input = None;
    }

    /// Once the process has been collected, here or by the watchdog, its ID may be another's.
    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn terminate(&mut self) {
        self.hang_up();
        self.signal(Signal::SIGTERM);
    }

    fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), signal);
        }
    }
}

/// Without a terminal, nothing can ask for a password.
#[expect(unsafe_code)]
fn leave_terminal(command: &mut Command) {
    // SAFETY: between fork and exec it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
}

fn read_some(pipe: &mut Option<impl Read>, into: &mut Vec<u8>) {
    match pipe.as_mut().map(|pipe| pipe.take(TURN).read_to_end(into)) {
        Some(Ok(count)) if count as u64 == TURN => {}
        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
        _ => *pipe = None,
    }
}

/// Tells for each link whether there is something to exchange, as soon as there is for one.
pub(super) fn wait<'a>(links: impl Iterator<Item = &'a Link>, longest: Duration) -> Vec<bool> {
    let (mut pipes, mut owners, mut are_ready) = (Vec::new(), Vec::new(), Vec::new());
    for (index, link) in links.enumerate() {
        let input = link.input.iter().filter(|_| !link.unsent.is_empty());
        pipes.extend(input.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT)));
        pipes.extend((link.readable()).map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)));
        owners.resize(pipes.len(), index);
        are_ready.push(false);
    }
    // After an interruption nothing is ready, and the caller comes back.
    let _ = poll(&mut pipes, longest.try_into().unwrap_or(PollTimeout::MAX));
    for (pipe, owner) in pipes.iter().zip(owners) {
        are_ready[owner] |= pipe.any().unwrap_or(true);
    }
    are_ready
}

/// Ends them all together, in a bounded time.
pub(super) fn close(mut links: Vec<&mut Link>) {
    links.iter_mut().for_each(|link| link.hang_up());
    for signal in [Some(Signal::SIGTERM), Some(Signal::SIGKILL), None] {
        let start = Instant::now();
        while !links.is_empty() && start.elapsed() < GRACE {
            std::thread::sleep(GRACE_POLL);
            links.retain_mut(|link| link.is_running());
        }
        for (link, &signal) in links.iter_mut().zip(signal.iter().cycle()) {
            link.signal(signal);
        }
    }
}
