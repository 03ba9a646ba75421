//! The kernel's interfaces to a live process. None of them writes to it.

pub(crate) mod connections;
mod descriptors;
mod entry_trace;
pub(crate) mod environ;
pub(crate) mod exit_status;
pub(crate) mod exit_watch;
mod exposed;
pub(crate) mod hold;
mod live_image;
mod maps;
mod other_tracers;
mod pages;
mod readiness;
mod return_watch;
pub(crate) mod sockets;
pub(crate) mod task;
pub(crate) mod without_stopping;

pub(crate) use entry_trace::{EntryTrace, TRACED_CALLS, TracedCall};
pub(crate) use exposed::Exposed;
pub(crate) use live_image::{LiveImage, OpenMemory};
pub use pages::Pages;
pub(crate) use return_watch::ReturnWatch;
