//! Recovers the frame pointer of a thread that was left asleep, whose registers we never saw.

use snapshot::Owner;

use super::{MachineFrame, caller_of};
use crate::arch::{self, CallTarget, FRAME_POINTER};
use crate::binary::{FileAddress, Step};
use crate::memory::{Address, Memory};
use crate::process::{AddressSpace, Location};

const WORD: u64 = 8;
const LONGEST_FUNCTION_MEASURED: u64 = 1 << 20;
const LARGEST_FRAME_SEARCHED: u64 = 256 << 10;

/// The C library starts a thread, or `main`, within this many frames.
const STARTUP_FRAMES: usize = 4;

/// A frame pointer points at the word below the return address.
pub(super) fn recover(
    frame: &MachineFrame,
    step: &Step,
    space: &AddressSpace,
    memory: &dyn Memory,
) -> Option<Address> {
    let location = frame.location?;
    let call_above = |pointer: Address| {
        let call = space.locate(memory.pointer(pointer + WORD).ok()? - 1)?;
        let after = FileAddress(call.address.0.wrapping_add(1));
        Some((call.binary, after, call.binary.call_before(after)?))
    };
    if let Some(size) = fixed_size(frame, location, step) {
        return Some(frame.registers.sp + size).filter(|&pointer| call_above(pointer).is_some());
    }
    // The frame may hold stale return addresses, so only a call of this very function will do.
    let offsets = (0..LARGEST_FRAME_SEARCHED).step_by(WORD as usize);
    let mut pointers = offsets.map(|offset| frame.registers.sp + offset);
    pointers.find(|&pointer| match call_above(pointer) {
        None => false,
        Some((_, _, CallTarget::Computed)) => is_started_at(pointer, *frame, space, memory),
        Some((binary, after, target)) => {
            let is_direct = std::ptr::eq(binary, location.binary)
                && target == CallTarget::Direct(step.function_start.0);
            is_direct
                || frame
                    .symbol()
                    .is_some_and(|name| binary.callee_before(after) == Some(name))
        }
    })
}

fn fixed_size(frame: &MachineFrame, location: Location, step: &Step) -> Option<u64> {
    let to_next_instruction = frame.registers.pc.0 - frame.place.0;
    let length = location.address.0.checked_sub(step.function_start.0)? + to_next_instruction;
    (length <= LONGEST_FUNCTION_MEASURED).then_some(())?;
    arch::fixed_frame_size(
        location
            .binary
            .bytes_at(step.function_start)?
            .get(..length as usize)?,
    )
}

/// Whether, with this frame pointer, nothing but the C library's start of a thread lies beyond.
fn is_started_at(
    pointer: Address,
    mut frame: MachineFrame,
    space: &AddressSpace,
    memory: &dyn Memory,
) -> bool {
    frame.registers.set(FRAME_POINTER, Some(pointer.0));
    for _ in 0..STARTUP_FRAMES {
        match caller_of(&frame, space, memory) {
            Ok(None) => return true,
            Ok(Some(caller))
                if caller.owner() == Owner::System
                    && caller.registers.get(FRAME_POINTER).is_some() =>
            {
                frame = caller;
            }
            _ => break,
        }
    }
    false
}
