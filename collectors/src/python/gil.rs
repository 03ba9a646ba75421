//! The global interpreter lock: who holds it, and who waits for it.

use snapshot::{Owner, Tid};

use crate::binary::Binary;
use crate::image::Asleep;
use crate::memory::{Address, Memory};
use crate::unwind::{MachineFrame, Walk};

// `struct _gil_runtime_state`, in every version.
const LAST_HOLDER: u64 = 8;
const LOCKED: u64 = 16;
const SWITCH_NUMBER: u64 = 24;
const CONDITION: u64 = 32;
const CONDITION_END: u64 = CONDITION + size_of::<libc::pthread_cond_t>() as u64;

#[derive(Clone, Copy)]
pub(crate) struct Gil {
    pub address: Address,
    /// By the rank's own number for it.
    pub holder: Option<Tid>,
    /// How often the lock has passed from one thread to another.
    pub switches: u64,
}

impl Gil {
    pub(super) fn copy(
        memory: &dyn Memory,
        address: Address,
        thread_of: impl Fn(Address) -> Option<Tid>,
    ) -> Option<Self> {
        let is_locked = memory.i32(address + LOCKED).ok()? == 1;
        let last_holder = memory.pointer(address + LAST_HOLDER).ok()?;
        Some(Self {
            address,
            holder: thread_of(last_holder).filter(|_| is_locked),
            switches: memory.u64(address + SWITCH_NUMBER).ok()?,
        })
    }

    /// `take_gil` has no symbol in a stripped interpreter, so it is told by the condition that it
    /// waits on. The wait times out every few milliseconds, and the thread is often runnable.
    pub(super) fn awaited_by(
        self,
        walk: &Walk,
        asleep: Option<Asleep>,
        interpreter: &Binary,
    ) -> Option<Self> {
        let caller = walk
            .frames
            .iter()
            .position(|frame| frame.owner() != Owner::System)?;
        let in_libc = &walk.frames[..caller];
        let waits = in_libc.last()?.symbol()?.contains("pthread_cond_timedwait");
        let saved = in_libc.iter().flat_map(MachineFrame::saved_registers);
        let mut operands = saved.chain(asleep.map(|asleep| asleep.arguments[0]));
        let condition = self.address + CONDITION..self.address + CONDITION_END;
        let is_ours = operands.any(|value| condition.contains(&Address(value)));
        (waits && is_ours && walk.frames[caller].is_in(interpreter)).then_some(self)
    }
}
