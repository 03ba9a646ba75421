//! Readers of MPI state, one for each place where it can be kept.

mod generic;
mod ledger;
mod mpich;
pub(crate) mod names;
mod open_mpi;
mod reader;
mod ucx;

pub use reader::*;

/// The best reader for a process, or `None` if it holds no MPI library.
pub fn open_reader(target: &Target<'_>) -> Option<Result<Box<dyn Reader>, Missing>> {
    let own = || open_mpi::open(target).or_else(|| mpich::open(target));
    let native = || generic::open(target, own());
    ledger::open(target, || Some(native()?.ok()?.library())).or_else(native)
}
