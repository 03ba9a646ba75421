//! One sample of one rank: copied while it is held, and interpreted after its release.

use itertools::Itertools;
use snapshot::{Call, Condition, Pid, SystemWait, Tid};

use super::callbacks::may_run_a_callback;
use super::rank_process::RankProcess;
use super::stack_call::{CallSite, StackCall};
use crate::arch::CALLEE_SAVED;
use crate::arch::Syscall;
use crate::arguments::{self, Chain};
use crate::memory::Address;
use crate::mpi::{
    CallActivity, CallReading, Copied, FrameView, Missing, Reading, ThreadView, names,
};
use crate::process::hold::{HeldProcess, HeldThread, ThreadState};
use crate::process::task::{self, Asleep, Usage};
use crate::process::{AddressSpace, Pages};
use crate::python::{self, PythonFrames};
use crate::system_wait::{BlockedThread, ObservedWait};
use crate::unwind::{MachineFrame, Truncation, Walk, unwind};

/// Frames beyond this are read after the release. They are far enough from the top of the stack
/// to change only if the thread is not stuck.
const STACK_COPIED: u64 = 32 << 10;

pub(super) type Outcome = Result<RankSample, Absence>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Absence {
    Ended,
    Refused,
}

pub(super) struct RankCopy {
    held: HeldProcess,
    /// For each thread, the system call that it waits in.
    syscalls: Vec<Option<Asleep>>,
    usages: Vec<Option<Usage>>,
    memory: Pages,
    mpi: Option<Result<Box<dyn Copied>, Missing>>,
    underlying: Option<Box<dyn Copied>>,
    python: Option<Result<python::Copied, Missing>>,
}

pub(super) struct RankSample {
    pub pid: Pid,
    pub condition: Condition,
    pub threads: Vec<ThreadSample>,
    /// Its calls have moved to `threads`.
    pub reading: Option<Reading>,
    /// The same of the library beneath a recorder.
    pub underlying: Option<Reading>,
    pub missing: Vec<Missing>,
    /// Kept only if variables are wanted.
    pub memory: Option<Pages>,
}

#[derive(Clone)]
pub(super) struct ThreadSample {
    pub tid: Tid,
    pub asleep: Option<Asleep>,
    /// `None` if the thread could not be kept still.
    pub walk: Option<Walk>,
    pub python: PythonFrames,
    pub stack_call: Option<StackCall>,
    pub call: Option<CallReading>,
    /// That call as the library beneath a recorder shows it.
    pub underlying: Option<CallReading>,
    /// What it waits for, if it is outside MPI.
    pub system: Option<ObservedWait>,
    /// The system call that `system` was told from.
    pub syscall: Option<Asleep>,
    pub is_uninterruptible: bool,
    pub usage: Option<Usage>,
}

impl ThreadSample {
    pub fn blocking_call(&self) -> Option<&CallReading> {
        self.call
            .as_ref()
            .filter(|reading| names::is_blocking(&reading.call.name))
    }

    /// Innermost first.
    pub fn frames(&self) -> &[MachineFrame] {
        self.walk.as_ref().map_or(&[], |walk| &walk.frames)
    }

    pub fn call_site(&self) -> Option<CallSite> {
        self.stack_call.as_ref()?.site
    }

    /// Whether it sleeps for a timer. After a stop, the kernel no longer says which call it resumed.
    pub fn naps(&self) -> bool {
        let frames = self.frames().iter().take(2);
        let mut symbols = frames.filter_map(|frame| frame.symbol());
        let has_timer = self
            .system
            .as_ref()
            .is_some_and(|it| it.wait == SystemWait::Sleep);
        has_timer || (self.asleep.is_some() && symbols.any(|symbol| symbol.contains("nanosleep")))
    }

    /// An exception or a `longjmp` can leave a call behind in a ledger.
    fn is_surely_outside_mpi(&self) -> bool {
        let mut frames = self.frames().iter();
        self.has_whole_stack()
            && self.stack_call.is_none()
            && frames.all(|frame| frame.owner() != snapshot::Owner::Mpi)
    }

    pub fn has_whole_stack(&self) -> bool {
        self.walk
            .as_ref()
            .is_some_and(|walk| walk.truncation.is_none())
    }
}

