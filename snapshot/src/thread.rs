//! What each thread is doing, and whether it moved.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Call, Circumstance, StackId, SystemWait, Tid, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Thread {
    pub tid: Tid,
    pub role: Role,
    pub stack: Option<StackId>,
    pub activity: Activity,
    pub motion: Motion,
    #[serde(default, skip_serializing_if = "is_default")]
    pub circumstances: Vec<Circumstance>,
    /// Where else it was seen: in further samples of a rank that moves, or polling a window.
    #[serde(default, skip_serializing_if = "is_default")]
    pub also_seen: Vec<Sighting>,
}

/// Where one sample found a thread.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Sighting {
    pub stack: StackId,
    /// The MPI call that it was in.
    pub call: Option<String>,
}

/// What a thread is for, which decides whether it could call MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The thread that the process started with.
    Main,
    /// Any other thread that runs, or might run, the program's code.
    Worker,
    /// A thread of the MPI library, or an idle thread of a pool that runs nothing unless another
    /// thread of the rank gives it work. It never calls MPI by itself.
    Helper,
}

/// Ranks that do the same share the details, which keeps a large job small.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// Inside an MPI call. If calls nest through a callback, this is the innermost.
    Mpi(Arc<Call>),
    /// Runnable, outside MPI.
    Computing,
    /// Asleep in the kernel, outside MPI.
    System(Arc<SystemWait>),
    Unknown,
}

impl Activity {
    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::Mpi(call) => Some(call),
            _ => None,
        }
    }

    pub fn torch_call(&self) -> Option<&str> {
        match self.system_wait()? {
            SystemWait::Torch { call, .. } => Some(call),
            _ => None,
        }
    }

    /// The name of MPI's call, or of PyTorch's.
    pub fn call_name(&self) -> Option<&str> {
        self.call().map(|it| &*it.name).or(self.torch_call())
    }

    pub fn system_wait(&self) -> Option<&SystemWait> {
        match self {
            Self::System(wait) => Some(wait),
            _ => None,
        }
    }
}

/// What watching a thread showed. Only a settled thread can be part of a proved deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Motion {
    /// It stayed in one and the same call, had the chance to see whatever had arrived for it,
    /// and is waiting there rather than working. Outside MPI: every sample found it waiting,
    /// with no time limit, for the same thing from the same thread.
    Settled,
    /// It entered or left a blocking MPI call.
    Moved,
    /// Neither could be shown.
    Unproved(Doubt),
}

impl Motion {
    /// Whether the thread stayed in one and the same wait, be it settled there or not.
    pub fn has_stayed(self) -> bool {
        use Doubt::*;
        matches!(
            self,
            Self::Settled | Self::Unproved(DidNotRun | Working | UnknownLibrary | NeedNotWait)
        )
    }
}

/// Why a thread that was not seen to move is not settled either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// There was one sample only.
    NotWatched,
    /// It is not in a blocking call.
    NotBlocked,
    /// Nothing tells this call from the next pass through the same line.
    MayBeAnotherCall,
    /// It got too little processor time to see what had arrived.
    DidNotRun,
    /// It is busy inside the call: copying, reducing or doing I/O.
    Working,
    /// It stayed in one call, of a library that does not show whether it waits or works.
    UnknownLibrary,
    /// The standard lets its call return by itself, and the library's state does not show that it
    /// will not. Only the analysis of a recorded job finds this.
    NeedNotWait,
    /// It could not be traced, and only its stack would show that it still waits in its call.
    NoStack,
}

/// Finds a thread's place among a rank's threads.
pub(crate) struct ThreadPlaces(SmallVec<[(Tid, usize); 4]>);

impl ThreadPlaces {
    pub fn new(threads: &[Thread]) -> Self {
        let mut places: SmallVec<_> = threads.iter().map(|it| it.tid).zip(0..).collect();
        places.sort_unstable();
        Self(places)
    }

    pub fn of(&self, tid: Tid) -> Option<usize> {
        let from = self.0.partition_point(|&(other, _)| other < tid);
        let &(found, place) = self.0.get(from)?;
        (found == tid).then_some(place)
    }
}
