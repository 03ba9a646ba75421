//! The live view of `mpiwhy watch`.

mod grid;
mod keys;
mod kind;
mod lines;
mod panels;
mod sample;
mod sampler;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;

pub use lines::{in_lines, print_while_read};
pub use sampler::Sampler;
pub use terminal::on_screen;
