//! What the code of a library's functions gives away.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

/// The first memory operand in `code`, which is at `address`: the place that it names if that is
/// fixed, otherwise its displacement.
pub(crate) fn first_memory_operand(code: &[u8], address: u64) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let first = instructions.find(|it| it.op_kinds().any(|kind| kind == OpKind::Memory))?;
    Some(first.memory_displacement64())
}

/// The fixed addresses that `code`, which is at `address`, loads into registers, in its order.
pub(crate) fn addresses_taken(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(|it| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand())
        .map(|it| it.ip_rel_memory_address())
}
