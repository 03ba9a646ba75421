//! The jumps by which code is left, and the pairs of calls that enclose a place.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::CallTarget;

const MOST_INSTRUCTIONS: usize = 2048;

/// Each jump that may lead out of `code`, which is at `address`, with the place of the jump.
pub(crate) fn jumps_out(code: &[u8], address: u64) -> Vec<(u64, CallTarget)> {
    let mut found = Vec::new();
    let mut sum = Register::None;
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let leaves = match target_of(&instruction) {
            _ if !is_jump(&instruction) => None,
            CallTarget::Direct(to) if to.wrapping_sub(address) < code.len() as u64 => None,
            CallTarget::Computed if is_switch(&instruction, sum) => None,
            target => Some(target),
        };
        found.extend(leaves.map(|target| (instruction.ip(), target)));
        if instruction.op0_kind() == OpKind::Register {
            match instruction.mnemonic() {
                Mnemonic::Add => sum = instruction.op0_register(),
                _ if instruction.op0_register() == sum => sum = Register::None,
                _ => {}
            }
        }
    }
    found
}

fn is_jump(instruction: &Instruction) -> bool {
    use FlowControl::{ConditionalBranch, IndirectBranch, UnconditionalBranch};
    let flow = instruction.flow_control();
    matches!(
        flow,
        UnconditionalBranch | ConditionalBranch | IndirectBranch
    )
}

fn target_of(branch: &Instruction) -> CallTarget {
    match branch.op0_kind() {
        OpKind::NearBranch64 => CallTarget::Direct(branch.near_branch_target()),
        _ if branch.is_ip_rel_memory_operand() => CallTarget::Slot(branch.ip_rel_memory_address()),
        _ => CallTarget::Computed,
    }
}

/// A `switch` jumps through a table of addresses, or to the `sum` of a table and one of its entries.
fn is_switch(jump: &Instruction, sum: Register) -> bool {
    match jump.op0_kind() {
        OpKind::Register => jump.op0_register() == sum,
        _ => (jump.memory_base(), jump.memory_index_scale()) == (Register::None, 8),
    }
}

/// Whether the code at `address` cannot return without closing what was opened before it.
/// `nesting` gives 1 for a function that opens, -1 for one that closes and 0 for any other, or
/// `None` if the target is no function. `opened` of the opening calls do not count.
pub(crate) fn is_enclosed(
    code_at: impl Fn(u64) -> Option<&'static [u8]>,
    address: u64,
    opened: i32,
    nesting: impl Fn(CallTarget) -> Option<i32>,
) -> bool {
    let (mut closes, mut seen) = (false, HashSet::new());
    let mut paths = vec![(address, opened)];
    while let Some((address, depth)) = paths.pop() {
        if depth < 0 {
            closes = true;
            continue;
        }
        if !seen.insert(address) {
            continue;
        }
        let Some(code) = code_at(address).filter(|_| seen.len() < MOST_INSTRUCTIONS) else {
            return false;
        };
        let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        let (next, target) = (instruction.next_ip(), target_of(&instruction));
        match instruction.flow_control() {
            FlowControl::Next => paths.push((next, depth)),
            FlowControl::Call | FlowControl::IndirectCall => {
                paths.push((next, depth + nesting(target).unwrap_or(0)));
            }
            FlowControl::Exception | FlowControl::Interrupt => {}
            flow if is_jump(&instruction) => {
                match (nesting(target), target) {
                    (Some(change), _) if depth + change < 0 => closes = true,
                    (None, CallTarget::Direct(to)) => paths.push((to, depth)),
                    _ => return false,
                }
                paths.extend((flow == FlowControl::ConditionalBranch).then_some((next, depth)));
            }
            _ => return false,
        }
    }
    closes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_and_a_switch_do_not_leave() {
        // jmp to itself; add rax, rdx; jmp rax; jmp 0x10 on; mov rax, [rdi]; jmp rax
        let code = [
            0xeb, 0xfe, 0x48, 0x01, 0xd0, 0xff, 0xe0, 0xeb, 0x10, 0x48, 0x8b, 0x07, 0xff, 0xe0,
        ];
        let expected = [(7, CallTarget::Direct(0x19)), (12, CallTarget::Computed)];
        assert_eq!(jumps_out(&code, 0), expected);
    }

    #[test]
    fn only_a_close_without_its_own_opening_encloses() {
        // The function at 0x40 opens, and that at 0x50 closes.
        let encloses = |code: &'static [u8]| {
            let nesting = |target| match target {
                CallTarget::Direct(0x40) => Some(1),
                CallTarget::Direct(0x50) => Some(-1),
                _ => None,
            };
            is_enclosed(|at| code.get(at as usize..), 0, 0, nesting)
        };
        assert!(encloses(&[0xe8, 0x4b, 0, 0, 0, 0xc3]));
        assert!(encloses(&[0xeb, 0x4e]));
        assert!(!encloses(&[0xe8, 0x3b, 0, 0, 0, 0xeb, 0x49]));
        assert!(!encloses(&[0x74, 2, 0xeb, 0x4c, 0xc3]));
    }
}
