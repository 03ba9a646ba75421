pub mod collectives;
pub mod divergence;
pub mod matching;
pub mod message_counts;
pub mod patterns;
pub mod stacks;
pub mod threads;
pub mod windows;
