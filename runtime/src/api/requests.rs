//! Starting, cancelling and freeing requests, and generalized requests.

use std::ffi::c_int;
use std::slice;

use super::point_to_point::hand_out;
use crate::abi::{RequestHandle, Status};
use crate::call::Call;
use crate::engine::{Callbacks, Engine, RequestKey};
use crate::error::{Error, Result};
use crate::memory::{Array, Out, length, required};
use crate::world::World;

exports! {
    fn MPI_Start(call, request: Option<&RequestHandle>) {
        start(call, slice::from_ref(required(request)?))
    }

    fn MPI_Startall(call, count: c_int, requests: Array<RequestHandle>) {
        let mut requests = requests;
        start(call, requests.items_mut(length(count)?)?)
    }

    fn MPI_Cancel(call, request: Option<&RequestHandle>) {
        let thread = call.thread;
        let generalized = on_request(call, *required(request)?, |engine, key| {
            engine.cancel(thread, key)?;
            Ok(engine.callbacks_of(key))
        })?;
        match generalized {
            Some((Callbacks { cancel: Some(cancel), state, .. }, complete)) => {
                call_back(call, "cancel", || cancel(state, complete.into()))
            }
            _ => Ok(()),
        }
    }

    fn MPI_Request_free(call, request: Out<RequestHandle>) {
        let request = required(request)?;
        let generalized = on_request(call, *request, |engine, key| {
            let generalized = engine.callbacks_of(key);
            engine.free(key);
            Ok(generalized)
        })?;
        *request = RequestHandle::NULL;
        match generalized {
            Some((callbacks, true)) => free_state(call, callbacks),
            _ => Ok(()),
        }
    }

    fn MPI_Grequest_start(call, query: Option<extern "C" fn(usize, &mut Status) -> c_int>,
        free: Option<extern "C" fn(usize) -> c_int>,
        cancel: Option<extern "C" fn(usize, c_int) -> c_int>, state: usize,
        request: Out<RequestHandle>) {
        let callbacks = Callbacks { query, free, cancel, state };
        hand_out(request, |engine| Ok(engine.start_generalized(call.thread, callbacks)))
    }

    fn MPI_Grequest_complete(call, request: RequestHandle) {
        let thread = call.thread;
        let ended = on_request(call, request, |engine, key| engine.complete_generalized(thread, key))?;
        ended.map_or(Ok(()), |callbacks| free_state(call, callbacks))
    }
}

fn start(call: &mut Call<'_>, requests: &[RequestHandle]) -> Result {
    let thread = call.thread;
    for &request in requests {
        on_request(call, request, Engine::check_startable)?;
    }
    for &request in requests {
        on_request(call, request, |engine, key| engine.start(thread, key))?;
    }
    Ok(())
}

/// An error goes to the handler of the request's communicator.
fn on_request<T>(
    call: &mut Call<'_>,
    request: RequestHandle,
    action: impl FnOnce(&mut Engine, RequestKey) -> Result<T>,
) -> Result<T> {
    let mut engine = World::get()?.engine();
    let key = engine.required_key(request)?;
    action(&mut engine, key).inspect_err(|_| {
        let comm = engine.comm_of(key);
        drop(engine);
        call.concerns(comm);
    })
}

/// Has the program fill in the status of a generalized request.
pub fn query_state(call: &Call<'_>, callbacks: Callbacks, status: &mut Status) -> Result {
    let run = |query: extern "C" fn(usize, &mut Status) -> c_int| {
        call_back(call, "query", || query(callbacks.state, status))
    };
    callbacks.query.map_or(Ok(()), run)
}

pub fn free_state(call: &Call<'_>, callbacks: Callbacks) -> Result {
    (callbacks.free).map_or(Ok(()), |free| {
        call_back(call, "free", || free(callbacks.state))
    })
}

fn call_back(call: &Call<'_>, role: &str, callback: impl FnOnce() -> c_int) -> Result {
    match call.thread.interrupt(callback) {
        0 => Ok(()),
        code => Err(Error::from_callback(
            &format!("the request's {role} function"),
            code,
        )),
    }
}
