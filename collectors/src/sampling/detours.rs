//! The ways in which a thread may run the program's code while its ledger shows it in a call.
//!
//! A stack would show whether it does. Without one, a thread that could must count as running.

use ledger::{Background, Trait};
use snapshot::{Call, Missing, Owner, Pid, Tid};

use crate::binary::{Binary, is_python_library};
use crate::image::AddressSpace;
use crate::process::task;

// Parts of the names of functions, in any binding.
const MAKE_ATTRIBUTES: [&str; 2] = ["create_keyval", "keyval_create"];
const MAKE_HANDLERS: [&str; 2] = ["create_errhandler", "errhandler_create"];
const JUMP: [&str; 3] = ["longjmp", "setcontext", "swapcontext"];

/// Those that a program's imports allow for.
#[derive(Default)]
pub(super) struct Detours {
    attributes: bool,
    handlers: bool,
    jumps: bool,
}

impl Detours {
    pub fn of(space: &AddressSpace) -> Self {
        let calls_mpi = |it: &&Binary| {
            it.owner == Owner::User
                && (it.origin.is_executable || !it.interface().mpi_imports.is_empty())
        };
        let mut found = Self::default();
        for binary in space.binaries().filter(calls_mpi) {
            // mpi4py imports every function. The recorder sees it make a handler.
            let is_python = is_python_library(&binary.origin.path.to_string_lossy());
            found.attributes |= binary.imports_any(&MAKE_ATTRIBUTES);
            found.handlers |= !is_python && binary.imports_any(&MAKE_HANDLERS);
            found.jumps |= binary.imports_any(&JUMP);
        }
        found
    }

    /// The included runtime notes its own callbacks, which a recorder cannot.
    pub fn of_call(&self, call: &Call, is_recorded: bool, noted: &Background) -> Option<Missing> {
        let calls_back = self.handlers
            || noted.has(Trait::OwnHandler)
            || (self.attributes && call.properties().runs_attribute_callbacks());
        let callback = (is_recorded && calls_back).then_some(Missing::UnseenCallback);
        callback.or(self.jumps.then_some(Missing::UnseenJump))
    }
}

/// While a handler runs, its signal is blocked.
pub(super) fn signal_handler(pid: Pid, tid: Tid) -> Option<Missing> {
    let may_run = task::status(pid, tid).is_none_or(|it| it.sigblk & it.sigcgt != 0);
    may_run.then_some(Missing::UnseenSignalHandler)
}
