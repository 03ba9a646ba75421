//! The included runtime's commands: its compiler wrappers, its launcher, and a prefix for both.

mod compile;
mod home;
mod launch;
mod leftovers;
mod options;
mod relay;
mod start;
mod unpack;

pub use compile::{Language, compile};
pub use home::{command_named, print_home};
pub use launch::mpiexec;
pub use options::{Options, respell};
pub use unpack::{may_change_user, recorder};
