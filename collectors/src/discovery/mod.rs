//! Finds the MPI jobs on this host, and the way to their other hosts.

mod clients;
mod ctest_files;
mod daemons;
mod descendants;
mod find;
mod intel_mpi;
mod job;
pub(crate) mod launch;
mod membership;
mod offered_hosts;
mod open_mpi_hosts;
mod placement;
mod processes;
mod routes;
mod select;
mod spawned;
mod survey;
pub(crate) mod test_runner;
mod visibility;

pub use descendants::{as_job, families, is_loader_worker, jobs_under, strays};
pub use find::{FindError, find, find_again, jobs};
pub use job::{FoundJob, FoundRank};
pub(crate) use membership::is_wrapper_program;
pub(crate) use processes::is_mpi_library;
pub(crate) use routes::{route_of, selector_of};
pub(crate) use select::select;
pub(crate) use spawned::numbered_world;
pub use visibility::{
    BareRank, calls_init, may_run_elsewhere, ranks_without_strict_mode, requested_size,
};
