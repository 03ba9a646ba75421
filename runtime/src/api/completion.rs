//! The Wait, Test and Request_get_status families.

use std::ffi::c_int;
use std::slice;

use ledger::{CallEntry, Wait};

use super::requests::{free_state, query_state};
use super::status::report;
use crate::abi::{RequestHandle, Status, UNDEFINED};
use crate::call::Call;
use crate::engine::{Engine, Outcome, RequestKey};
use crate::error::{Class, Result};
use crate::memory::{Array, Out, length, required};
use crate::world::World;

exports! {
    fn MPI_Wait(call, request: Out<RequestHandle>, status: Out<Status>) {
        let mut requests = Requests::to_complete(slice::from_mut(required(request)?))?;
        let done = requests.wait_all(call)?;
        requests.report_one(call, done, status)
    }

    fn MPI_Test(call, request: Out<RequestHandle>, flag: Out<c_int>, status: Out<Status>) {
        let requests = Requests::to_complete(slice::from_mut(required(request)?))?;
        requests.test_any(call, &mut 0, required(flag)?, status)
    }

    fn MPI_Request_get_status(call, request: RequestHandle, flag: Out<c_int>, status: Out<Status>) {
        Requests::to_inspect(&[request])?.test_any(call, &mut 0, required(flag)?, status)
    }

    fn MPI_Waitall(call, count: c_int, requests: Array<RequestHandle>, statuses: Array<Status>) {
        let mut handles = requests;
        let mut requests = Requests::to_complete(handles.items_mut(length(count)?)?)?;
        let done = requests.wait_all(call)?;
        requests.report_all(call, done, statuses)
    }

    fn MPI_Testall(call, count: c_int, requests: Array<RequestHandle>, flag: Out<c_int>,
        statuses: Array<Status>) {
        let mut handles = requests;
        let requests = Requests::to_complete(handles.items_mut(length(count)?)?)?;
        requests.test_all(call, required(flag)?, statuses)
    }

    fn MPI_Request_get_status_all(call, count: c_int, requests: Array<RequestHandle>,
        flag: Out<c_int>, statuses: Array<Status>) {
        inspect(count, &requests)?.test_all(call, required(flag)?, statuses)
    }

    fn MPI_Waitany(call, count: c_int, requests: Array<RequestHandle>, index: Out<c_int>,
        status: Out<Status>) {
        let (mut handles, index) = (requests, required(index)?);
        let mut requests = Requests::to_complete(handles.items_mut(length(count)?)?)?;
        let done = call.block_recording(|engine, entry| requests.some(engine, entry, 1))?;
        *index = first_place(&done);
        requests.report_one(call, done, status)
    }

    fn MPI_Testany(call, count: c_int, requests: Array<RequestHandle>,
        index: Out<c_int>, flag: Out<c_int>, status: Out<Status>) {
        let mut handles = requests;
        let requests = Requests::to_complete(handles.items_mut(length(count)?)?)?;
        requests.test_any(call, required(index)?, required(flag)?, status)
    }

    fn MPI_Request_get_status_any(call, count: c_int, requests: Array<RequestHandle>,
        index: Out<c_int>, flag: Out<c_int>, status: Out<Status>) {
        inspect(count, &requests)?.test_any(call, required(index)?, required(flag)?, status)
    }

    fn MPI_Waitsome(call, count: c_int, requests: Array<RequestHandle>,
        done_count: Out<c_int>, indices: Array<c_int>, statuses: Array<Status>) {
        let mut handles = requests;
        let requests = Requests::to_complete(handles.items_mut(length(count)?)?)?;
        requests.take_some(call, true, required(done_count)?, indices, statuses)
    }

    fn MPI_Testsome(call, count: c_int, requests: Array<RequestHandle>,
        done_count: Out<c_int>, indices: Array<c_int>, statuses: Array<Status>) {
        let mut handles = requests;
        let requests = Requests::to_complete(handles.items_mut(length(count)?)?)?;
        requests.take_some(call, false, required(done_count)?, indices, statuses)
    }

    fn MPI_Request_get_status_some(call, count: c_int, requests: Array<RequestHandle>,
        done_count: Out<c_int>, indices: Array<c_int>, statuses: Array<Status>) {
        inspect(count, &requests)?.take_some(call, false, required(done_count)?, indices, statuses)
    }
}

