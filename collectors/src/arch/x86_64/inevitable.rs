//! Where a function goes once a call has returned to it.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

const MOST_INSTRUCTIONS: usize = 512;

/// The call that the code after `return_address` is bound to make before it can return.
/// `recognize` is given the address after each call on the way.
pub(crate) fn inevitable_call<T: PartialEq>(
    code_at: impl Fn(u64) -> Option<&'static [u8]>,
    return_address: u64,
    recognize: impl Fn(u64) -> Option<T>,
) -> Option<T> {
    let (mut found, mut seen) = (None, HashSet::new());
    let mut paths = vec![(return_address, true)];
    while let Some((address, follows_call)) = paths.pop() {
        let instruction =
            Decoder::with_ip(64, code_at(address)?, address, DecoderOptions::NONE).decode();
        // A call that never returns may be followed by any code at all.
        if (follows_call && may_start_a_landing_pad(&instruction)) || !seen.insert(address) {
            continue;
        }
        if seen.len() > MOST_INSTRUCTIONS {
            return None;
        }
        let (next, branch) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Next => paths.push((
                next,
                follows_call && instruction.mnemonic() == Mnemonic::Nop,
            )),
            FlowControl::UnconditionalBranch => paths.push((branch, follows_call)),
            FlowControl::ConditionalBranch => paths.extend([(next, false), (branch, false)]),
            FlowControl::Call | FlowControl::IndirectCall => match recognize(next) {
                Some(call) if found.as_ref().is_some_and(|other| *other != call) => return None,
                Some(call) => found = Some(call),
                None => paths.push((next, true)),
            },
            FlowControl::Exception | FlowControl::Interrupt => {}
            _ => return None,
        }
    }
    found
}

/// The unwinder enters a landing pad by an indirect jump, with the exception in RAX and its
/// type's number in RDX.
fn may_start_a_landing_pad(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Endbr64 => true,
        Mnemonic::Mov | Mnemonic::Xchg => {
            matches!(instruction.op1_register(), Register::RAX | Register::RDX)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every call in `code` is one that is looked for.
    fn must_call(code: &'static [u8]) -> bool {
        inevitable_call(|at| code.get(at as usize..), 0, |_| Some(())).is_some()
    }

    #[test]
    fn a_call_is_inevitable_only_if_no_path_returns() {
        // mov rdi, rbx; call
        assert!(must_call(&[0x48, 0x89, 0xdf, 0xe8, 0, 0, 0, 0]));
        // je over the call; call; ret
        assert!(!must_call(&[0x74, 5, 0xe8, 0, 0, 0, 0, 0xc3]));
    }

    #[test]
    fn a_landing_pad_after_a_call_is_not_where_it_returns() {
        // mov rdi, rax; call
        assert!(!must_call(&[0x48, 0x89, 0xc7, 0xe8, 0, 0, 0, 0]));
    }
}
