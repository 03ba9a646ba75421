//! Each format, for sketched jobs.

mod ci;
mod pictures;
mod text;
