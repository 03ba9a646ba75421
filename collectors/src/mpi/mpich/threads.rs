//! What a thread's frames tell.

use std::collections::HashSet;

use crate::memory::{Address, Memory};
use crate::mpi::{CallReading, ThreadView};

/// Functions that only a waiting loop calls, or that are one.
const LOOPS: &str = "ucp_worker_progress MPIDI_progress_test*";
/// Loops in which a collective waits for flags in shared memory.
pub const SPINS: &str =
    "MPIDI_POSIX_mpi_release_gather_gather MPIDI_POSIX_mpi_release_gather_release";
/// Functions that mean work, even beneath a waiting loop.
pub const WORK: &str = "MPIR_Reduce_local* MPIR_Typerep_* MPIR_Localcopy* yaksa_* process_vm_* \
    ADIOI_GEN_WriteContig ADIOI_GEN_ReadContig pwrite* pread*";
/// Where `MPI_Finalize` waits for the others: on the launcher's socket, or while UCX disconnects.
pub const FINAL_WAITS: &str = "read __read __libc_read MPIR_pmi_barrier* ucp_request_is_completed";

/// How much of one frame is searched for addresses.
const MOST_WORDS: usize = 4096;

pub fn is_polling(thread: &ThreadView<'_>) -> bool {
    thread.is_in(LOOPS) || thread.is_in(SPINS)
}

/// Everything that the frames of the call hold, on the stack or in registers.
pub fn words(memory: &dyn Memory, thread: &ThreadView<'_>) -> HashSet<u64> {
    let mut words = HashSet::new();
    for frame in &thread.frames {
        let slots = (frame.stack.start.0..frame.stack.end.0)
            .step_by(8)
            .take(MOST_WORDS);
        words.extend(slots.filter_map(|slot| memory.u64(Address(slot)).ok()));
        words.extend(&frame.saved_registers);
    }
    words
}

pub fn finalize(thread: &ThreadView<'_>) -> CallReading {
    let is_waiting = thread.is_in(FINAL_WAITS) || is_polling(thread);
    CallReading::finalize(thread.tid, None, is_waiting)
}
