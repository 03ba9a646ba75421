pub mod collectives;
pub mod congestion;
pub mod doubts;
pub mod graph;
pub mod hidden_members;
pub mod recorded;
pub mod waits;