/// The whole job waits for this.
pub(super) fn copy(process: &RankProcess, held: HeldProcess) -> Result<RankCopy, Absence> {
    if held.was_refused {
        return Err(Absence::Refused);
    }
    let mut memory = Pages::new(held.threads.first().ok_or(Absence::Ended)?.tid);
    for thread in &held.threads {
        if let ThreadState::Stopped(registers) = thread.state {
            memory.keep(registers.sp, STACK_COPIED);
        }
    }
    let syscalls = held
        .threads
        .iter()
        .map(HeldThread::waiting_in)
        .collect_vec();
    for asleep in syscalls.iter().flatten() {
        if asleep.syscall == Some(Syscall::FUTEX) {
            memory.keep(
                Address(asleep.arguments[0]),
                size_of::<libc::pthread_mutex_t>() as u64,
            );
        }
    }
    // What a thread runs after the release must not count as a chance to see what had arrived.
    // One that was not stopped counts too: it may nap in this sample and run in the next.
    let usage = |thread: &HeldThread| {
        process.reader.as_ref()?;
        task::usage(held.pid, thread.tid)
    };
    let usages = held.threads.iter().map(usage).collect();
    let mpi = process.reader.as_ref().map(|reader| match reader {
        Ok(reader) => reader.copy(&memory),
        Err(missing) => Err(missing.clone()),
    });
    let underlying = (process.underlying.as_ref()).and_then(|it| it.copy(&memory).ok());
    let python = process.python.clone().map(|found| found?.copy(&memory));
    for &page in process.variable_pages.iter().flatten() {
        memory.keep(page, 1);
    }
    memory.note_release();
    Ok(RankCopy {
        python,
        syscalls,
        usages,
        held,
        memory,
        mpi,
        underlying,
    })
}

pub(super) fn interpret(process: &mut RankProcess, copy: RankCopy) -> Outcome {
    let RankCopy {
        python,
        syscalls,
        usages,
        held,
        memory,
        mpi,
        underlying,
    } = copy;
    let walk_all = |process: &RankProcess| {
        let threads = held.threads.iter();
        threads
            .map(|thread| walk(process, thread, &memory))
            .collect_vec()
    };
    let mut threads = walk_all(process);
    let mut walks = threads.iter().filter_map(|thread| thread.walk.as_ref());
    if walks.any(|walk| walk.truncation == Some(Truncation::UnknownCode)) {
        // It may have loaded a library since we last looked.
        process.read_address_space().ok_or(Absence::Ended)?;
        threads = walk_all(process);
    }
    let space = process.space.as_ref().ok_or(Absence::Ended)?;
    let unstopped = held.threads.iter().filter_map(|thread| match thread.state {
        ThreadState::Missed => Some(Missing::ThreadBusy),
        ThreadState::Asked => Some(Missing::ThreadDidNotStop),
        ThreadState::Uninterruptible(_) => Some(Missing::ThreadUninterruptible),
        _ => None,
    });
    let mut missing = unstopped.collect_vec();
    let reading = mpi.map(|copied| describe(process, &*copied?, space, &memory, &mut threads));
    let reading = reading.and_then(|it| it.map_err(|reason| missing.push(reason)).ok());
    missing.extend(reading.iter().flat_map(|reading| reading.missing.clone()));
    let underlying = underlying
        .and_then(|copied| describe_underlying(process, &*copied, space, &memory, &mut threads));
    missing.extend(match python {
        Some(Ok(copied)) => super::python::describe(held.pid, &copied, &memory, &mut threads),
        Some(Err(reason)) => vec![reason],
        None => Vec::new(),
    });
    // The included runtime notes its own callbacks, which a recorder and a library's queues do not.
    let tells_callbacks =
        process.has_ledger() && (reading.as_ref()).is_some_and(|it| it.state.history.is_none());
    for (thread, held) in threads.iter_mut().zip(&held.threads) {
        let is_loose = matches!(
            held.state,
            ThreadState::Uninterruptible(_) | ThreadState::Asked | ThreadState::Missed
        );
        if (is_loose || (!tells_callbacks && may_run_a_callback(thread)))
            && let Some(call) = &mut thread.call
        {
            call.activity = CallActivity::Working;
        }
    }
    for (thread, usage) in threads.iter_mut().zip(usages) {
        thread.usage = usage;
    }
    observe_system_waits(held.pid, &syscalls, &memory, &mut threads);
    Ok(RankSample {
        pid: held.pid,
        condition: if held.was_paused {
            Condition::Stopped
        } else {
            Condition::Alive
        },
        threads,
        reading,
        underlying,
        missing,
        memory: process.variable_pages.is_some().then_some(memory),
    })
}

/// Leaves alone a thread whose wait an interpreter's reader has already named.
fn observe_system_waits(
    pid: Pid,
    syscalls: &[Option<Asleep>],
    memory: &Pages,
    threads: &mut [ThreadSample],
) {
    let siblings = &threads.iter().map(|thread| thread.tid).collect_vec();
    for (thread, asleep) in threads.iter_mut().zip(syscalls) {
        if let (Some(asleep), Some(walk), None, None) =
            (*asleep, &thread.walk, &thread.call, &thread.system)
        {
            let (tid, frames) = (thread.tid, &walk.frames);
            thread.syscall = Some(asleep);
            thread.system = BlockedThread {
                pid,
                tid,
                asleep,
                frames,
                memory,
                siblings,
            }
            .observe();
        }
    }
}

