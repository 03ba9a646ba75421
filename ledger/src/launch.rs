//! The contract between `mpiwhy mpiexec` and a rank.

pub const RANK_VARIABLE: &str = "MPIWHY_RANK";
pub const SIZE_VARIABLE: &str = "MPIWHY_SIZE";
/// Which of the programs in `A : B` the rank runs, counting from 0.
pub const APPNUM_VARIABLE: &str = "MPIWHY_APPNUM";

/// Names the inherited descriptor of the job's memory: an anonymous file, sealed against
/// shrinking, that starts with one [`Standing`] for each rank. Ranks extend it as they need.
pub const MEMORY_VARIABLE: &str = "MPIWHY_MEMORY_FD";

pub const MAX_RANKS: u32 = 16_384;

/// How far a rank has come. Zero means that it has not called `MPI_Init` yet.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Standing {
    Initialized = 1,
    Finalized,
    /// It has said why it ends the job.
    Aborted,
    /// It exited without calling `MPI_Init`. The launcher writes this one.
    NeverJoined,
}
