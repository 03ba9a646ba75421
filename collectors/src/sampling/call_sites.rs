//! Gives a thread that shows no registers a stack of one frame, from its ledger.

use super::rank_process::RankProcess;
use super::sample::RankSample;
use crate::arch::Registers;
use crate::memory::Address;
use crate::unwind::{Truncation, unwind};

/// That frame is the one that made the thread's MPI call.
pub(super) fn add_call_sites(process: &RankProcess, rank: &mut RankSample) {
    let (Some(space), Some(reading)) = (&process.space, &rank.reading) else {
        return;
    };
    for &(tid, site) in &reading.call_sites {
        let thread = rank.threads.iter_mut().find(|it| it.number() == tid);
        if let Some(thread) = thread.filter(|it| it.call.is_some() && it.stack_call.is_none()) {
            let in_call = Registers::new(site.return_address() - 1, Address(0));
            let mut walk = unwind(in_call, space, &*process.image.memory());
            walk.frames.truncate(1);
            walk.truncation.get_or_insert(Truncation::UnknownRegister);
            thread.walk = Some(walk);
        }
    }
}
