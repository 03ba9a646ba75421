//! All that depends on the processor: assembly, the layout of frames, and types of relocation.

mod x86_64;

pub(crate) use x86_64::*;
