//! What a snapshot shows: which messages match, who is in which collective, who holds which lock.

pub mod collectives;
pub mod divergence;
pub mod index;
pub mod matching;
pub mod members;
pub mod message_counts;
pub mod patterns;
pub mod ranks;
pub mod requests;
pub mod spread;
pub mod stacks;
pub mod threads;
pub mod windows;
