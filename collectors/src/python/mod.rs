//! Reads CPython: each thread's Python frames, and the global interpreter lock (GIL).
//!
//! Threads and frames are copied during the hold, so they agree with the native stacks. Names and
//! line tables never change, and are read after the release.

mod attributes;
mod code;
mod frames;
mod gil;
pub(crate) mod pytest;

use std::collections::HashMap;
use std::path::Path;

use ledger::python::layout::{self, GilPlace, Layout, ThreadNumber};
use snapshot::{Frame, Missing, Tid};

use crate::arch::PTHREAD_TID;
use crate::binary::{Binary, is_interpreter, within_torch};
use crate::image::{AddressSpace, Asleep};
use crate::memory::{Address, Memory};
use crate::unwind::Walk;
pub(crate) use code::frame_at;
use frames::Run;
use gil::Gil;

const MOST_THREADS: usize = 4096;

/// For all the threads of a rank together, since the job is held meanwhile.
const MOST_FRAMES: usize = 1 << 15;

/// `PyThreadState.next`, in every version.
const NEXT_THREAD: u64 = 8;

#[derive(Clone, Copy)]
pub(crate) struct Interpreter {
    binary: &'static Binary,
    runtime: Address,
    layout: &'static Layout,
    pub has_torch: bool,
}

/// An interpreter's state at one instant.
pub(crate) struct Copied {
    interpreter: Interpreter,
    /// By their numbers in the rank's own PID namespace. `None` if the frames make no sense.
    threads: HashMap<Tid, Option<Vec<Run>>>,
    gil: Option<Gil>,
    /// It has not started yet, or is exiting.
    is_absent: bool,
}

/// Python frames, outermost first, by the depth of the native frame that runs them. Those beyond
/// the end of a walk that was cut short have the walk's length as their depth.
pub(crate) type PythonFrames = HashMap<usize, Vec<Frame>>;

/// Whether the file is the extension that `import torch` loads.
fn is_torch(path: &Path) -> bool {
    let file = path.to_str().and_then(within_torch);
    file.is_some_and(|it| it.starts_with("_C."))
}

impl Interpreter {
    /// A process without Python costs only a look at the names of its files.
    pub fn find(space: &AddressSpace, memory: &dyn Memory) -> Option<Result<Self, Missing>> {
        let symbol = |name| space.definition_among(is_interpreter, name);
        let (binary, _) = symbol("PyEval_EvalCode")?;
        let exported = symbol("Py_Version").and_then(|(_, at)| memory.u32(at).ok());
        let layout = layout::choose(&binary.origin.path, exported);
        Some(match layout.zip(symbol("_PyRuntime")) {
            Some((layout, (_, runtime))) => Ok(Self {
                binary,
                runtime,
                layout,
                has_torch: space.definition_among(is_torch, "PyInit__C").is_some(),
            }),
            None => Err(Missing::UnknownPython {
                file: binary.origin.path.display().to_string(),
            }),
        })
    }

    pub fn copy(self, memory: &dyn Memory) -> Result<Copied, Missing> {
        self.try_copy(memory).ok_or(Missing::PythonThreads)
    }

    fn try_copy(self, memory: &dyn Memory) -> Option<Copied> {
        let layout = self.layout;
        let main = memory.pointer(self.runtime + layout.main).ok()?;
        let mut copied = Copied {
            interpreter: self,
            threads: HashMap::new(),
            gil: None,
            is_absent: main.is_null(),
        };
        if copied.is_absent {
            return Some(copied);
        }
        let mut numbers = HashMap::new();
        let mut budget = MOST_FRAMES;
        let mut state = memory.pointer(main + layout.first_thread).ok()?;
        while !state.is_null() {
            let tid = self.thread_number(memory, state);
            if numbers.insert(state, tid).is_some() || numbers.len() > MOST_THREADS {
                return None;
            }
            let runs = frames::copy(layout, memory, state, &mut budget);
            // A thread that is still starting has no frames, and bears its creator's number.
            if let Some(tid) = tid.filter(|_| runs.as_ref().is_none_or(|runs| !runs.is_empty())) {
                copied.threads.insert(tid, runs);
            }
            state = memory.pointer(state + NEXT_THREAD).ok()?;
        }
        let gil = match layout.gil {
            GilPlace::InRuntime(offset) => self.runtime + offset,
            GilPlace::FromInterpreter(offset) => memory.pointer(main + offset).ok()?,
        };
        copied.gil = Gil::copy(memory, gil, |state| *numbers.get(&state)?);
        Some(copied)
    }

    fn thread_number(self, memory: &dyn Memory, state: Address) -> Option<Tid> {
        let place = match self.layout.thread_number {
            ThreadNumber::Own(offset) => state + offset,
            ThreadNumber::InPthread(offset) => memory.pointer(state + offset).ok()? + PTHREAD_TID,
        };
        memory.i32(place).ok().map(Tid)
    }
}

impl Copied {
    /// The frames of the thread that the rank knows as `tid`: all of them, or none.
    pub fn frames(
        &self,
        memory: &dyn Memory,
        tid: Tid,
        walk: &Walk,
    ) -> Result<PythonFrames, Missing> {
        let Some(runs) = self.threads.get(&tid) else {
            return Ok(PythonFrames::new());
        };
        let frames = runs
            .as_ref()
            .and_then(|runs| self.merge(memory, runs, walk));
        frames.ok_or(Missing::PythonFrames)
    }

    fn merge(&self, memory: &dyn Memory, runs: &[Run], walk: &Walk) -> Option<PythonFrames> {
        let Interpreter { binary, layout, .. } = self.interpreter;
        let depths = frames::depths(runs, walk, binary)?;
        let mut known = HashMap::new();
        let mut merged = PythonFrames::new();
        for (run, depth) in runs.iter().zip(depths).rev() {
            for &position in run.positions.iter().rev() {
                let describe = || code::describe(layout, memory, position);
                let frame = known.entry(position).or_insert_with(describe).clone()?;
                // The interpreter's own trampolines have no source.
                if frame.line != Some(0) {
                    merged.entry(depth).or_default().push(frame);
                }
            }
        }
        Some(merged)
    }

    /// A frame that marks where the interpreter began to exit, with its depth.
    ///
    /// mpi4py finalizes in a tail call of `Py_FinalizeEx`, when the interpreter and any uncaught
    /// exception have been freed. An MPI call from an absent interpreter can be nothing else.
    pub fn exit_note(&self, walk: &Walk, is_in_mpi: bool) -> Option<(usize, Frame)> {
        let depth = walk.frames.iter().position(|frame| {
            frame.is_in(self.interpreter.binary)
                && ((self.is_absent && is_in_mpi) || frame.symbol() == Some("Py_FinalizeEx"))
        })?;
        let note = Frame {
            function: Some(Frame::PYTHON_EXITS.into()),
            ..Frame::default()
        };
        Some((depth, note))
    }

    /// The GIL, if the thread waits for it.
    pub fn awaited_gil(&self, walk: &Walk, asleep: Option<Asleep>) -> Option<Gil> {
        self.gil?.awaited_by(walk, asleep, self.interpreter.binary)
    }
}
