//! Lets a fuzzer see each read of a target's memory, and alter the copy that the reader gets.

use std::sync::OnceLock;

use snapshot::Tid;

use crate::memory::Address;

type Lens = fn(Tid, Address, &mut [u8]);

static LENS: OnceLock<Lens> = OnceLock::new();

/// It holds for the rest of the process's life. Only the first one counts.
pub fn install(lens: Lens) {
    LENS.get_or_init(|| lens);
}

pub(super) fn apply(thread: Tid, address: Address, copy: &mut [u8]) {
    if let Some(lens) = LENS.get() {
        lens(thread, address, copy);
    }
}
