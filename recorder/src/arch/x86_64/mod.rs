mod assembly;
mod frame;
mod thread_word;
mod unwind;

pub(crate) use assembly::*;
pub use frame::*;
pub use thread_word::{set_thread_word, thread_word};
pub use unwind::{Caller, Rule};

pub const PAGE: usize = 4096;

// The types of relocation that put a symbol's address, or a copy of its data, into an object.
pub const R_ADDRESS: u32 = 1;
pub const R_COPY: u32 = 5;
pub const R_GLOB_DAT: u32 = 6;
pub const R_JUMP_SLOT: u32 = 7;
