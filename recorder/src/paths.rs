//! The callers of a site, native and Python, each written to the ledger once.

use std::ops::Range;

use ledger::{PATH_DEPTH, PathFrame, PathId};

use crate::arch::{Caller, Rule};
use crate::pointer::Word;
use crate::python::Python;
use crate::state::{self, LEDGER, Map, mix};
use crate::unwind::{Unwinder, own_stack};

/// What a walk needs to know of the running thread.
pub struct ThreadStack {
    range: Range<Word>,
    is_main: bool,
}

impl ThreadStack {
    pub fn own() -> Self {
        Self {
            range: own_stack(),
            is_main: state::thread_id() == std::process::id(),
        }
    }
}

pub struct Paths {
    python: Option<Python>,
    /// By a hash of a frame and all its callers.
    known: Map<u64, PathId>,
    /// Innermost first. Kept for its capacity.
    frames: Vec<PathFrame>,
}

impl Paths {
    pub fn new() -> Self {
        Self {
            python: Python::find(),
            known: Map::default(),
            frames: Vec::new(),
        }
    }

    pub fn callers_of(
        &mut self,
        site: Caller,
        stack: &ThreadStack,
        unwinder: &mut Unwinder,
    ) -> PathId {
        self.frames.clear();
        let mut is_whole = self.add_native_frames(site, stack, unwinder);
        if let Some(python) = self.python.as_mut().filter(|_| stack.is_main && !is_whole) {
            is_whole = python.add_frames(&mut self.frames);
        }
        let root = if is_whole {
            PathId::START
        } else {
            PathId::LOST
        };
        let whole = (self.frames.iter().rev()).fold(is_whole.into(), extend);
        match self.known.get(&whole) {
            Some(&path) => path,
            None => self.write(is_whole.into(), root).unwrap_or(PathId::LOST),
        }
    }

    /// Stops at the interpreter, whose own frames tell nothing. Tells whether it got to the start.
    fn add_native_frames(
        &mut self,
        mut frame: Caller,
        stack: &ThreadStack,
        unwinder: &mut Unwinder,
    ) -> bool {
        // A coroutine has a stack of its own, whose end is not known.
        if !stack.range.contains(&frame.stack_pointer) {
            return false;
        }
        let interpreter = self.python.as_ref().map_or(0..0, |it| it.span.clone());
        while self.frames.len() < PATH_DEPTH && !interpreter.contains(&(frame.address as usize)) {
            let rule = unwinder.rule_for(frame);
            let Some(caller) = rule.caller_of(frame, stack.range.end) else {
                return matches!(rule, Rule::Outermost);
            };
            self.frames.push(PathFrame::Native(caller.address));
            frame = caller;
        }
        false
    }

    #[cold]
    fn write(&mut self, mut hash: u64, mut path: PathId) -> Option<PathId> {
        for frame in self.frames.iter().rev() {
            hash = extend(hash, frame);
            path = match self.known.get(&hash) {
                Some(&known) => known,
                None => LEDGER.add_path_frame(path, *frame)?,
            };
            self.known.insert(hash, path);
        }
        Some(path)
    }
}

#[inline(always)]
fn extend(hash: u64, frame: &PathFrame) -> u64 {
    let [address, details] = frame.encode();
    mix(hash, address ^ details.rotate_left(17))
}
