//! Carrying out a plan.

use std::num::NonZeroU64;

use ledger::{SendMode, Thread};

use super::Plan;
use crate::engine::{Channel, Engine, Message, Pattern, Task, check_fit};
use crate::error::Result;
use crate::memory::Buffer;
use crate::reduction::Reduction;

/// Peers are places.
pub enum Step {
    Send(usize, Buffer),
    Receive(usize, Buffer),
    /// Waits for the sends and receives so far.
    Fence,
    Copy {
        from: Buffer,
        to: Buffer,
    },
    Reduce {
        reduction: Reduction,
        left: Buffer,
        right: Buffer,
    },
}

impl Task for Plan {
    fn advance(&mut self, engine: &mut Engine, thread: &Thread) -> Result<bool> {
        while let Some(step) = self.steps.pop_front() {
            if !self.take(&step, engine, thread) {
                self.steps.push_front(step);
                return Ok(false);
            }
        }
        if !self.settle(engine) {
            return Ok(false);
        }
        for output in self.outputs.drain(..) {
            output.deliver(output.buffer().len());
        }
        self.failure.take().map_or(Ok(true), Err)
    }
}

impl Plan {
    /// Says whether the step could be taken.
    fn take(&mut self, step: &Step, engine: &mut Engine, thread: &Thread) -> bool {
        let channel = Channel {
            context: self.record.context,
            collective: NonZeroU64::new(self.record.sequence),
        };
        match *step {
            Step::Send(destination, buffer) => {
                let message = Message {
                    channel,
                    destination: self.party.world_rank(destination),
                    tag: self.tag,
                    buffer,
                    mode: SendMode::Standard,
                };
                self.started
                    .push(engine.start_send(thread, &self.comm, message));
            }
            Step::Receive(source, buffer) => {
                let pattern = Pattern {
                    channel,
                    source: Some(self.party.world_rank(source)),
                    tag: Some(self.tag),
                };
                self.started
                    .push(engine.start_receive(thread, &self.comm, pattern, buffer));
            }
            Step::Fence => return self.settle(engine),
            Step::Copy { from, to } => {
                to.copy_from(from);
                self.note(check_fit(from.len(), to));
            }
            Step::Reduce {
                ref reduction,
                left,
                right,
            } => self.note(reduction.apply(left, right)),
        }
        true
    }

    /// Says whether all the sends and receives so far have ended.
    fn settle(&mut self, engine: &mut Engine) -> bool {
        while let Some(&key) = self.started.last() {
            match engine.take_if_complete(key) {
                Ok(None) => return false,
                Ok(Some(_)) => {}
                Err(failure) => {
                    engine.free(key);
                    self.note(Err(failure));
                }
            }
            self.started.pop();
        }
        true
    }

    fn note(&mut self, outcome: Result) {
        if let Err(failure) = outcome {
            self.failure.get_or_insert(failure);
        }
    }

    pub(super) fn send(&mut self, destination: usize, data: Buffer) {
        self.steps.push_back(Step::Send(destination, data));
    }

    pub(super) fn receive(&mut self, source: usize, data: Buffer) {
        self.steps.push_back(Step::Receive(source, data));
    }

    pub(super) fn fence(&mut self) {
        self.steps.push_back(Step::Fence);
    }

    pub(super) fn copy(&mut self, from: Buffer, to: Buffer) {
        self.steps.push_back(Step::Copy { from, to });
    }

    pub(super) fn combine(&mut self, reduction: &Reduction, left: Buffer, right: Buffer) {
        self.steps.push_back(Step::Reduce {
            reduction: reduction.clone(),
            left,
            right,
        });
    }

    /// Scratch memory that will hold what `data` holds at this point of the plan.
    pub fn copy_of(&mut self, data: Buffer) -> Buffer {
        let copy = self.scratch(data.len());
        self.copy(data, copy);
        copy
    }
}
