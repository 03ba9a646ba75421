//! The kernel's interfaces to a live process. None of them writes to it.

mod address_space;
pub(crate) mod connections;
pub(crate) mod ending;
mod glimpse;
pub(crate) mod hold;
pub(crate) mod lens;
mod pages;
mod readiness;
mod return_watch;
mod rivals;
pub(crate) mod task;

pub(crate) use address_space::{AddressSpace, Location};
pub(crate) use glimpse::glimpse;
pub(crate) use pages::{PAGE, Pages};
pub(crate) use return_watch::ReturnWatch;
