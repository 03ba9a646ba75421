//! The MPI calls that a program and its own libraries can make.

use std::collections::BTreeSet;

use snapshot::calls::{self, Kind};
use snapshot::{Operation, Owner, Snapshot};

use super::rank_process::RankProcess;
use crate::image::AddressSpace;
use crate::mpi::names;

/// By their names in C. It is empty if MPI is linked into the program.
pub(super) fn of(space: &AddressSpace) -> BTreeSet<String> {
    // A binding imports all that it offers, and only Python's is called without an import.
    let callers = space.binaries().filter(|it| {
        it.owner != Owner::Mpi || it.origin.path.iter().any(|folder| folder == "mpi4py")
    });
    let imports = callers.flat_map(|it| &it.interface().mpi_imports);
    imports.filter_map(|it| names::standard_name(it)).collect()
}

/// A library keeps no name for a nonblocking collective, but the program may have only one.
pub(super) fn add_nonblocking_collectives(processes: &[RankProcess], snapshot: &mut Snapshot) {
    let is_unnamed = |process: &&RankProcess| {
        let mpi = snapshot.rank(process.rank).and_then(|it| it.mpi.as_ref());
        let mut requests = mpi.iter().flat_map(|it| &it.requests);
        requests.any(|it| matches!(it.operation, Operation::Collective(None, _)))
    };
    let spaces = processes.iter().filter(is_unnamed).flat_map(|it| &it.space);
    let starts_one = |name: &String| {
        matches!(calls::of(name).starts, Some(Kind::Collective(_)))
            || name.starts_with("MPI_Comm_idup")
            || (name.starts_with("MPI_File_i") && name.ends_with("_all"))
    };
    let names: BTreeSet<_> = spaces.flat_map(of).filter(starts_one).collect();
    snapshot.context.nonblocking_collectives = names.into_iter().collect();
}
