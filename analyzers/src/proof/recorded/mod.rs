pub mod calls;
pub mod library;
pub mod restate;
pub mod worst_case;