fn inspect(count: c_int, handles: &Array<RequestHandle>) -> Result<Requests<'static>> {
    match length(count)? {
        0 => Requests::to_inspect(&[]),
        count => Requests::to_inspect(handles.items(count)?),
    }
}

/// A complete request's place in the program's array, and how it ended.
type Done = (usize, Outcome);

/// The program's array of requests.
struct Requests<'a> {
    len: usize,
    /// The places and keys of those that are neither null nor inactive.
    active: Vec<(usize, RequestKey)>,
    /// Absent if the call only looks, and leaves complete requests as they are.
    handles: Option<&'a mut [RequestHandle]>,
}

impl<'a> Requests<'a> {
    fn to_inspect(handles: &[RequestHandle]) -> Result<Self> {
        let engine = World::get()?.engine();
        let mut active = Vec::new();
        for (place, &handle) in handles.iter().enumerate() {
            let key = engine.key_of(handle)?.filter(|&key| engine.is_active(key));
            active.extend(key.map(|key| (place, key)));
        }
        Ok(Self {
            len: handles.len(),
            active,
            handles: None,
        })
    }

    fn to_complete(handles: &'a mut [RequestHandle]) -> Result<Self> {
        let mut requests = Self::to_inspect(handles)?;
        requests.handles = Some(handles);
        Ok(requests)
    }

    fn wait_all(&mut self, call: &mut Call<'_>) -> Result<Vec<Done>> {
        call.awaits(self.keys())?;
        let mut scan = Scan::default();
        call.block(|engine| self.all(engine, &mut scan))
    }

    fn test_all(
        mut self,
        call: &mut Call<'_>,
        flag: &mut c_int,
        statuses: Array<Status>,
    ) -> Result {
        call.awaits(self.keys())?;
        let done = call.poll(|engine, _| self.all(engine, &mut Scan::default()))?;
        *flag = (done.as_ref().map(Vec::len) == Some(self.active.len())).into();
        done.map_or(Ok(()), |done| self.report_all(call, done, statuses))
    }

    fn test_any(
        mut self,
        call: &mut Call<'_>,
        index: &mut c_int,
        flag: &mut c_int,
        status: Out<'_, Status>,
    ) -> Result {
        let done = call.poll(|engine, entry| self.some(engine, entry, 1))?;
        *flag = done.is_some().into();
        *index = first_place(done.as_deref().unwrap_or_default());
        done.map_or(Ok(()), |done| self.report_one(call, done, status))
    }

    fn take_some(
        mut self,
        call: &mut Call<'_>,
        waits: bool,
        count: &mut c_int,
        mut indices: Array<c_int>,
        mut statuses: Array<Status>,
    ) -> Result {
        if self.active.is_empty() {
            *count = UNDEFINED;
            return Ok(());
        }
        let indices = indices.items_mut(self.active.len())?;
        let look =
            |engine: &mut Engine, entry: &mut CallEntry<'_>| self.some(engine, entry, usize::MAX);
        let mut done = match waits {
            true => call.block_recording(look)?,
            false => call.poll(look)?.unwrap_or_default(),
        };
        *count = done.len() as c_int;
        for (index, (place, _)) in indices.iter_mut().zip(&done) {
            *index = *place as c_int;
        }
        let result = self.settle_many(call, &mut done);
        let statuses = statuses.optional(done.len()).unwrap_or_default();
        for (status, (_, outcome)) in statuses.iter_mut().zip(&done) {
            report_among_many(status, outcome, result.is_err());
        }
        result
    }

    fn keys(&self) -> impl Iterator<Item = RequestKey> {
        self.active.iter().map(|&(_, key)| key)
    }

    /// Takes those that are complete, once all are or one has failed.
    fn all(&mut self, engine: &mut Engine, scan: &mut Scan) -> Result<Option<Vec<Done>>> {
        let mut failed = false;
        if std::mem::replace(&mut scan.failures, engine.failures()) != engine.failures() {
            for key in self.keys() {
                failed |= engine.outcome(key)?.is_some_and(|it| it.failure.is_some());
            }
        }
        while !failed && let Some(&(_, key)) = self.active.get(scan.complete) {
            if engine.outcome(key)?.is_none() {
                return Ok(None);
            }
            scan.complete += 1;
        }
        self.take(engine, usize::MAX).map(Some)
    }

