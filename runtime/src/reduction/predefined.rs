//! The predefined reductions.

use std::ops::{Add, Mul, Sub};

#[cfg(target_arch = "x86_64")]
use super::long_double::LongDouble;
use crate::abi::OpHandle;
use crate::datatype::{Datatype, Element};
use crate::error::{Class, Result};

const SUM: usize = 0x21;
const MIN: usize = 0x22;
const MAX: usize = 0x23;
const PROD: usize = 0x24;
const BAND: usize = 0x28;
const BOR: usize = 0x29;
const BXOR: usize = 0x2a;
const LAND: usize = 0x30;
const LOR: usize = 0x31;
const LXOR: usize = 0x32;
const MINLOC: usize = 0x38;
const MAXLOC: usize = 0x39;
const REPLACE: usize = 0x3c;
const NO_OP: usize = 0x3d;

/// Replaces each element of the second array by the first's combined with it, in that order.
pub type Kernel = fn(&[u8], &mut [u8]);

/// A value as it lies in a buffer, which need not be aligned.
pub(super) trait Stored: Copy {
    const SIZE: usize;
    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);
}

macro_rules! stored {
    ($($number:ty),*) => {$(
        impl Stored for $number {
            const SIZE: usize = size_of::<Self>();

            fn load(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(std::array::from_fn(|at| bytes[at]))
            }

            fn store(self, bytes: &mut [u8]) {
                bytes[..Self::SIZE].copy_from_slice(&self.to_ne_bytes());
            }
        }
    )*};
}

stored!(i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);

/// Two numbers, packed.
impl<A: Stored, B: Stored> Stored for (A, B) {
    const SIZE: usize = A::SIZE + B::SIZE;

    fn load(bytes: &[u8]) -> Self {
        (A::load(bytes), B::load(&bytes[A::SIZE..]))
    }

    fn store(self, bytes: &mut [u8]) {
        self.0.store(bytes);
        self.1.store(&mut bytes[A::SIZE..]);
    }
}

fn combine<T: Stored>(left: &[u8], right: &mut [u8], op: impl Fn(T, T) -> T) {
    for (left, right) in left
        .chunks_exact(T::SIZE)
        .zip(right.chunks_exact_mut(T::SIZE))
    {
        op(T::load(left), T::load(right)).store(right);
    }
}

macro_rules! elementwise {
    ($type:ty, $op:expr) => {
        Some(|left, right| combine::<$type>(left, right, $op))
    };
}

fn ordered<T: Stored + PartialOrd>(op: usize) -> Option<Kernel> {
    match op {
        MIN => elementwise!(T, |a, b| if a < b { a } else { b }),
        MAX => elementwise!(T, |a, b| if a > b { a } else { b }),
        _ => None,
    }
}

/// Only comparisons depend on the sign, so the other operations are compiled once for each size.
macro_rules! integer {
    ($op:expr, $signed:expr, $int:ty, $uint:ty) => {
        match $op {
            SUM => elementwise!($uint, <$uint>::wrapping_add),
            PROD => elementwise!($uint, <$uint>::wrapping_mul),
            BAND => elementwise!($uint, |a, b| a & b),
            BOR => elementwise!($uint, |a, b| a | b),
            BXOR => elementwise!($uint, |a, b| a ^ b),
            LAND => elementwise!($uint, |a, b| (a != 0 && b != 0).into()),
            LOR => elementwise!($uint, |a, b| (a != 0 || b != 0).into()),
            LXOR => elementwise!($uint, |a, b| ((a != 0) != (b != 0)).into()),
            op if $signed => ordered::<$int>(op),
            op => ordered::<$uint>(op),
        }
    };
}

fn integer(op: usize, signed: bool, size: usize) -> Option<Kernel> {
    match size {
        1 => integer!(op, signed, i8, u8),
        2 => integer!(op, signed, i16, u16),
        4 => integer!(op, signed, i32, u32),
        _ => integer!(op, signed, i64, u64),
    }
}

/// Among equal values the lowest index wins.
fn located<T: Stored + PartialOrd>(op: usize) -> Option<Kernel> {
    match op {
        MINLOC => elementwise!((T, i32), |a, b| if a < b { a } else { b }),
        MAXLOC => elementwise!((T, i32), |a, b| if (a.0, b.1) > (b.0, a.1) { a } else { b }),
        _ => None,
    }
}

fn floating<T>(op: usize, element: Element) -> Option<Kernel>
where
    T: Stored + PartialOrd + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    match (element, op) {
        (Element::Real | Element::Complex, SUM) => elementwise!(T, |a, b| a + b),
        (Element::Real, PROD) => elementwise!(T, |a, b| a * b),
        (Element::Real, _) => ordered::<T>(op),
        (Element::Complex, PROD) => {
            elementwise!((T, T), |(a, b), (c, d)| (a * c - b * d, a * d + b * c))
        }
        (Element::RealAndIndex(_), _) => located::<T>(op),
        _ => None,
    }
}

pub fn exists(OpHandle(op): OpHandle) -> bool {
    matches!(op, SUM..=PROD | BAND..=BXOR | LAND..=LXOR | MINLOC | MAXLOC | REPLACE | NO_OP)
}

pub fn is_for_windows(OpHandle(op): OpHandle) -> bool {
    matches!(op, REPLACE | NO_OP)
}

/// A derived datatype will do if all of its data has one predefined type.
pub fn kernel(OpHandle(op): OpHandle, datatype: &Datatype) -> Result<Kernel> {
    let basic = datatype.basic();
    let (size, element) = basic.map_or((0, Element::Opaque), |it| (it.size, it.element));
    let floating_of_size = |size| match size {
        4 => floating::<f32>(op, element),
        8 => floating::<f64>(op, element),
        #[cfg(target_arch = "x86_64")]
        LongDouble::SIZE => floating::<LongDouble>(op, element),
        _ => None,
    };
    let found = match (element, op) {
        (Element::Signed, _) => integer(op, true, size),
        (Element::Unsigned, _)
        | (Element::Logical, LAND | LOR | LXOR)
        | (Element::Byte, BAND | BOR | BXOR) => integer(op, false, size),
        (Element::Real, _) => floating_of_size(size),
        (Element::Complex, _) => floating_of_size(size / 2),
        (Element::RealAndIndex(size), _) => floating_of_size(size),
        (Element::SignedAndIndex(2), _) => located::<i16>(op),
        (Element::SignedAndIndex(4), _) => located::<i32>(op),
        (Element::SignedAndIndex(_), _) => located::<i64>(op),
        _ => None,
    };
    found.ok_or_else(|| Class::Op.because("op is not defined for the datatype"))
}
