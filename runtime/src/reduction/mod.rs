//! Reductions, which work on packed data.

#[cfg(target_arch = "x86_64")]
mod long_double;
mod predefined;
pub mod user;

use crate::abi::{DatatypeHandle, OpHandle};
use crate::datatype::Datatype;
use crate::error::{Class, Result};
use crate::memory::Buffer;

/// An operation on one datatype. It stays valid if either is freed.
#[derive(Clone)]
pub enum Reduction {
    Predefined(predefined::Kernel),
    User(user::Function, DatatypeHandle, Datatype),
}

impl Reduction {
    pub fn new(op: OpHandle, handle: DatatypeHandle) -> Result<Self> {
        let datatype = Datatype::of(handle)?;
        if predefined::is_for_windows(op) {
            Err(Class::Op.because("op is MPI_REPLACE or MPI_NO_OP, which are for one-sided calls"))
        } else if predefined::exists(op) {
            predefined::kernel(op, &datatype).map(Self::Predefined)
        } else {
            Ok(Self::User(user::find(op)?.function, handle, datatype))
        }
    }

    /// Replaces each element of `right` by that of `left` combined with it, in that order.
    pub fn apply(&self, left: Buffer, mut right: Buffer) -> Result {
        match self {
            Self::Predefined(kernel) => kernel(left.bytes(), right.bytes_mut()),
            Self::User(function, handle, datatype) => {
                function.apply_packed(left, right, *handle, datatype)?;
            }
        }
        Ok(())
    }
}

pub fn is_commutative(op: OpHandle) -> Result<bool> {
    match predefined::exists(op) {
        true => Ok(!predefined::is_for_windows(op)),
        false => Ok(user::find(op)?.commutative),
    }
}
