//! Small questions about machine code.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

pub(crate) const LONGEST_CALL: u64 = 8;

/// Where a call instruction leads, by the addresses of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallTarget {
    Direct(u64),
    /// To the address stored in this slot, as with `-fno-plt`.
    Slot(u64),
    /// Through a register.
    Computed,
}

fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// The call that `code` ends with, where `code` is what precedes `return_address`.
pub(crate) fn call_before(code: &[u8], return_address: u64) -> Option<CallTarget> {
    // Code cannot be decoded backwards, so try each length of a call, the usual ones first.
    [5, 6, 2, 3, 4, 7, 8].into_iter().find_map(|length| {
        let bytes = code.get(code.len().checked_sub(length)?..)?;
        let call = instructions(bytes, return_address.wrapping_sub(length as u64)).next()?;
        match call.code() {
            _ if call.len() != length => None,
            Code::Call_rel32_64 => Some(CallTarget::Direct(call.near_branch_target())),
            Code::Call_rm64 if call.is_ip_rel_memory_operand() => {
                Some(CallTarget::Slot(call.ip_rel_memory_address()))
            }
            Code::Call_rm64 => Some(CallTarget::Computed),
            _ => None,
        }
    })
}

/// The slot that `code` jumps through, if it does nothing else, as a PLT entry does.
pub(crate) fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    let jump = instructions(code, address).find(|i| i.mnemonic() != Mnemonic::Endbr64)?;
    let through_slot = jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand();
    through_slot.then(|| jump.ip_rel_memory_address())
}

/// How far a function that keeps a frame pointer has moved the stack pointer below it, where
/// `code` runs from the function's start to the point asked about. `None` if that can vary.
pub(crate) fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let writes_sp = |i: &Instruction| i.op0_register() == Register::RSP;
    let is_constant = |i: &Instruction| {
        matches!(
            i.op1_kind(),
            OpKind::Immediate8to64 | OpKind::Immediate32to64
        )
    };
    let body = instructions(code, 0).skip_while(|i| {
        (i.mnemonic(), i.op0_register(), i.op1_register())
            != (Mnemonic::Mov, Register::RBP, Register::RSP)
    });
    let (mut size, mut in_prologue) = (0u64, true);
    for instruction in body {
        in_prologue &= instruction.flow_control() == FlowControl::Next;
        match instruction.mnemonic() {
            Mnemonic::Push if in_prologue => size = size.checked_add(8)?,
            Mnemonic::Sub | Mnemonic::And if writes_sp(&instruction) => {
                if instruction.mnemonic() == Mnemonic::And || !is_constant(&instruction) {
                    return None;
                } else if in_prologue {
                    size = size.checked_add(instruction.immediate(1))?;
                }
            }
            _ => {}
        }
    }
    Some(size)
}

/// The first memory operand in `code`, which is at `address`: the place that it names if that is
/// fixed, otherwise its displacement.
pub(crate) fn first_memory_operand(code: &[u8], address: u64) -> Option<u64> {
    let first =
        instructions(code, address).find(|it| it.op_kinds().any(|kind| kind == OpKind::Memory))?;
    Some(first.memory_displacement64())
}

/// The fixed addresses that `code`, which is at `address`, loads into registers, in its order.
pub(crate) fn addresses_taken(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    instructions(code, address)
        .filter(|it| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand())
        .map(|it| it.ip_rel_memory_address())
}

/// The functions that `code`, which is at `address`, calls directly, in its order.
pub(crate) fn direct_callees(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    instructions(code, address)
        .filter(|it| it.code() == Code::Call_rel32_64)
        .map(|it| it.near_branch_target())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_kind_of_call() {
        let direct = [0x90, 0xe8, 0x10, 0, 0, 0];
        assert_eq!(call_before(&direct, 0x100), Some(CallTarget::Direct(0x110)));
        let slot = [0xff, 0x15, 0x20, 0, 0, 0];
        assert_eq!(call_before(&slot, 0x100), Some(CallTarget::Slot(0x120)));
        assert_eq!(
            call_before(&[0xff, 0xd0], 0x100),
            Some(CallTarget::Computed)
        );
        assert_eq!(call_before(&[0x90; 8], 0x100), None);
    }

    #[test]
    fn measures_a_frame_only_if_its_size_is_fixed() {
        // push rbp; mov rbp, rsp; push rbx; sub rsp, 0x28
        let mut code = vec![0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 0x28];
        assert_eq!(fixed_frame_size(&code), Some(0x30));
        // sub rsp, rax
        code.extend([0x48, 0x29, 0xc4]);
        assert_eq!(fixed_frame_size(&code), None);
    }
}
