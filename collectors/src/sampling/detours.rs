//! The ways in which a thread may run the program's code while its ledger shows it in a call.
//!
//! A stack would show whether it does. Without one, a thread that could must count as running.

use ledger::{Background, Trait};
use snapshot::{Call, Missing, MpiState, Operation, Owner, Pid, Tid};

use crate::binary::is_python_runtime;
use crate::image::AddressSpace;
use crate::process::task;

// Parts of the names of functions, in any binding.
const MAKE_ATTRIBUTES: [&str; 2] = ["create_keyval", "keyval_create"];
const MAKE_HANDLERS: [&str; 2] = ["create_errhandler", "errhandler_create"];
const JUMP: [&str; 3] = ["longjmp", "setcontext", "swapcontext"];
/// Their handlers may run with their signal unblocked. Strict ISO C's `signal` is the second.
const UNMASKED_HANDLERS: [&str; 2] = ["sigaction", "sysv_signal"];
const SET_HANDLERS: [&str; 2] = ["sigaction", "signal"];

/// Those that a program's imports allow for.
#[derive(Default)]
pub(super) struct Detours {
    attributes: bool,
    handlers: bool,
    jumps: bool,
    unmasked_signals: bool,
    /// A binary could not be opened, as after it was replaced.
    unknown: bool,
}

impl Detours {
    pub fn of(space: &AddressSpace) -> Self {
        let mut found = Self {
            unknown: space.has_unopened_binary(),
            ..Self::default()
        };
        for binary in space.binaries().filter(|it| !it.interface().implements_mpi) {
            let (path, is_executable) = (&binary.origin.path, binary.origin.is_executable);
            let calls_mpi = is_executable || !binary.interface().mpi_imports.is_empty();
            let imports = |parts: &[&str]| binary.imports_any(parts);
            found.attributes |=
                (calls_mpi && imports(&MAKE_ATTRIBUTES)) || (is_executable && imports(&["dlsym"]));
            // mpi4py imports every function, and the recorder sees it make a handler. Python runs
            // its own handlers only between calls.
            if is_python_runtime(path) {
                continue;
            }
            found.handlers |= calls_mpi && imports(&MAKE_HANDLERS);
            found.unmasked_signals |= calls_mpi && imports(&UNMASKED_HANDLERS);
            let may_interrupt = || binary.owner == Owner::User && imports(&SET_HANDLERS);
            found.jumps |= imports(&JUMP) && (calls_mpi || may_interrupt());
        }
        found
    }

    /// The included runtime notes its own callbacks, which a recorder cannot.
    pub fn of_call(
        &self,
        call: &Call,
        state: Option<&MpiState>,
        noted: &Background,
    ) -> Option<Missing> {
        let recorded = state.filter(|it| it.history.is_some());
        let calls_back = recorded.is_some_and(|state| {
            self.handlers
                || noted.has(Trait::OwnHandler)
                || (self.attributes && call.properties().runs_attribute_callbacks())
                // MPICH polls a generalized request by a function of the program's.
                || state.requests.iter().any(|it| it.operation == Operation::Other)
        });
        [
            (self.unknown, Missing::UnseenLibrary),
            (calls_back, Missing::UnseenCallback),
            (self.jumps, Missing::UnseenJump),
            (self.unmasked_signals, Missing::UnseenSignalHandler),
        ]
        .into_iter()
        .find_map(|(holds, missing)| holds.then_some(missing))
    }
}

/// While a handler runs, its signal is blocked. It need no longer have that handler.
pub(super) fn signal_handler(pid: Pid, tid: Tid) -> Option<Missing> {
    let may_run = task::status(pid, tid).is_none_or(|it| it.sigblk != 0);
    may_run.then_some(Missing::UnseenSignalHandler)
}