fn walk(process: &RankProcess, thread: &HeldThread, memory: &Pages) -> ThreadSample {
    let HeldThread { tid, asleep, .. } = *thread;
    let walk = process.space.as_ref().and_then(|space| match thread.state {
        ThreadState::Stopped(registers) => Some(unwind(registers, space, memory)),
        // Its stack is read only now, and is worth nothing if it has gone on meanwhile.
        ThreadState::LeftAsleep(registers) | ThreadState::Uninterruptible(registers) => {
            Some(unwind(registers, space, memory))
                .filter(|_| task::asleep(process.pid, tid).is_ok_and(|now| now == asleep))
        }
        ThreadState::Asked | ThreadState::Missed | ThreadState::LeftRunning => None,
    });
    let stack_call = walk
        .as_ref()
        .zip(process.space.as_ref())
        .and_then(|(walk, space)| {
            StackCall::find(&walk.frames, &Chain::new(&walk.frames, space, memory))
        });
    let call = stack_call.as_ref().map(|found| CallReading {
        tid,
        call: Call::named(&found.name),
        identity: None,
        activity: CallActivity::Working,
    });
    ThreadSample {
        tid,
        asleep,
        walk,
        python: PythonFrames::new(),
        stack_call,
        call,
        underlying: None,
        system: None,
        syscall: None,
        is_uninterruptible: matches!(thread.state, ThreadState::Uninterruptible(_)),
        usage: None,
    }
}

/// Lets the reader say what each call waits for. It knows threads by the rank's own numbers.
fn describe(
    process: &RankProcess,
    copied: &dyn Copied,
    space: &AddressSpace,
    memory: &Pages,
    threads: &mut [ThreadSample],
) -> Result<Reading, Missing> {
    let numbers = own_numbers(process.pid, threads);
    let views = threads.iter().zip(&numbers).map(|(thread, &tid)| {
        let call = thread.stack_call.as_ref();
        view(
            thread.frames(),
            tid,
            call.map(|it| (&*it.name, it.depth)),
            space,
            memory,
        )
    });
    let mut reading = copied.describe(memory, &views.collect_vec());
    reading.check_is_within(process.world_size)?;
    for call in reading.calls.drain(..) {
        if let Some(index) = numbers.iter().position(|&number| number == call.tid)
            && !threads[index].is_surely_outside_mpi()
        {
            threads[index].call = Some(call);
        }
    }
    Ok(reading)
}

/// As [`describe`], with the recorder in the place of the program.
fn describe_underlying(
    process: &RankProcess,
    copied: &dyn Copied,
    space: &AddressSpace,
    memory: &Pages,
    threads: &mut [ThreadSample],
) -> Option<Reading> {
    let views = threads.iter().map(|thread| {
        let call = thread.stack_call.as_ref().and_then(|it| {
            Some((
                &*it.name,
                super::underlying::depth(&thread.frames()[..it.depth])?,
            ))
        });
        view(thread.frames(), thread.tid, call, space, memory)
    });
    let mut reading = copied.describe(memory, &views.collect_vec());
    reading.check_is_within(process.world_size).ok()?;
    for call in reading.calls.drain(..) {
        let thread = threads.iter_mut().find(|it| it.tid == call.tid)?;
        thread.underlying = Some(call);
    }
    Some(reading)
}

/// The threads' numbers in the rank's own PID namespace.
pub(super) fn own_numbers(pid: Pid, threads: &[ThreadSample]) -> Vec<Tid> {
    let same_numbers = threads
        .first()
        .is_none_or(|first| task::shares_our_numbering(first.tid));
    let own_number = |tid| {
        (!same_numbers)
            .then(|| task::own_number(pid, tid))
            .flatten()
    };
    let numbers = threads
        .iter()
        .map(|thread| own_number(thread.tid).unwrap_or(thread.tid));
    numbers.collect()
}

/// `call` is the name of an MPI call, and how many of the innermost frames belong to it.
fn view<'a>(
    frames: &'a [MachineFrame],
    tid: Tid,
    call: Option<(&'a str, usize)>,
    space: &AddressSpace,
    memory: &Pages,
) -> ThreadView<'a> {
    let in_call = call.map_or(0, |(_, depth)| depth);
    let views = frames
        .iter()
        .enumerate()
        .take(in_call)
        .map(|(index, frame)| {
            // A signal handler may have its own stack, with other threads' between it and this one.
            let caller = frames.get(index + 1);
            let caller = caller
                .filter(|it| it.place != it.registers.pc)
                .unwrap_or(frame);
            let saved = CALLEE_SAVED
                .iter()
                .filter_map(|&register| frame.registers.get(register));
            FrameView {
                symbol: frame.symbol(),
                stack: frame.registers.sp..caller.registers.sp,
                saved_registers: saved.collect(),
            }
        });
    let arguments = call.and_then(|(name, depth)| {
        arguments::recover(&Chain::new(frames, space, memory), memory, name, depth)
    });
    ThreadView {
        tid,
        call: call.map(|(name, _)| name),
        frames: views.collect(),
        arguments: arguments.unwrap_or_default(),
    }
}
