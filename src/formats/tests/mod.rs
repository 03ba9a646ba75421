//! Each format, for sketched jobs.

mod advice;
mod ci;
mod own_code;
mod pictures;
mod text;
