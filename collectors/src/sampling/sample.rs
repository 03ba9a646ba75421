//! What one sample shows of one rank.

use snapshot::{Condition, Missing, Owner, Pid, SystemWait, Tid};

use super::stack_call::{CallSite, StackCall};
use crate::arch::Context;
use crate::image::Asleep;
use crate::memory::{Memory, MemoryCopy};
use crate::mpi::{CallReading, Reading};
use crate::process::task::Usage;
use crate::python::PythonFrames;
use crate::system_wait::{BlockedThread, ObservedWait};
use crate::unwind::{MachineFrame, Walk};

pub(super) type Outcome = Result<RankSample, Absence>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Absence {
    Ended,
    Refused,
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
    /// Kept only as long as a copy of the rank, or its variables, may need it.
    pub memory: Option<Box<dyn MemoryCopy>>,
    /// Its sockets were seen to hold nothing, and to have nothing waiting for them.
    pub has_idle_sockets: bool,
    pub rest: Rest,
    /// Its copy was asked for the first time, so the hold had not kept what the answers rest on.
    pub has_late_pages: bool,
}

/// Whether a rank's MPI library had nothing to do, as its copy showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rest {
    No,
    /// Another sample may show it.
    Perhaps,
    Shown,
}

impl RankSample {
    pub fn is_recorded(&self) -> bool {
        (self.reading.as_ref()).is_some_and(|it| it.state.history.is_some())
    }

    /// That of the MPI library itself, whether or not there is a recorder above it.
    pub fn library_reading(&self) -> Option<&Reading> {
        if self.is_recorded() {
            &self.underlying
        } else {
            &self.reading
        }
        .as_ref()
    }

    /// The same, with its calls.
    pub fn library_state(
        &mut self,
    ) -> (Option<&mut Reading>, impl Iterator<Item = &mut CallReading>) {
        let is_recorded = self.is_recorded();
        let reading = if is_recorded {
            &mut self.underlying
        } else {
            &mut self.reading
        };
        let calls = self
            .threads
            .iter_mut()
            .filter_map(move |it| match is_recorded {
                true => it.underlying.as_mut(),
                false => it.call.as_mut(),
            });
        (reading.as_mut(), calls)
    }
}

#[derive(Clone)]
pub(super) struct ThreadSample {
    pub tid: Tid,
    /// Its number in the rank's own PID namespace.
    pub own_tid: Option<Tid>,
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
    /// It may be running the program's code inside its call, or it was not kept still.
    pub may_be_busy: bool,
    /// All ranks of its host were at rest, or outside MPI.
    pub is_at_rest: bool,
    pub context: Option<Context>,
    /// Only a live process tells it.
    pub usage: Option<Usage>,
    /// Only of a rank that we may not trace.
    pub from_outside: Option<FromOutside>,
}

/// What `/proc` and a ledger tell of a thread that shows no stack.
#[derive(Clone, Copy, Default)]
pub(super) struct FromOutside {
    /// The MPI library started it.
    pub is_helper: bool,
    /// It is runnable, and in no MPI call.
    pub computes: bool,
    /// It sleeps, and not just for a timer.
    pub awaits_event: bool,
    /// It may be in a callback or a signal handler, or have jumped out of its call.
    pub may_be_elsewhere: bool,
}

impl ThreadSample {
    /// Where the recorder cannot tell whether its call waits, the library may.
    pub fn add_underlying(&mut self, read: CallReading) {
        if let Some(recorded) = &mut self.call
            && recorded.call.wait == snapshot::Wait::Unknown
            && read.activity == crate::mpi::CallActivity::Polling
        {
            recorded.activity = read.activity;
        }
        self.underlying = Some(read);
    }

    /// The number that the rank's memory holds for it.
    pub fn number(&self) -> Tid {
        self.own_tid.unwrap_or(self.tid)
    }

    pub fn blocking_call(&self) -> Option<&CallReading> {
        (self.call.as_ref()).filter(|it| it.call.properties().blocks())
    }

    /// Innermost first.
    pub fn frames(&self) -> &[MachineFrame] {
        self.walk.as_ref().map_or(&[], |walk| &walk.frames)
    }

    /// How many of the innermost frames belong to an MPI call.
    pub fn call_depth(&self) -> usize {
        self.stack_call.as_ref().map_or(0, |call| call.depth)
    }

    /// The depth of the frame that made its MPI call, and the call's name.
    pub fn call_on_stack(&self) -> Option<(usize, &str)> {
        match (&self.stack_call, &self.call) {
            (Some(call), _) => Some((call.depth, &call.name)),
            // Its one frame is from its ledger.
            (None, Some(noted)) if self.from_outside.is_some() => Some((0, &noted.call.name)),
            (None, _) => None,
        }
    }

    /// The thread as `system_wait` reads it, if it waits in a system call outside MPI.
    pub fn blocked<'a>(&'a self, memory: &'a dyn Memory) -> Option<BlockedThread<'a>> {
        Some(BlockedThread {
            tid: self.tid,
            asleep: self.syscall?,
            frames: self.frames(),
            memory,
        })
    }

    pub fn call_site(&self) -> Option<CallSite> {
        self.stack_call.as_ref()?.site
    }

    /// Whether it waits for a descriptor or a futex.
    pub fn awaits_event(&self) -> bool {
        match self.from_outside {
            Some(seen) => seen.awaits_event,
            None => self.asleep.is_some() && !self.naps(),
        }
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
    pub fn is_surely_outside_mpi(&self) -> bool {
        let mut frames = self.frames().iter();
        self.has_whole_stack()
            && self.stack_call.is_none()
            && frames.all(|frame| frame.owner() != Owner::Mpi)
    }

    pub fn has_whole_stack(&self) -> bool {
        self.walk
            .as_ref()
            .is_some_and(|walk| walk.truncation.is_none())
    }
}
