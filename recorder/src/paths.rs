//! The callers of a site, native and Python, each written to the ledger once.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::ops::Range;

use ledger::{PATH_DEPTH, PathFrame, PathId, PlaceId};

use crate::arch::{Caller, Rule};
use crate::loader::count_of_loads;
use crate::pointer::{Pointer, Word};
use crate::python::{Python, Running};
use crate::state::{self, LEDGER, Map, mix};
use crate::unwind::{Unwinder, own_stack};
use crate::walks::{Reads, Walks};

/// A walk needs so many bytes of the stack to be free, by a wide margin.
const ROOM: Word = 32 << 10;

/// What a walk needs to know of the running thread.
pub struct ThreadStack {
    range: Range<Word>,
    is_main: bool,
    walks: RefCell<Walks>,
}

impl ThreadStack {
    pub fn own() -> Self {
        Self {
            range: own_stack(),
            is_main: state::thread_id() == std::process::id(),
            walks: RefCell::default(),
        }
    }

    /// The callers of a site, if the stack is as it was in an earlier walk.
    #[inline(always)]
    pub fn recall(&self, site: Caller) -> Option<PathId> {
        self.walks.try_borrow().ok()?.recall(site)
    }
}

/// Where a walk of native frames has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Start,
    /// Its own frames tell nothing.
    Interpreter,
    Lost,
}

pub struct Paths {
    python: Option<Python>,
    /// How many objects had been loaded when that was found.
    loads: u64,
    /// By a hash of a frame and all its callers.
    known: Map<u64, PathId>,
    /// Innermost first. Kept for its capacity.
    frames: Vec<PathFrame<Running>>,
    /// Likewise.
    reads: Reads,
    /// By the identity of a Python frame.
    places: Map<u64, PlaceId>,
    /// The ledger is full, or Python's code cannot be read, and each new try would be slow.
    has_given_up: bool,
}

impl Paths {
    pub fn new() -> Self {
        Self {
            loads: count_of_loads(),
            python: Python::find(),
            known: Map::default(),
            frames: Vec::new(),
            reads: Vec::new(),
            places: Map::default(),
            has_given_up: false,
        }
    }

    pub fn callers_of(
        &mut self,
        site: Caller,
        stack: &ThreadStack,
        unwinder: &mut Unwinder,
    ) -> PathId {
        self.frames.clear();
        self.reads.clear();
        let end = self.add_native_frames(site, stack, unwinder);
        let is_whole = match end {
            End::Start => true,
            End::Interpreter if stack.is_main => self.add_python_frames(),
            End::Interpreter | End::Lost => false,
        };
        let root = if is_whole {
            PathId::START
        } else {
            PathId::LOST
        };
        let whole = (self.frames.iter().rev()).fold(is_whole.into(), extend);
        let path = match self.known.get(&whole) {
            Some(&path) => path,
            None if self.has_given_up => PathId::LOST,
            None => {
                let path = self.write(is_whole.into(), root);
                self.has_given_up = path.is_none();
                path.unwrap_or(PathId::LOST)
            }
        };
        // Python's frames are not on the stack.
        if end != End::Interpreter
            && let Ok(mut walks) = stack.walks.try_borrow_mut()
        {
            walks.remember(site, &self.reads, path);
        }
        path
    }

    fn add_python_frames(&mut self) -> bool {
        // Another library may have taken the place of an interpreter that was unloaded.
        let loads = count_of_loads();
        if std::mem::replace(&mut self.loads, loads) != loads {
            self.python = Python::find();
        }
        (self.python.as_mut()).is_some_and(|it| it.add_frames(&mut self.frames))
    }

    fn add_native_frames(
        &mut self,
        mut frame: Caller,
        stack: &ThreadStack,
        unwinder: &mut Unwinder,
    ) -> End {
        // A coroutine has a stack of its own, whose end is not known.
        if !(stack.range.start + ROOM..stack.range.end).contains(&frame.stack_pointer) {
            return End::Lost;
        }
        let interpreter = self.python.as_ref().map_or(0..0, |it| it.span.clone());
        while !interpreter.contains(&(frame.address as usize)) {
            let rule = unwinder.rule_for(frame);
            let read = |at| {
                let word = Pointer(at).word(0);
                self.reads.push((at, word));
                word
            };
            frame = match rule.caller_of(frame, stack.range.end, read) {
                Some(caller) if self.frames.len() < PATH_DEPTH => caller,
                _ if matches!(rule, Rule::Outermost) => return End::Start,
                _ => return End::Lost,
            };
            self.frames.push(PathFrame::Native(frame.address));
        }
        End::Interpreter
    }

    #[cold]
    fn write(&mut self, mut hash: u64, mut path: PathId) -> Option<PathId> {
        for frame in self.frames.iter().rev() {
            hash = extend(hash, frame);
            if let Some(&known) = self.known.get(&hash) {
                path = known;
                continue;
            }
            let frame = match *frame {
                PathFrame::Native(address) => PathFrame::Native(address),
                PathFrame::Python(it) => PathFrame::Python(match self.places.entry(it.identity) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => *new.insert(
                        LEDGER
                            .paths
                            .add_place(&self.python.as_ref()?.place_of(it)?)?,
                    ),
                }),
            };
            path = LEDGER.paths.add_frame(path, frame)?;
            self.known.insert(hash, path);
        }
        Some(path)
    }
}

#[inline(always)]
fn extend(hash: u64, frame: &PathFrame<Running>) -> u64 {
    match *frame {
        PathFrame::Native(address) => mix(hash, address),
        PathFrame::Python(running) => mix(hash, running.identity),
    }
}
