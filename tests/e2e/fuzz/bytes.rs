//! Mutation that knows nothing of structure.

use fastrand::Rng;

const TOKENS: [&[u8]; 12] = [
    b"{",
    b"}",
    b"[",
    b"\"",
    b"\\",
    b"\\ud800",
    b"-",
    b"99999999999999999999",
    b"1e999",
    b"\0\n",
    b"\xff\xfe",
    b"{mpiwhy:",
];

pub fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        if bytes.is_empty() {
            return;
        }
        let at = rng.usize(..bytes.len());
        let span = at..bytes.len().min(at + rng.usize(1..40));
        let token = TOKENS[rng.usize(..TOKENS.len())];
        match rng.u8(..8) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes.truncate(at),
            2 => _ = bytes.drain(span),
            3 => _ = bytes.splice(at..at, bytes[span].repeat(rng.usize(1..4))),
            4 => _ = bytes.splice(at..at, token.iter().copied()),
            // A run of brackets is deep nesting.
            5 => _ = bytes.splice(at..at, token.repeat(1 << rng.u8(..17))),
            _ => {
                let digit = bytes[at..].iter_mut().find(|byte| byte.is_ascii_digit());
                digit.into_iter().for_each(|it| *it = rng.u8(b'0'..=b'9'));
            }
        }
    }
}
