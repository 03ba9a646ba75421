//! Carries the ranks' output to ours, in whole lines.
//!
//! Each rank has its own pipes. Threads empty them and may block on our output, which in turn
//! blocks the ranks, but never the launcher's main thread.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::getpid;

/// A lone unfinished line is taken for a prompt, and shown, once all have been silent this long.
const PROMPT_DELAY: Duration = Duration::from_millis(200);
/// Any unfinished line is shown after this long.
const LINE_DELAY: Duration = Duration::from_secs(2);
const LONGEST_LINE: usize = 16 << 20;
/// Once the ranks have ended, how long a filter that one of them started may take to follow.
const LINGER: Duration = Duration::from_secs(1);
const TICK_MILLISECONDS: u8 = 50;

const MOST_RANKS_PER_THREAD: u64 = 256;
/// Descriptors that the launcher needs, or may have inherited, besides the ranks' pipes.
const SPARE_DESCRIPTORS: u64 = 64;
/// In large jobs. The kernel has 64 MiB for all the pipes of a user.
const SMALL_PIPE: i32 = 16 << 10;

/// Our stdout or stderr.
struct Sink {
    file: Mutex<File>,
    /// After a fault, the rest is thrown away.
    fault: OnceLock<io::Error>,
    threads: AtomicUsize,
}

pub struct Relay {
    /// Only one if stdout and stderr are the same file, which keeps the order within each rank.
    sinks: Vec<(Arc<Sink>, Vec<PipeReader>)>,
    /// Becomes readable when the ranks have ended.
    ending: (Arc<PipeReader>, PipeWriter),
    ranks: u64,
    ranks_per_thread: usize,
}

impl Relay {
    pub fn new(ranks: u32) -> io::Result<Self> {
        let copy = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
        let mut files = vec![copy(io::stdout().as_fd())?, copy(io::stderr().as_fd())?];
        files.dedup_by_key(|file| file.metadata().ok().map(|it| (it.dev(), it.ino())));
        let sink = |file| Sink {
            file: Mutex::new(file),
            fault: OnceLock::new(),
            threads: AtomicUsize::new(0),
        };
        let sinks = files.into_iter().map(|it| (Arc::new(sink(it)), Vec::new()));
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let room = descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2;
        let (ended, ending) = io::pipe()?;
        Ok(Self {
            sinks: sinks.collect(),
            ending: (Arc::new(ended), ending),
            ranks: ranks.into(),
            ranks_per_thread: room.clamp(1, MOST_RANKS_PER_THREAD) as usize,
        })
    }

    /// Gives a rank its pipes. The previous rank's `Command` must have been dropped.
    pub fn connect(&mut self, command: &mut Command) -> io::Result<()> {
        // A lone rank cuts into nobody's lines, and may want the terminal.
        if self.ranks == 1 {
            return Ok(());
        }
        if self.sinks[0].1.len() == self.ranks_per_thread {
            self.start_threads(true)?;
        }
        for (index, (_, pipes)) in self.sinks.iter_mut().enumerate() {
            let (reader, writer) = io::pipe()?;
            if self.ranks > MOST_RANKS_PER_THREAD {
                let _ = fcntl(&reader, FcntlArg::F_SETPIPE_SZ(SMALL_PIPE));
            }
            pipes.push(reader);
            if index == 0 {
                command.stdout(writer.try_clone()?);
            }
            command.stderr(writer);
        }
        Ok(())
    }

    /// Call it after the last rank has started.
    pub fn start(&mut self) -> io::Result<()> {
        self.start_threads(false)
    }

    /// The limit on open files holds for each table of descriptors. To `make_room`, a thread takes
    /// its pipes away into a table of its own.
    #[expect(unsafe_code)]
    fn start_threads(&mut self, make_room: bool) -> io::Result<()> {
        for (sink, pipes) in &mut self.sinks {
            let numbers: Vec<_> = pipes.iter().map(AsRawFd::as_raw_fd).collect();
            let (sink, pipes, ended) = (sink.clone(), mem::take(pipes), self.ending.0.clone());
            let (tell, has_own_table) = mpsc::channel();
            sink.threads.fetch_add(1, SeqCst);
            thread::Builder::new().spawn(move || {
                let _ = tell.send(make_room && unshare_descriptors());
                carry(pipes, &sink, &ended);
                sink.threads.fetch_sub(1, SeqCst);
                wake_launcher();
            })?;
            if has_own_table.recv() == Ok(true) {
                for number in numbers {
                    // SAFETY: the pipe's owner now uses the thread's table; this copy has none.
                    unsafe { libc::close(number) };
                }
            }
        }
        Ok(())
    }

    /// Has the threads pass on what is left, and end. Each raises `SIGCHLD` as it does.
    pub fn finish(&mut self) {
        let _ = self.ending.1.write_all(b".");
    }

