//! Holds every thread of a job still for a moment.
//!
//! The tracer is a thread of its own, and it lets go by ending. The kernel then releases all its
//! tracees at once, even one that never stopped, and leaves each as it was: with its pending
//! signal, or paused if it had been. Being killed takes the same path, so it is just as harmless.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use snapshot::{Pid, Tid};

use super::other_tracers::{self, JobLock};
use super::readiness::{self, Candidate, Readiness};
use super::task;
use crate::arch::Registers;
use crate::image::{Asleep, Thread, ThreadState};

/// How long the others are kept waiting for a thread that does not stop.
const STOP_DEADLINE: Duration = Duration::from_secs(2);
const POLL_PAUSE: Duration = Duration::from_micros(20);

/// How long to wait, before the hold, for runnable threads to get the processor.
const OBSERVING_DEADLINE: Duration = Duration::from_secs(2);

/// How long the others are kept waiting for a moment at which a busy thread can be stopped.
const RESTLESS_DEADLINE: Duration = Duration::from_millis(30);

/// A hold is repeated if another tracer was in the way and has left.
const MOST_ATTEMPTS: u32 = 3;
const MOST_LISTINGS: u32 = 100;

/// Longer than most holds, which then pay nothing for the search for ended threads.
const COLLECTING_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct HeldProcess {
    pub pid: Pid,
    /// Live threads only, so it is empty if the process has ended.
    pub threads: Vec<Thread>,
    /// A signal had paused it before we came.
    pub was_paused: bool,
    pub was_refused: bool,
}

/// Calls `copy` for each of `pids`, which are some or all of `job`, while they are all held. Also
/// gives the length of the hold.
pub(crate) fn hold<T: Send>(
    job: &[Pid],
    pids: &[Pid],
    mut copy: impl FnMut(usize, HeldProcess) -> T + Send,
) -> io::Result<(Vec<T>, Duration)> {
    let (mut attempts, mut longest) = (0, Duration::ZERO);
    loop {
        let mut refused = Vec::new();
        let (copies, held) = as_tracer(job, || {
            let mut candidates = all_threads(pids);
            readiness::observe(&mut candidates, OBSERVING_DEADLINE);
            let start = Instant::now();
            let held = stop_all(pids, candidates);
            refused.extend(held.iter().filter(|it| it.was_refused).map(|it| it.pid));
            let held = held.into_iter().enumerate();
            let copies = held.map(|(index, process)| copy(index, process)).collect();
            (copies, start.elapsed())
        })?;
        (attempts, longest) = (attempts + 1, longest.max(held));
        if attempts == MOST_ATTEMPTS || !other_tracers::wait_until_gone(&refused) {
            return Ok((copies, longest));
        }
    }
}

/// Runs `trace` on a thread of its own, and returns when the kernel has released its tracees.
fn as_tracer<T: Send>(job: &[Pid], trace: impl FnOnce() -> T + Send) -> io::Result<T> {
    // Ctrl-Z must wait: suspending us now would keep the job frozen.
    let suspensions = SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]);
    let former_mask = suspensions.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let result = std::thread::scope(|scope| {
        let _lock = JobLock::take(job);
        let (at_work, end_of_work) = mpsc::channel::<()>();
        let tracer = std::thread::Builder::new().spawn_scoped(scope, move || {
            let _at_work = at_work;
            (trace(), nix::unistd::gettid())
        })?;
        while end_of_work.recv_timeout(COLLECTING_PAUSE) == Err(RecvTimeoutError::Timeout) {
            job.iter().copied().for_each(collect_ended_threads);
        }
        let joined = tracer.join();
        let (traced, tid) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        // A join returns a little before the kernel has released the tracees.
        while Path::new(&format!("/proc/self/task/{tid}")).exists() {
            std::thread::sleep(POLL_PAUSE);
        }
        Ok(traced)
    });
    former_mask.thread_set_mask()?;
    result
}

/// An `exec` kills the process's other threads and waits until the traced ones are collected, while
/// `PTRACE_SEIZE` waits for the `exec`. So another thread than the tracer must collect them.
fn collect_ended_threads(pid: Pid) {
    for tid in task::threads(pid) {
        // The main thread's status is the process's, and belongs to its parent.
        if tid != pid.main_thread() && matches!(peek_event(tid), Ok(Some(Event::Ended))) {
            let flags = WaitPidFlag::__WALL | WaitPidFlag::WNOHANG;
            let _ = waitpid(nix::unistd::Pid::from_raw(tid.0), Some(flags));
        }
    }
}

fn all_threads(pids: &[Pid]) -> Vec<Candidate> {
    let threads = |&pid| {
        task::threads(pid)
            .into_iter()
            .map(move |tid| Candidate::new(pid, tid))
    };
    pids.iter().flat_map(threads).collect()
}

