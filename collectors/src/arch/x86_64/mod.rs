mod accessor;
mod code;
mod flow;
mod inevitable;
mod registers;
mod syscalls;

pub(crate) use accessor::{addresses_taken, first_memory_operand};
pub(crate) use code::{CallTarget, call_before, fixed_frame_size, stub_slot};
pub(crate) use flow::{Flow, Origin, Place, Point, Pointer, Program, Value, has_no_frame_yet};
pub(crate) use inevitable::{SAVED_SIGNAL_MASK, inevitable_call};
pub(crate) use registers::{CALLEE_SAVED, FRAME_POINTER, Registers};
pub(crate) use syscalls::Syscall;
