//! Lets the threads that are inside MPI go on in the copy.
//!
//! That shows whether they have anything to do. It also takes them out of the library's progress
//! engine, which must not be entered twice, before any question is asked.

use std::time::Duration;

use snapshot::Tid;

use crate::arch::{Context, WORD};
use crate::memory::Address;
use crate::mpi::ThreadView;
use crate::sandbox::{Sandbox, Stop};

/// A waiting loop that ran this long has been through each of its sources many times.
const ENOUGH: Duration = Duration::from_micros(500);

struct Runner {
    tid: Tid,
    context: Context,
    /// Where each frame of the call returns to, innermost first. The last leaves the call.
    returns: Vec<Address>,
    is_at_rest: bool,
    has_left: bool,
}

/// The threads of a copy that are inside MPI.
pub struct Runners(Vec<Runner>);

impl Runners {
    pub fn run(sandbox: &mut Sandbox<'_>, threads: &[ThreadView<'_>]) -> Self {
        let runners = threads.iter().filter_map(|it| Runner::new(sandbox, it));
        let mut runners: Vec<_> = runners.collect();
        // One may have held a lock that another needs, or a message for it.
        for _ in 0..runners.len().min(2) {
            for runner in runners.iter_mut().filter(|it| !it.has_left) {
                runner.is_at_rest &= runner.take_turn(sandbox) == Ok(true);
            }
        }
        Self(runners)
    }

    /// Those that neither left their call nor did anything that another process could see.
    pub fn at_rest(&self) -> impl Iterator<Item = Tid> {
        self.0.iter().filter(|it| it.is_at_rest).map(|it| it.tid)
    }

    /// Takes each to another place in its waiting loop, where it may hold other locks.
    pub(super) fn advance(&mut self, sandbox: &mut Sandbox<'_>) -> Result<(), Stop> {
        for runner in self.0.iter_mut().filter(|it| !it.has_left) {
            let (before, mut context) = (sandbox.checkpoint(), runner.context.clone());
            match sandbox.step_over_call(&mut context, ENOUGH) {
                Ok(()) => runner.context = sandbox.put_aside(context)?,
                Err(_) => sandbox.restore(&before),
            }
        }
        Ok(())
    }
}

impl Runner {
    /// Has each frame of the thread's call stop the sandbox when it returns.
    fn new(sandbox: &mut Sandbox<'_>, thread: &ThreadView<'_>) -> Option<Self> {
        let context = thread.context?.clone();
        let mut returns = Vec::new();
        for (number, frame) in (1..).zip(&thread.frames) {
            (!frame.stack.is_empty()).then_some(())?;
            let (slot, exit) = (frame.stack.end - WORD, sandbox.exit(number)?);
            returns.push(Address(u64::from_ne_bytes(sandbox.read(slot).ok()?)));
            sandbox.write(slot, &exit.0.to_ne_bytes()).ok()?;
        }
        (!returns.is_empty()).then_some(Self {
            tid: thread.tid,
            context,
            returns,
            is_at_rest: true,
            has_left: false,
        })
    }

    /// Leaves the thread in the outermost frame that it came back to, which is its waiting loop's.
    fn take_turn(&mut self, sandbox: &mut Sandbox<'_>) -> Result<bool, Stop> {
        let (before, refusals) = (sandbox.checkpoint(), sandbox.refusals);
        let mut context = self.context.clone();
        let (stop, outermost) = self.run(sandbox, &mut context, self.returns.len());
        let had_no_effect = sandbox.refusals == refusals && !sandbox.has_changed_shared_memory();
        self.has_left = outermost == self.returns.len();
        if self.has_left {
            return Ok(false);
        } else if stop != Stop::Asleep {
            sandbox.restore(&before);
            context = self.context.clone();
            if outermost == 0 {
                return Ok(stop == Stop::Spinning && had_no_effect);
            }
            self.run(sandbox, &mut context, outermost);
        }
        self.context = sandbox.put_aside(context)?;
        Ok(matches!(stop, Stop::Asleep | Stop::Spinning) && had_no_effect)
    }

    /// Runs until `last` frames have returned. Also gives how many did.
    fn run(&self, sandbox: &mut Sandbox<'_>, context: &mut Context, last: usize) -> (Stop, usize) {
        let mut returned = 0;
        loop {
            match sandbox.run(context, ENOUGH) {
                Stop::Exit(number) if number > returned && number <= self.returns.len() => {
                    returned = number;
                    context.jump(self.returns[number - 1]);
                    if number >= last {
                        return (Stop::Exit(number), number);
                    }
                }
                stop => return (stop, returned),
            }
        }
    }
}
