//! The collectives, each in its blocking, nonblocking and persistent form.
//!
//! A function first turns its arguments into a [`Job`], which is where it may fail. The three
//! forms differ only in when they plan that job, and who carries the plan out.

use std::sync::Arc;

use ledger::{ContextKind, Origin};

use crate::abi::{CommHandle, InfoHandle, RequestHandle};
use crate::call::Call;
use crate::collective::Job;
use crate::comm::Comm;
use crate::construct::agree_on_context;
use crate::error::Result;
use crate::memory::{Out, required};
use crate::world::World;

// The exports of the modules below look for it in their parent.
use super::run;

/// Exports a collective's three forms, and their large-count forms as `counted!` does. The
/// parameters are those before the communicator, and the body gives a [`Job`].
macro_rules! collectives {
    ($(fn $blocking:ident $blocking_c:ident, $started:ident $started_c:ident,
        $persistent:ident $persistent_c:ident
        ($comm:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        counted! {
            fn $blocking, $blocking_c(call, $($argument: $type,)* comm: crate::abi::CommHandle) {
                let $comm = &call.on(comm)?;
                super::block(call, $comm, $body?)
            }

            fn $started, $started_c(call, $($argument: $type,)* comm: crate::abi::CommHandle,
                request: crate::memory::Out<crate::abi::RequestHandle>) {
                let $comm = &call.on(comm)?;
                super::start(call, $comm, $body?, request)
            }

            fn $persistent, $persistent_c(call, $($argument: $type,)* comm: crate::abi::CommHandle,
                _info: crate::abi::InfoHandle,
                request: crate::memory::Out<crate::abi::RequestHandle>) {
                let $comm = &call.on(comm)?;
                super::prepare(call, $comm, $body?, request)
            }
        }
    )*};
}

mod arguments;
mod moving;
mod neighbourhood;
mod reducing;

exports! {
    fn MPI_Barrier(call, comm: CommHandle) {
        let comm = call.on(comm)?;
        block(call, &comm, barrier())
    }

    fn MPI_Ibarrier(call, comm: CommHandle, request: Out<RequestHandle>) {
        let comm = call.on(comm)?;
        start(call, &comm, barrier(), request)
    }

    fn MPI_Barrier_init(call, comm: CommHandle, _info: InfoHandle, request: Out<RequestHandle>) {
        let comm = call.on(comm)?;
        prepare(call, &comm, barrier(), request)
    }
}

fn barrier() -> Job {
    Job::new(None, |plan| plan.barrier())
}

fn block(call: &mut Call<'_>, comm: &Arc<Comm>, job: Job) -> Result {
    job.plan(call.name, comm).run(call)
}

fn start(call: &Call<'_>, comm: &Arc<Comm>, job: Job, request: Out<'_, RequestHandle>) -> Result {
    let request = required(request)?;
    *request = job.plan(call.name, comm).start(call)?.handle();
    Ok(())
}

/// Persistent collectives may be started in any order, so each counts on a communicator of its own.
fn prepare(
    call: &mut Call<'_>,
    comm: &Arc<Comm>,
    job: Job,
    request: Out<'_, RequestHandle>,
) -> Result {
    let (request, name) = (required(request)?, call.name);
    let own = Arc::new(comm.twin(agree_on_context(call, comm)?));
    let mut entry = own.entry();
    entry.set_name(comm.entry().name());
    entry.set_origin(ContextKind::PersistentCollective, Origin::default());
    drop(entry);
    let key = (World::get()?.engine()).add_persistent(comm, move |engine, thread| {
        Ok(job.plan(name, &own).start_on(engine, thread))
    });
    *request = key.handle();
    Ok(())
}
