//! Tells whether a program can get out of a wait by way of an error.

use crate::binary::{Binary, is_python_library};
use crate::image::AddressSpace;
use crate::memory::{Memory, Symbols};

/// Parts of the names of the functions after which errors return. Those of files do by default.
const ERRORS_RETURN: [&str; 4] = [
    "comm_set_errhandler",
    "errhandler_set",
    "_from_group",
    "mpi_file_i",
];

#[derive(Clone, Copy, Default)]
pub(super) struct ErrorHandling {
    pub handles_errors: bool,
    pub may_revoke: bool,
}

impl ErrorHandling {
    pub fn of(space: &AddressSpace, memory: &dyn Memory) -> Self {
        let mut found = Self::default();
        for binary in space.binaries() {
            let interface = binary.interface();
            let imports = |part| interface.mpi_imports.iter().any(|it| it.contains(part));
            let (handles_errors, revokes) = (
                ERRORS_RETURN.into_iter().any(imports),
                imports("comm_revoke"),
            );
            if (handles_errors || revokes) && !interface.implements_mpi && !is_binding(binary) {
                found.handles_errors |= handles_errors;
                found.may_revoke |=
                    revokes && !is_python_library(&binary.origin.path.to_string_lossy());
            }
        }
        let is_linked_in =
            |name| (space.address_of(name)).is_some_and(|it| space.is_in_executable(it));
        let is_set = |name| (space.address_of(name)).is_some_and(|at| memory.u8(at) != Ok(0));
        // Open MPI's launcher can choose the handler.
        let handler = space.address_of("ompi_initial_error_handler_eh");
        let is_lenient = handler.is_some_and(|at| {
            memory.pointer(at).ok() == space.address_of("ompi_mpi_errors_return")
        });
        Self {
            handles_errors: is_lenient
                || found.handles_errors
                || is_linked_in("MPI_Comm_set_errhandler"),
            may_revoke: found.may_revoke
                || is_linked_in("MPIX_Comm_revoke")
                || is_set("ompi_ftmpi_enabled")
                || is_set("MPIR_CVAR_ENABLE_FT"),
        }
    }
}

/// A binding imports every function, whichever of them the program calls. Asking indexes all of a
/// binary's symbols.
fn is_binding(binary: &Binary) -> bool {
    let defines = |name| binary.definition(name).is_some();
    !binary.origin.is_executable && ["mpi_init_", "mpi_init_f08_"].into_iter().any(defines)
}
