//! The kernel's interfaces to a live process. None of them writes to it.

mod address_space;
pub(crate) mod connections;
pub(crate) mod exit_status;
pub(crate) mod hold;
pub(crate) mod lens;
mod other_tracers;
mod pages;
mod readiness;
mod return_watch;
pub(crate) mod task;
pub(crate) mod without_stopping;

pub(crate) use address_space::{AddressSpace, Location};
pub(crate) use pages::{PAGE, Pages};
pub(crate) use return_watch::ReturnWatch;
