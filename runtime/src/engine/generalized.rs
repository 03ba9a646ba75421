//! Requests that the program itself carries out.

use std::ffi::c_int;

use ledger::{Operation, RequestEntry, Thread};

use super::Engine;
use super::request::{Request, RequestKey};
use crate::abi::Status;
use crate::error::{Class, Result};

/// The program's functions, which are never called under the engine's lock.
#[derive(Clone, Copy)]
pub struct Callbacks {
    pub query: Option<extern "C" fn(usize, &mut Status) -> c_int>,
    pub free: Option<extern "C" fn(usize) -> c_int>,
    pub cancel: Option<extern "C" fn(usize, c_int) -> c_int>,
    /// The pointer that each is given.
    pub state: usize,
}

pub(super) struct Generalized {
    pub callbacks: Callbacks,
    /// Present until the program declares it complete.
    pub entry: Option<RequestEntry>,
    pub freed: bool,
}

impl Engine {
    pub fn start_generalized(&mut self, thread: &Thread, callbacks: Callbacks) -> RequestKey {
        self.insert(Request::Generalized(Generalized {
            callbacks,
            entry: Some(thread.post(Operation::Other)),
            freed: false,
        }))
    }

    /// For a generalized request, its callbacks and whether it is complete.
    pub fn callbacks_of(&self, key: RequestKey) -> Option<(Callbacks, bool)> {
        match self.requests.get(key.index())? {
            Request::Generalized(it) => Some((it.callbacks, it.entry.is_none())),
            _ => None,
        }
    }

    /// Gives the callbacks if this is the end of the request, since it was freed before.
    pub fn complete_generalized(
        &mut self,
        thread: &Thread,
        key: RequestKey,
    ) -> Result<Option<Callbacks>> {
        let Some(Request::Generalized(request)) = self.requests.get_mut(key.index()) else {
            return Err(Class::Request.because("the request is not a generalized request"));
        };
        let twice = || Class::Request.because("the request is already complete");
        let entry = request.entry.take().ok_or_else(twice)?;
        let ended = request.freed.then_some(request.callbacks);
        if ended.is_some() {
            self.free(key);
        }
        self.wake_sleepers();
        thread.retire(entry);
        thread.note_progress();
        Ok(ended)
    }
}
