//! What a thread waits for outside MPI, and how it got where it is. Every text comes from the
//! target, and is untrusted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Pid, Rank, Tid};

/// What a thread outside MPI waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SystemWait {
    /// A timer.
    Sleep,
    /// A lock within the process. `holder` is given only if it is certain.
    Lock {
        lock: Lock,
        holder: Option<Tid>,
    },
    /// The end of another thread.
    Join {
        thread: Option<Tid>,
    },
    ConditionVariable,
    Io {
        access: Access,
        /// `None` while the file is being opened.
        descriptor: Option<i32>,
        channel: Channel,
        /// The processes on this host that were seen to hold the other end.
        peers: Vec<Process>,
    },
    FileLock {
        path: Option<String>,
        holder: Option<Process>,
    },
    /// The end of any of these.
    Child {
        children: Vec<Process>,
    },
    /// A wait that no signal ends, usually for a disk or a file server. `syscall` is `None` in a
    /// page fault.
    Uninterruptible {
        syscall: Option<String>,
        path: Option<String>,
    },
    /// Other ranks or a GPU, in a call of PyTorch's such as `all_reduce`. The thread may spin.
    Torch {
        call: String,
        backend: Option<Backend>,
    },
    /// The next batch from the workers of a PyTorch data loader, which are among these.
    DataLoader {
        children: Vec<Pid>,
    },
    /// The other threads of an OpenMP team. The thread may spin.
    OpenMp(Construct),
    /// An object of Python's standard library. A pool's workers are among `children`.
    Python {
        object: PythonWait,
        children: Vec<Pid>,
    },
    /// A system call of which only the name is known.
    Other {
        syscall: String,
    },
}

/// Where a thread waits in OpenMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Construct {
    /// An explicit one, or that at the end of a loop, of `sections` or of `single`.
    Barrier,
    /// At the start of a critical section.
    Critical,
    Ordered,
    /// In `taskwait`, or at the end of a task group.
    Tasks,
    /// At the end of a parallel region, or between two.
    Team,
}

/// What a thread waits for in `threading`, `queue`, `concurrent.futures` or `multiprocessing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PythonWait {
    /// A lock or a semaphore.
    Lock,
    /// An event, a condition or a barrier.
    Event,
    QueueGet,
    QueuePut,
    QueueJoin,
    /// The tasks of an executor.
    Future,
    /// The tasks of a pool of `multiprocessing`.
    Pool,
}

/// The library in which a call of PyTorch's waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Gloo,
    Nccl,
    Cuda,
    /// The key-value store through which the ranks find each other.
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lock {
    Mutex,
    /// Python's global interpreter lock.
    Gil,
    ReadWrite,
    Semaphore,
    /// An `omp_lock_t`, or a critical section that could not be told from one.
    OpenMp,
    /// The mutex that a Fortran I/O statement holds from its start to its end.
    FortranUnit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    Open,
    Accept,
    Connect,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Pipe,
    Fifo {
        path: String,
    },
    /// `address` is the peer's, or its own if it listens.
    Socket {
        address: Option<String>,
    },
    /// Anything else, such as a terminal.
    File {
        path: String,
    },
}

/// The other party to a wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    /// Given if it is a rank of this job.
    pub rank: Option<Rank>,
}

/// Something about how a thread got where it is that its source line does not tell.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Circumstance {
    /// It handles a signal that stands for a fault, such as `SIGSEGV`.
    Crash {
        signal: String,
    },
    SignalHandler {
        signal: Option<String>,
    },
    /// A C++ exception was thrown and is not yet caught.
    Unwinding,
    /// It is in a C++ `catch` block.
    Catching,
    GarbageCollection,
    InterpreterShutdown,
    /// The process is in `exit`.
    ExitHandler,
    Destructor,
    /// It is inside an OpenMP critical section.
    Critical,
    /// While it was watched, child processes of its rank kept ending, and others were started.
    ReplacingChildren,
    /// The pool that it waits for has started a worker in place of one that ended.
    ReplacedWorker,
    /// While it was watched, it made this call, which tests for something or looks into a window,
    /// and returns at once.
    Polling {
        call: String,
    },
}

impl Circumstance {
    pub fn is_of_children(&self) -> bool {
        matches!(self, Self::ReplacingChildren | Self::ReplacedWorker)
    }
}

impl Lock {
    pub fn is_mutex(self) -> bool {
        matches!(self, Self::Mutex | Self::FortranUnit)
    }
}

impl SystemWait {
    /// The thread of the same rank that must act for the wait to end.
    pub fn awaited_thread(&self) -> Option<Tid> {
        match self {
            Self::Lock { holder: tid, .. } | Self::Join { thread: tid } => *tid,
            _ => None,
        }
    }

    /// Whether it is usually another thread of the same rank that ends the wait.
    pub fn is_between_threads(&self) -> bool {
        match self {
            Self::Python { object, children } => *object != PythonWait::Pool || children.is_empty(),
            Self::Lock { .. } | Self::Join { .. } | Self::ConditionVariable | Self::OpenMp(_) => {
                true
            }
            _ => false,
        }
    }

    /// The processes that were seen to be able to end the wait. There may be others.
    pub fn awaited_processes(&self) -> &[Process] {
        match self {
            Self::Io { peers: all, .. } | Self::Child { children: all } => all,
            Self::FileLock { holder, .. } => holder.as_slice(),
            _ => &[],
        }
    }
}
