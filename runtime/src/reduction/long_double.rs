//! The x87's 80-bit `long double`, for which Rust has no type.
#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use super::predefined::Stored;

#[derive(Clone, Copy)]
pub struct LongDouble([u8; 16]);

/// Loads `$right` and then `$left` onto the x87 stack, which the instructions must leave empty.
macro_rules! x87 {
    ($left:expr, $right:expr, $($instruction:literal),+; $($operand:tt)*) => {
        std::arch::asm!(
            "fld tbyte ptr [{right}]",
            "fld tbyte ptr [{left}]",
            $($instruction,)+
            left = in(reg) $left.0.as_ptr(),
            right = in(reg) $right.0.as_ptr(),
            $($operand)*,
            out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
            out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
            options(nostack),
        )
    };
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident $instruction:literal;)*) => {$(
        impl $operator for LongDouble {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let mut result = [0; 16];
                // SAFETY: it touches 10 bytes of each 16, and pops both values that it pushes.
                unsafe {
                    x87!(self, other, $instruction, "fstp tbyte ptr [{result}]", "fstp st(0)";
                        result = in(reg) result.as_mut_ptr());
                }
                Self(result)
            }
        }
    )*};
}

arithmetic! {
    Add add "fadd st, st(1)";
    Sub sub "fsub st, st(1)";
    Mul mul "fmul st, st(1)";
}

impl LongDouble {
    fn exceeds(self, other: Self) -> bool {
        let above: u8;
        // SAFETY: it reads 10 bytes of each 16, and pops both values that it pushes.
        unsafe {
            x87!(self, other, "fucomip st, st(1)", "seta {above}", "fstp st(0)";
                above = out(reg_byte) above);
        }
        above != 0
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

/// A NaN ties with everything: the standard leaves its reductions open.
impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.exceeds(*other).cmp(&other.exceeds(*self)))
    }
}

impl Stored for LongDouble {
    const SIZE: usize = 16;

    fn load(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|at| bytes[at]))
    }

    fn store(self, bytes: &mut [u8]) {
        bytes[..Self::SIZE].copy_from_slice(&self.0);
    }
}
