//! Makes a sample from a capture, once the rank runs again. It needs only the rank's image.

#[cfg(test)]
mod tests;

use itertools::{Itertools, izip};
use snapshot::calls::Kind;
use snapshot::{Condition, Missing};

use super::callbacks::may_run_a_callback;
use super::capture::Capture;
use super::mpi_calls::CallReader;
use super::rank_process::RankProcess;
use super::sample::{Absence, Outcome, RankSample, Rest, ThreadSample};
use super::stack_call::StackCall;
use crate::arguments::Chain;
use crate::image::{Thread, ThreadState};
use crate::mpi::{CallActivity, CallReading};
use crate::python::PythonFrames;
use crate::unwind::{Truncation, Walker};

pub(super) fn interpret(process: &mut RankProcess, capture: Capture) -> Outcome {
    let mut threads = unwind_all(process, &capture)?;
    let mut walks = threads.iter().filter_map(|thread| thread.walk.as_ref());
    if walks.any(|walk| walk.truncation == Some(Truncation::UnknownCode)) {
        // It may have loaded a library since we last looked.
        process.read_address_space().ok_or(Absence::Ended)?;
        threads = unwind_all(process, &capture)?;
    }
    let memory = &*capture.memory;
    let calls = CallReader {
        space: process.space.as_ref().ok_or(Absence::Ended)?,
        memory,
        job_size: process.job_size(),
        world: process.world.as_ref(),
    };
    let mut missing = capture.threads.iter().filter_map(why_loose).collect_vec();
    let reading = capture.mpi.as_ref().map(|copied| {
        let copied = copied.as_ref().map_err(Missing::clone)?;
        calls.read(&**copied, &mut threads)
    });
    let reading = reading.and_then(|it| it.map_err(|reason| missing.push(reason)).ok());
    missing.extend(reading.iter().flat_map(|reading| reading.missing.clone()));
    let underlying = capture.underlying.as_deref();
    let underlying = underlying.and_then(|it| calls.read_underlying(it, &mut threads));
    missing.extend(match &capture.python {
        Some(Ok(copied)) => super::python::describe(copied, memory, &mut threads),
        Some(Err(reason)) => vec![reason.clone()],
        None => Vec::new(),
    });
    // The included runtime notes its own callbacks, which a recorder and a library's queues do not.
    let tells_callbacks =
        process.has_ledger() && (reading.as_ref()).is_some_and(|it| it.state.history.is_none());
    for (thread, captured) in threads.iter_mut().zip(&capture.threads) {
        thread.may_be_busy =
            why_loose(captured).is_some() || (!tells_callbacks && may_run_a_callback(thread));
        if let Some(call) = thread.call.as_mut().filter(|_| thread.may_be_busy) {
            call.activity = CallActivity::Working;
        }
    }
    observe_system_waits(&capture, &mut threads);
    let mut blocked = threads.iter().filter_map(ThreadSample::blocking_call);
    let is_up = blocked.any(|it| it.call.properties().kind != Kind::Init);
    process.is_past_init |= is_up && missing.contains(&Missing::UnknownLibrary);
    Ok(RankSample {
        pid: process.pid,
        condition: match capture.was_paused {
            true => Condition::Stopped,
            false => Condition::Alive,
        },
        threads,
        reading,
        underlying,
        missing,
        memory: Some(capture.memory),
        has_idle_sockets: false,
        rest: Rest::No,
        has_late_pages: false,
    })
}

/// Why a thread that was to be kept still was not.
fn why_loose(thread: &Thread) -> Option<Missing> {
    match thread.state {
        ThreadState::Missed => Some(Missing::ThreadBusy),
        ThreadState::Asked => Some(Missing::ThreadDidNotStop),
        ThreadState::Uninterruptible(_) => Some(Missing::ThreadUninterruptible),
        ThreadState::Stopped(_) | ThreadState::LeftAsleep(_) | ThreadState::LeftRunning => None,
    }
}

fn unwind_all(process: &RankProcess, capture: &Capture) -> Result<Vec<ThreadSample>, Absence> {
    let space = process.space.as_ref().ok_or(Absence::Ended)?;
    let memory = &*capture.memory;
    let mut walker = Walker::new(space, memory);
    let sample = |(thread, own_tid, context): (&Thread, _, &Option<_>)| {
        let walk = match thread.state {
            ThreadState::Stopped(registers) => Some(walker.unwind(registers)),
            // Its stack is read only now, and is worth nothing if it has gone on meanwhile.
            ThreadState::LeftAsleep(registers) | ThreadState::Uninterruptible(registers) => {
                let walk = walker.unwind(registers);
                process.image.is_still_asleep(thread).then_some(walk)
            }
            ThreadState::Asked | ThreadState::Missed | ThreadState::LeftRunning => None,
        };
        let frames = walk.as_ref().map(|walk| &walk.frames);
        let stack_call = frames.and_then(|it| StackCall::find(it, &Chain::new(it, space, memory)));
        ThreadSample {
            tid: thread.tid,
            own_tid,
            asleep: thread.asleep,
            walk,
            python: PythonFrames::new(),
            call: (stack_call.as_ref()).map(|it| CallReading::unread(thread.tid, &it.name)),
            stack_call,
            underlying: None,
            system: None,
            syscall: None,
            is_uninterruptible: matches!(thread.state, ThreadState::Uninterruptible(_)),
            may_be_busy: false,
            is_at_rest: false,
            context: context.clone(),
            usage: None,
            from_outside: None,
        }
    };
    let numbers = process.image.own_numbers(&capture.threads);
    Ok(izip!(&capture.threads, numbers, &capture.contexts)
        .map(sample)
        .collect())
}

/// Leaves alone a thread whose wait an interpreter's reader has already named.
fn observe_system_waits(capture: &Capture, threads: &mut [ThreadSample]) {
    let numbers = threads.iter().map(|it| (it.own_tid, it.tid)).collect_vec();
    let sibling = |own| Some(numbers.iter().find(|it| it.0 == Some(own))?.1);
    for (thread, &syscall) in threads.iter_mut().zip(&capture.syscalls) {
        if thread.walk.is_some() && thread.call.is_none() && thread.system.is_none() {
            thread.syscall = syscall;
            let blocked = thread.blocked(&*capture.memory);
            thread.system = blocked.and_then(|it| it.observe(sibling));
        }
    }
}
