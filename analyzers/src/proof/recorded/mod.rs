//! Turns what recorders saw into the terms of a library's own state, before the proof reads it.

pub mod buffers;
pub mod calls;
pub mod library;
pub mod partners;
pub mod restate;
pub mod worst_case;
