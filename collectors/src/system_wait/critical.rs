//! Tells whether a thread is inside an OpenMP critical section. The runtimes do not record who is,
//! but only the code inside one is bound to end it.

use crate::arch::{self, CallTarget};
use crate::binary::{FileAddress, Location};
use crate::name_patterns::matches;

pub(super) const STARTS: &str =
    "GOMP_critical_start GOMP_critical_name_start __kmpc_critical __kmpc_critical_with_hint";
const ENDS: &str = "GOMP_critical_end GOMP_critical_name_end __kmpc_end_critical";

/// For a frame that is making the call at `at`.
pub(super) fn encloses(at: Location) -> bool {
    let binary = at.binary;
    let nesting = |target: CallTarget| {
        let change = match binary.name_of(target) {
            Some(name) if matches(STARTS, name) => 1,
            Some(name) if matches(ENDS, name) => -1,
            _ => 0,
        };
        (change != 0 || binary.slot_of(target).is_some()).then_some(change)
    };
    let is_entering = at.callee().is_some_and(|it| matches(STARTS, it));
    let code_at = |address| binary.bytes_at(FileAddress(address));
    arch::is_enclosed(code_at, at.return_address().0, is_entering.into(), nesting)
}
