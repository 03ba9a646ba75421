//! The operations that the program defines.

use std::ffi::c_int;
use std::sync::Mutex;

use slab::Slab;

use crate::abi::{DatatypeHandle, OpHandle};
use crate::datatype::{Datatype, table};
use crate::error::{Class, Result};
use crate::memory::{Buffer, Pointer};
use crate::region::Unpacked;
use crate::world::lock;

static OPERATIONS: Mutex<Slab<Operation>> = Mutex::new(Slab::new());

/// `MPI_User_function`, or with `i64` its large-count form.
pub type Callback<Count> = extern "C" fn(Pointer, Pointer, &mut Count, &mut DatatypeHandle);

#[derive(Clone, Copy)]
pub enum Function {
    Small(Callback<c_int>),
    Large(Callback<i64>),
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub function: Function,
    pub commutative: bool,
}

pub fn add(operation: Operation) -> OpHandle {
    OpHandle::from_key(lock(&OPERATIONS).insert(operation))
}

pub fn find(op: OpHandle) -> Result<Operation> {
    let found = op.key().and_then(|key| lock(&OPERATIONS).get(key).copied());
    found.ok_or_else(|| refusal(op))
}

pub fn free(op: OpHandle) -> Result {
    let found = op.key().and_then(|key| lock(&OPERATIONS).try_remove(key));
    found.map(drop).ok_or_else(|| refusal(op))
}

fn refusal(op: OpHandle) -> crate::error::Error {
    Class::Op.because(match op {
        OpHandle::NULL => "op is MPI_OP_NULL",
        _ if super::predefined::exists(op) => "op is predefined",
        _ => "op was freed or never made",
    })
}

impl Function {
    /// The function sees the operands in the datatype's own layout.
    pub(super) fn apply_packed(
        self,
        left: Buffer,
        right: Buffer,
        handle: DatatypeHandle,
        datatype: &Datatype,
    ) -> Result {
        let Some(count @ 1..) = right.len().checked_div(datatype.size) else {
            return Ok(());
        };
        let (input, output) = (
            Unpacked::new(datatype, left)?,
            Unpacked::new(datatype, right)?,
        );
        // The program may have freed the handle since it started the collective.
        let is_held = Datatype::of(handle).is_ok_and(|it| std::ptr::eq(&*it, &**datatype));
        let loan = (!is_held).then(|| table::handle_for(datatype.clone()));
        let handle = loan.unwrap_or(handle);
        self.apply(
            input.pointer(),
            output.pointer(),
            count,
            handle,
            datatype.extent,
        );
        if let Some(loan) = loan {
            table::free(loan);
        }
        output.pack(right);
        Ok(())
    }

    pub fn apply(
        self,
        left: Pointer,
        right: Pointer,
        count: usize,
        handle: DatatypeHandle,
        extent: isize,
    ) {
        const MOST: usize = c_int::MAX as usize;
        match self {
            Self::Large(function) => function(left, right, &mut (count as i64), &mut { handle }),
            Self::Small(function) => {
                for done in (0..count).step_by(MOST) {
                    let (offset, part) = (done as isize * extent, MOST.min(count - done));
                    let (left, right) = (left.offset(offset), right.offset(offset));
                    function(left, right, &mut (part as c_int), &mut { handle });
                }
            }
        }
    }
}
