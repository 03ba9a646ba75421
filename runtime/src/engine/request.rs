//! Requests of every kind, and what the Wait and Test families ask of them.

use std::sync::Arc;

use ledger::{CallEntry, Thread};

use super::Engine;
use super::buffered::Ticket;
use super::generalized::{Callbacks, Generalized};
use super::persistent::Persistent;
use super::transfer::Transfer;
use crate::abi::{RequestHandle, Status};
use crate::comm::Comm;
use crate::error::{Class, Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestKey(u32);

impl RequestKey {
    pub fn handle(self) -> RequestHandle {
        RequestHandle::from_key(self.index())
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) enum Request {
    Transfer(Transfer),
    /// A send and a receive that complete as one, with the status of the receive.
    Exchange {
        receive: RequestKey,
        send: RequestKey,
    },
    Persistent(Persistent),
    /// Complete once the pool's messages up to this one have left it.
    Flush(Ticket),
    Generalized(Generalized),
}

/// How a request ended.
pub struct Outcome {
    pub status: Status,
    /// With the communicator whose handler takes it.
    pub failure: Option<(Error, Option<Arc<Comm>>)>,
    /// For a generalized request, which has the program fill in its status.
    pub callbacks: Option<Callbacks>,
}

impl Outcome {
    const EMPTY: Self = Self {
        status: Status::EMPTY,
        failure: None,
        callbacks: None,
    };
}

impl Engine {
    /// The request that a handle names, or `None` for `MPI_REQUEST_NULL`.
    pub fn key_of(&self, handle: RequestHandle) -> Result<Option<RequestKey>> {
        if handle == RequestHandle::NULL {
            return Ok(None);
        }
        let key = handle.key().and_then(|key| u32::try_from(key).ok());
        let key = RequestKey(key.unwrap_or(u32::MAX));
        self.held(key).map(|_| Some(key))
    }

    /// Like [`Engine::key_of`], for a call that has no use for a null request.
    pub fn required_key(&self, handle: RequestHandle) -> Result<RequestKey> {
        let null = || Class::Request.because("the request is MPI_REQUEST_NULL");
        self.key_of(handle)?.ok_or_else(null)
    }

    pub fn join(&mut self, receive: RequestKey, send: RequestKey) -> RequestKey {
        self.insert(Request::Exchange { receive, send })
    }

    /// `None` while the request is pending.
    pub fn outcome(&self, key: RequestKey) -> Result<Option<Outcome>> {
        Ok(match self.held(key)? {
            Request::Transfer(transfer) => transfer.outcome(),
            Request::Exchange { receive, send } => {
                self.outcome(*send)?.and(self.outcome(*receive)?)
            }
            Request::Persistent(Persistent { active, .. }) => match active {
                Some(active) => self.outcome(*active)?,
                None => Some(Outcome::EMPTY),
            },
            Request::Flush(last) => self
                .pools
                .up_to(*last)
                .next()
                .is_none()
                .then_some(Outcome::EMPTY),
            Request::Generalized(it) => it.entry.is_none().then_some(Outcome {
                callbacks: Some(it.callbacks),
                ..Outcome::EMPTY
            }),
        })
    }

    /// Frees a complete request, or makes a persistent one inactive. Gives its handle from now on.
    pub fn conclude(&mut self, key: RequestKey) -> RequestHandle {
        let Some(Request::Persistent(it)) = self.requests.get_mut(key.index()) else {
            self.free(key);
            return RequestHandle::NULL;
        };
        if let Some(active) = it.active.take() {
            self.free(active);
        }
        key.handle()
    }

    /// A request that has failed stays until it is freed.
    pub fn take_if_complete(&mut self, key: RequestKey) -> Result<Option<Status>> {
        let Some(outcome) = self.outcome(key)? else {
            return Ok(None);
        };
        if let Some((failure, _)) = outcome.failure {
            return Err(failure);
        }
        self.conclude(key);
        Ok(Some(outcome.status))
    }

    /// Lets the request go on without a handle.
    pub fn free(&mut self, key: RequestKey) {
        match self.requests.get_mut(key.index()) {
            Some(Request::Transfer(it)) if it.entry.is_some() => it.freed = true,
            Some(Request::Generalized(it)) if it.entry.is_some() => it.freed = true,
            _ => match self.requests.try_remove(key.index()) {
                Some(Request::Exchange { receive, send }) => {
                    self.free(receive);
                    self.free(send);
                }
                Some(Request::Persistent(Persistent {
                    active: Some(active),
                    ..
                })) => self.free(active),
                _ => {}
            },
        }
    }

    /// Withdraws a send or a receive, unless it has been matched.
    pub fn cancel(&mut self, thread: &Thread, key: RequestKey) -> Result {
        match *self.held(key)? {
            Request::Transfer(_) => self.withdraw(thread, key),
            Request::Persistent(Persistent { active, .. }) => {
                active.map_or(Ok(()), |active| self.cancel(thread, active))
            }
            // One half could be withdrawn and the other not, which no status can say.
            Request::Exchange { .. } => {
                Err(Class::Request.because("the request of a send-receive cannot be cancelled"))
            }
            Request::Flush(_) | Request::Generalized(_) => Ok(()),
        }
    }

    /// The communicator whose handler takes the request's errors.
    pub fn comm_of(&self, key: RequestKey) -> Option<Arc<Comm>> {
        match self.requests.get(key.index())? {
            Request::Transfer(it) => it.comm.clone(),
            Request::Exchange { receive, send } => self.comm_of(*receive).or(self.comm_of(*send)),
            Request::Persistent(it) => Some(Arc::clone(&it.comm)),
            Request::Flush(_) | Request::Generalized(_) => None,
        }
    }

    /// Ties the request's entries in the ledger to a call, and counts them.
    pub fn mark_awaited(&mut self, key: RequestKey, call: &CallEntry<'_>) -> u32 {
        let entry = match self.requests.get_mut(key.index()) {
            Some(Request::Transfer(it)) => it.entry.as_mut(),
            Some(Request::Generalized(it)) => it.entry.as_mut(),
            Some(&mut Request::Exchange { receive, send }) => {
                return self.mark_awaited(receive, call) + self.mark_awaited(send, call);
            }
            Some(&mut Request::Persistent(Persistent { active, .. })) => {
                return active.map_or(0, |active| self.mark_awaited(active, call));
            }
            Some(&mut Request::Flush(last)) => {
                let sends: Vec<_> = self.pools.up_to(last).collect();
                return sends.iter().map(|&it| self.mark_awaited(it, call)).sum();
            }
            None => None,
        };
        entry.map(|entry| call.awaits(entry)).is_some().into()
    }

    /// The program's sends that go on without a handle: buffered ones, and those that it freed.
    pub fn unattended_sends(&self) -> Vec<RequestKey> {
        let keys = self
            .requests
            .iter()
            .map(|(index, _)| RequestKey(index as u32));
        keys.filter(|&key| self.is_unattended_send(key)).collect()
    }

    pub fn is_unattended_send(&self, key: RequestKey) -> bool {
        let request = self.requests.get(key.index());
        matches!(request, Some(Request::Transfer(it)) if it.freed && it.holds_outgoing_data())
    }

    pub(super) fn insert(&mut self, request: Request) -> RequestKey {
        RequestKey(self.requests.insert(request) as u32)
    }

    fn held(&self, key: RequestKey) -> Result<&Request> {
        let is_held = |request: &&Request| match request {
            Request::Transfer(it) => !it.freed,
            _ => true,
        };
        (self.requests.get(key.index()).filter(is_held))
            .ok_or_else(|| Class::Request.because("a request was completed before or never made"))
    }
}