    /// Takes up to `limit`. `None` if some are pending and none is complete.
    fn some(
        &mut self,
        engine: &mut Engine,
        entry: &mut CallEntry<'_>,
        limit: usize,
    ) -> Result<Option<Vec<Done>>> {
        let done = self.take(engine, limit)?;
        if self.active.is_empty() || !done.is_empty() {
            return Ok(Some(done));
        }
        // Counted anew each time, since a request of several parts may have lost one.
        let parts = self.keys().map(|key| engine.mark_awaited(key, entry)).sum();
        entry.set_wait(if self.active.len() == 1 {
            Wait::All
        } else {
            Wait::Any(parts)
        });
        Ok(None)
    }

    fn take(&mut self, engine: &mut Engine, limit: usize) -> Result<Vec<Done>> {
        let mut done = Vec::new();
        for &(place, key) in &self.active {
            if done.len() == limit {
                break;
            }
            if let Some(outcome) = engine.outcome(key)? {
                if let Some(handles) = &mut self.handles {
                    handles[place] = engine.conclude(key);
                }
                done.push((place, outcome));
            }
        }
        Ok(done)
    }

    /// Lets a generalized request's functions have their say.
    fn settle(&self, call: &Call<'_>, outcome: &mut Outcome) {
        if let Some(callbacks) = outcome.callbacks {
            let mut result = query_state(call, callbacks, &mut outcome.status);
            if self.handles.is_some() {
                result = result.and(free_state(call, callbacks));
            }
            outcome.failure = result.err().map(|failure| (failure, None));
        }
    }

    fn settle_many(&self, call: &mut Call<'_>, done: &mut [Done]) -> Result {
        for (_, outcome) in &mut *done {
            self.settle(call, outcome);
        }
        let mut failures = done
            .iter()
            .filter_map(|(place, it)| Some((place, it.failure.as_ref()?)));
        failures.next().map_or(Ok(()), |(place, (failure, comm))| {
            call.concerns(comm.clone());
            Err(Class::InStatus.because(format!("request {place} failed: {failure}")))
        })
    }

    fn report_one(
        &self,
        call: &mut Call<'_>,
        mut done: Vec<Done>,
        status: Out<'_, Status>,
    ) -> Result {
        let Some((_, mut outcome)) = done.pop() else {
            if let Some(status) = status {
                *status = Status::EMPTY;
            }
            return Ok(());
        };
        self.settle(call, &mut outcome);
        report(status, outcome.status);
        outcome.failure.map_or(Ok(()), |(failure, comm)| {
            call.concerns(comm);
            Err(failure)
        })
    }

    fn report_all(
        &self,
        call: &mut Call<'_>,
        mut done: Vec<Done>,
        mut statuses: Array<Status>,
    ) -> Result {
        let result = self.settle_many(call, &mut done);
        let (mut active, mut done) = (self.active.iter().peekable(), done.iter().peekable());
        let statuses = statuses.optional(self.len).unwrap_or_default();
        for (place, status) in statuses.iter_mut().enumerate() {
            let is_active = active.next_if(|it| it.0 == place).is_some();
            match done.next_if(|it| it.0 == place) {
                Some((_, outcome)) => report_among_many(status, outcome, result.is_err()),
                None if is_active => status.error = Class::Pending as c_int,
                None => *status = Status::EMPTY,
            }
        }
        result
    }
}

/// How far a wait for all has come, so that a wake-up does not make it look at each again.
#[derive(Default)]
struct Scan {
    complete: usize,
    failures: u64,
}

fn first_place(done: &[Done]) -> c_int {
    done.first().map_or(UNDEFINED, |done| done.0 as c_int)
}

/// `MPI_ERROR` is set only by a call that returns `MPI_ERR_IN_STATUS`.
fn report_among_many(status: &mut Status, outcome: &Outcome, some_failed: bool) {
    report(Some(status), outcome.status);
    if some_failed {
        status.error = outcome
            .failure
            .as_ref()
            .map_or(0, |(it, _)| it.plain_code());
    }
}
