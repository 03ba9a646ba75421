//! The binary interfaces of MPI libraries, and what their wildcards are.

use snapshot::{Envelope, Peer, Tag};

use super::Transfer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Intel MPI, Cray MPICH and MVAPICH have it too.
    Mpich,
    /// That of MPI 5.0.
    Standard,
    OpenMpi,
}

/// The values that stand for no rank or tag in particular.
#[derive(Clone, Copy)]
pub struct Wildcards {
    pub any_source: i32,
    pub any_tag: i32,
    pub no_process: i32,
}

impl Family {
    pub fn wildcards(self) -> Wildcards {
        let (any_source, any_tag, no_process) = match self {
            Self::Mpich => (-2, -1, -1),
            Self::Standard => (-1, -2, -3),
            Self::OpenMpi => (-1, -1, -2),
        };
        Wildcards {
            any_source,
            any_tag,
            no_process,
        }
    }
}

impl Transfer {
    /// Its peer and its tag. `None` for a transfer with `MPI_PROC_NULL`, which waits for nothing.
    pub fn envelope(
        self,
        wildcards: Option<Wildcards>,
        peer: impl FnOnce(i32) -> Peer,
    ) -> Option<Envelope> {
        Some(Envelope {
            peer: match (self.peer, wildcards) {
                (Some(number), Some(known)) if number == known.no_process => return None,
                (Some(number), Some(known)) if number == known.any_source => Peer::Any,
                (number, _) => number.map_or(Peer::Unknown, peer),
            },
            tag: match (self.tag, wildcards) {
                (Some(tag @ 0..), _) => Tag::Value(tag),
                (Some(tag), Some(known)) if tag == known.any_tag => Tag::Any,
                _ => Tag::Unknown,
            },
            comm: None,
            bytes: None,
        })
    }
}
