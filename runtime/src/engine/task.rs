//! Requests that take many steps, as nonblocking collectives do.

use std::sync::Arc;

use ledger::{Operation, Thread};

use super::transfer::{Stage, Transfer};
use super::{Engine, RequestKey};
use crate::comm::Comm;
use crate::error::Result;
use crate::memory::Buffer;

pub trait Task: Send {
    /// Takes every step that can be taken now, and says whether that was the last.
    fn advance(&mut self, engine: &mut Engine, thread: &Thread) -> Result<bool>;
}

impl Engine {
    /// The ledger shows the request as `operation` until the task ends.
    pub fn start_task(
        &mut self,
        thread: &Thread,
        comm: &Arc<Comm>,
        operation: Operation,
        mut task: Box<dyn Task>,
    ) -> RequestKey {
        let key = self.add(Transfer::new(comm, thread.post(operation), Buffer::EMPTY));
        self.transfer(key).stage = Stage::Task;
        if !self.advance_task(thread, key, &mut *task) {
            self.tasks.push((key, task));
        }
        key
    }

    pub(super) fn advance_tasks(&mut self, thread: &Thread) {
        if self.tasks.is_empty() {
            return;
        }
        let mut tasks = std::mem::take(&mut self.tasks);
        tasks.retain_mut(|(key, task)| !self.advance_task(thread, *key, &mut **task));
        // A task may have started another.
        tasks.append(&mut self.tasks);
        self.tasks = tasks;
    }

    /// Says whether the task has ended.
    fn advance_task(&mut self, thread: &Thread, key: RequestKey, task: &mut dyn Task) -> bool {
        let result = task.advance(self, thread);
        if matches!(result, Ok(false)) {
            return false;
        }
        self.wake_sleepers();
        self.complete(thread, key, result.map(drop));
        true
    }
}