    pub fn has_finished(&self) -> bool {
        let mut sinks = self.sinks.iter();
        sinks.all(|(sink, _)| sink.threads.load(SeqCst) == 0)
    }

    /// Why output is being lost. `SIGCHLD` is raised when that begins.
    pub fn fault(&self) -> Option<&io::Error> {
        self.sinks.iter().find_map(|(sink, _)| sink.fault.get())
    }
}

fn wake_launcher() {
    let _ = kill(getpid(), Signal::SIGCHLD);
}

/// Containers often forbid `unshare`, and kernels before 5.9 lack `close_range`.
#[expect(unsafe_code)]
fn unshare_descriptors() -> bool {
    let (none, flags) = (libc::c_uint::MAX, libc::CLOSE_RANGE_UNSHARE);
    // SAFETY: neither closes anything: every descriptor stays valid, in a copy of the table.
    unsafe {
        libc::syscall(libc::SYS_close_range, none, none, flags) == 0
            || libc::unshare(libc::CLONE_FILES) == 0
    }
}

impl Sink {
    fn write(&self, mut bytes: &[u8]) {
        let mut file = self.file.lock().expect("no writer panics");
        while !bytes.is_empty() && self.fault.get().is_none() {
            match file.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Whoever shares the file may have made it nonblocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let room = PollFd::new(file.as_fd(), PollFlags::POLLOUT);
                    let _ = poll(&mut [room], PollTimeout::NONE);
                }
                Err(error) => {
                    let _ = self.fault.set(error);
                    wake_launcher();
                }
            }
        }
    }
}

struct Source {
    pipe: PipeReader,
    unfinished: Vec<u8>,
    /// How long we have waited for the rest of the line. Time spent writing does not count.
    waited: Duration,
}

impl Source {
    /// Reads once, and passes on the lines that are complete. Gives 0 at the end of the pipe.
    fn advance(&mut self, buffer: &mut [u8], sink: &Sink) -> usize {
        let count = self.pipe.read(buffer).unwrap_or(0);
        let newline = buffer[..count].iter().rposition(|&byte| byte == b'\n');
        let (lines, rest) = buffer[..count].split_at(newline.map_or(0, |at| at + 1));
        self.unfinished.extend(lines);
        if count == 0 || !lines.is_empty() || self.unfinished.len() > LONGEST_LINE {
            self.flush(sink);
        }
        self.unfinished.extend(rest);
        count
    }

    fn flush(&mut self, sink: &Sink) {
        sink.write(&mem::take(&mut self.unfinished));
        self.waited = Duration::ZERO;
    }
}

/// Says which of the sources can be read, and then whether `other` can.
fn readable(sources: &[Source], other: Option<&PipeReader>, limit: PollTimeout) -> Vec<bool> {
    let pipes = sources.iter().map(|source| &source.pipe).chain(other);
    let entries = pipes.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
    let mut entries: Vec<_> = entries.collect();
    while poll(&mut entries, limit) == Err(nix::Error::EINTR) {}
    entries.iter().map(|it| it.any() == Some(true)).collect()
}

fn carry(pipes: Vec<PipeReader>, sink: &Sink, ended: &PipeReader) {
    let source = |pipe| Source {
        pipe,
        unfinished: Vec::new(),
        waited: Duration::ZERO,
    };
    let mut sources: Vec<_> = pipes.into_iter().map(source).collect();
    // As large as a pipe can be made, so that one read empties it.
    let mut buffer = vec![0; 1 << 20];
    let (mut silence, mut deadline) = (Duration::ZERO, None);
    let is_unfinished = |source: &&mut Source| !source.unfinished.is_empty();
    while !sources.is_empty() {
        let is_timed = deadline.is_some() || sources.iter_mut().any(|it| is_unfinished(&it));
        let start = Instant::now();
        let limit = is_timed.then_some(TICK_MILLISECONDS).into();
        let ready = readable(&sources, deadline.is_none().then_some(ended), limit);
        let waited = start.elapsed();
        if ready.get(sources.len()) == Some(&true) {
            deadline = Some(Instant::now() + LINGER);
        }
        silence = match ready.contains(&true) {
            true => Duration::ZERO,
            false => silence + waited,
        };
        for source in sources.iter_mut().filter(is_unfinished) {
            source.waited += waited;
        }
        let mut ready = ready.into_iter();
        sources.retain_mut(|it| ready.next() == Some(false) || it.advance(&mut buffer, sink) > 0);

        let is_last_round = deadline.is_some_and(|deadline| start > deadline);
        let unfinished: Vec<_> = sources.iter_mut().filter(is_unfinished).collect();
        let is_prompt = unfinished.len() == 1 && silence >= PROMPT_DELAY;
        for source in unfinished {
            if is_last_round || is_prompt || source.waited >= LINE_DELAY {
                source.flush(sink);
            }
        }
        if is_last_round {
            return;
        }
    }
}
