//! The `external32` representation: big-endian, with sizes that the standard fixes.

use std::ops::ControlFlow;

use super::build::total;
use super::{Element, Layout, Shape};
use crate::error::Result;

/// How a number differs from its external form, apart from the order of its bytes.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Same,
    /// An integer that has only this many bytes there.
    Narrowed(usize),
    /// A `long double`, which is an IEEE quadruple there.
    Extended,
}

/// The bits of a quadruple's fraction, and how many of them the x87 format lacks.
const FRACTION: u32 = 112;
const LACKING: u32 = FRACTION - 63;
const IS_X87: bool = cfg!(target_arch = "x86_64");

const _: () = assert!(cfg!(target_endian = "little"));

/// The x87 format has the same sign and exponent, but spells out the leading bit.
fn quadruple_from_x87(bits: u128) -> u128 {
    (bits >> 64) << FRACTION | (bits & u128::from(u64::MAX >> 1)) << LACKING
}

fn x87_from_quadruple(bits: u128) -> u128 {
    let sign_and_exponent = bits >> FRACTION;
    let leading = u128::from(sign_and_exponent & 0x7fff != 0);
    sign_and_exponent << 64 | leading << 63 | (bits >> LACKING) & u128::from(u64::MAX >> 1)
}

fn number<'a>(most_significant_first: impl Iterator<Item = &'a u8>) -> u128 {
    most_significant_first.fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

impl Layout {
    pub fn external_len(&self, count: usize) -> Result<usize> {
        total(count, self.external_size)
    }

    /// Turns `count` packed items into their external form.
    pub fn encode(&self, count: usize, mut packed: &[u8], mut external: &mut [u8]) {
        self.numbers(count, |of, encoding, parts| {
            let from = packed.split_off(..of.size / parts)?;
            let to = external.split_off_mut(..of.external_size / parts)?;
            let bits = match (encoding, number(from.iter().rev())) {
                (Encoding::Extended, bits) if IS_X87 => quadruple_from_x87(bits),
                (_, bits) => bits,
            };
            to.copy_from_slice(&bits.to_be_bytes()[size_of::<u128>() - to.len()..]);
            Some(())
        });
    }

    pub fn decode(&self, count: usize, mut external: &[u8], mut packed: &mut [u8]) {
        self.numbers(count, |of, encoding, parts| {
            let from = external.split_off(..of.external_size / parts)?;
            let to = packed.split_off_mut(..of.size / parts)?;
            let negative = matches!(of.element, Element::Signed) && from[0] >= 0x80;
            let bits = match (encoding, number(from.iter())) {
                (Encoding::Extended, bits) if IS_X87 => x87_from_quadruple(bits),
                (Encoding::Narrowed(size), bits) if negative => bits | u128::MAX << (8 * size),
                (_, bits) => bits,
            };
            to.copy_from_slice(&bits.to_le_bytes()[..to.len()]);
            Some(())
        });
    }

    /// Visits each number, with the type of its value and how many numbers make up that value.
    fn numbers(&self, count: usize, mut visit: impl FnMut(&Self, Encoding, usize) -> Option<()>) {
        let is_value = |of: &Self, _| matches!(of.shape, Shape::Value { .. });
        let _ = self.walk(0, count, &is_value, &mut |_, count, of| {
            if let Shape::Value { encoding, parts } = of.shape
                && (0..count * parts).all(|_| visit(of, encoding, parts).is_some())
            {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
    }
}