fn stop_all(pids: &[Pid], mut waiting: Vec<Candidate>) -> Vec<HeldProcess> {
    let mut processes: Vec<_> = pids.iter().copied().map(HeldProcess::new).collect();
    let index_of: HashMap<Pid, usize> = pids.iter().copied().zip(0..).collect();
    let mut seen: HashSet<Tid> = waiting.iter().map(|candidate| candidate.tid).collect();
    let deadline = Instant::now() + STOP_DEADLINE;
    let mut restless_deadline = None;
    loop {
        waiting.retain_mut(|candidate| {
            let asleep = match candidate.look() {
                Readiness::Asleep(asleep) => Some(asleep),
                Readiness::Steady => None,
                Readiness::Undecided | Readiness::Restless => return true,
            };
            !processes[index_of[&candidate.pid]].take_hold(candidate.tid, asleep)
        });
        processes
            .iter_mut()
            .for_each(|process| process.await_stops(deadline));
        let limit = *restless_deadline.get_or_insert_with(|| Instant::now() + RESTLESS_DEADLINE);
        let is_late = Instant::now() >= limit;
        if waiting.is_empty() || is_late {
            waiting.extend(processes.iter().flat_map(|it| it.newcomers(&mut seen)));
            if waiting.is_empty() || is_late {
                break;
            }
        }
        std::thread::sleep(POLL_PAUSE);
    }
    for Candidate { pid, tid, .. } in waiting {
        let (asleep, state) = (None, ThreadState::Missed);
        processes[index_of[&pid]]
            .threads
            .push(Thread { tid, asleep, state });
    }
    for process in &mut processes {
        process
            .threads
            .sort_by_key(|thread| (thread.tid != process.pid.main_thread(), thread.tid));
    }
    processes
}

impl HeldProcess {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            threads: Vec::new(),
            was_paused: false,
            was_refused: false,
        }
    }

    /// The threads that were not seen yet. One that went unnoticed could end a seeming deadlock,
    /// and a listing skips threads while others exit, so it is checked against the kernel's count.
    fn newcomers(&self, seen: &mut HashSet<Tid>) -> Vec<Candidate> {
        let pid = self.pid;
        for _ in 0..MOST_LISTINGS {
            let count = task::thread_count(pid);
            if count == self.threads.len() {
                break;
            }
            let listed = task::threads(pid);
            let unseen = listed.iter().filter(|&&tid| seen.insert(tid));
            let unseen: Vec<_> = unseen.map(|&tid| Candidate::new(pid, tid)).collect();
            let remaining = listed.iter().filter(|&&tid| task::exists(pid, tid));
            if !unseen.is_empty() || remaining.count() >= count {
                return unseen;
            }
        }
        Vec::new()
    }

    /// False if the thread has woken since it was seen, and must be looked at again.
    fn take_hold(&mut self, tid: Tid, asleep: Option<Asleep>) -> bool {
        // A thread that has exited shows no registers.
        let delicate = asleep.filter(|asleep| {
            !asleep.sp.is_null() && !asleep.syscall.is_some_and(|call| call.survives_a_stop())
        });
        let run_state = delicate.and_then(|_| Some(task::stat(self.pid, tid)?.state));
        let tracee = nix::unistd::Pid::from_raw(tid.0);
        let state = match delicate.zip(run_state) {
            Some((Asleep { pc, sp, .. }, 'S')) => ThreadState::LeftAsleep(Registers::new(pc, sp)),
            Some((Asleep { pc, sp, .. }, 'D')) => {
                ThreadState::Uninterruptible(Registers::new(pc, sp))
            }
            Some((_, 'R')) => return false,
            _ => match ptrace::seize(tracee, ptrace::Options::empty())
                .and_then(|()| ptrace::interrupt(tracee))
            {
                Ok(()) => ThreadState::Asked,
                Err(error) => {
                    self.was_refused |= error != Errno::ESRCH && !task::has_exited(self.pid, tid);
                    return true;
                }
            },
        };
        self.threads.push(Thread { tid, asleep, state });
        true
    }

    fn await_stops(&mut self, deadline: Instant) {
        self.threads.retain_mut(|thread| {
            let mut polls = 0u32;
            while matches!(thread.state, ThreadState::Asked) {
                match peek_event(thread.tid) {
                    Ok(Some(Event::Stopped { by_pause })) => {
                        self.was_paused |= by_pause;
                        match Registers::of_stopped(thread.tid) {
                            Ok(registers) => thread.state = ThreadState::Stopped(registers),
                            Err(_) => return false,
                        }
                    }
                    Ok(Some(Event::Ended)) | Err(_) => return false,
                    // A main thread's exit is not reported while other threads live.
                    Ok(None) if polls % 64 == 63 && task::has_exited(self.pid, thread.tid) => {
                        return false;
                    }
                    Ok(None) if Instant::now() >= deadline => break,
                    Ok(None) => std::thread::sleep(POLL_PAUSE),
                }
                polls += 1;
            }
            true
        });
    }
}

enum Event {
    Stopped { by_pause: bool },
    Ended,
}

/// Leaves the event in place: taking it would drop the signal that a thread stopped to receive,
/// or an exit status that belongs to someone else. `nix` cannot decode real-time signals.
#[allow(unsafe_code)]
fn peek_event(tid: Tid) -> nix::Result<Option<Event>> {
    let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: all zeroes is a valid `siginfo_t`, which `waitid` fills or leaves alone; either way
    // the two fields read from it are initialized integers.
    let (code, sender, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(
            libc::P_PID,
            tid.0 as libc::id_t,
            &mut info,
            flags,
        ))?;
        (info.si_code, info.si_pid(), info.si_status())
    };
    Ok((sender != 0).then_some(match code {
        libc::CLD_TRAPPED | libc::CLD_STOPPED => Event::Stopped {
            by_pause: status >> 8 == libc::PTRACE_EVENT_STOP && status & 0xff != libc::SIGTRAP,
        },
        _ => Event::Ended,
    }))
}
