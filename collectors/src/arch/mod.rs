//! All that depends on the processor: registers, system call numbers and machine code.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("mpiwhy reads x86-64 Linux processes only");

mod x86_64;

pub(crate) use x86_64::*;
