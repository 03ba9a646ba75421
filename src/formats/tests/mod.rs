//! Each format, for sketched jobs.

mod ci;
mod own_code;
mod pictures;
mod text;
