//! What the standard says of each MPI call. To add a call, add its row in `table.rs`.

mod table;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::{Call, SendMode};

/// What is known of a call. The default is for one that returns at once and means nothing to us.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    pub timing: Timing,
    pub kind: Kind,
    pub scope: Scope,
    flags: u16,
    /// Those of the C binding, up to the last one of interest.
    pub parameters: &'static [Parameter],
    /// For a nonblocking or persistent form, whose own kind is `Other`, that of its request.
    pub starts: Option<Kind>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    /// It can wait for another process.
    Blocks,
    /// It returns at once, and programs loop around it in order to wait.
    Polls,
    #[default]
    Returns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    Init,
    Finalize,
    Send(SendMode),
    Receive,
    /// It receives a message that a probe has already taken.
    MatchedReceive,
    SendReceive,
    Probe,
    /// It waits or tests for every one of its requests.
    CompleteAll,
    CompleteAny,
    /// It waits until the messages of earlier buffered sends have left an attached buffer.
    EmptyBuffer,
    /// Every process in its scope must make the call.
    Collective(DataFlow),
    /// It opens or closes an epoch at the origin.
    AccessEpoch,
    /// It closes an epoch at the target.
    ExposureEpoch,
    Lock,
    LockAll,
    /// It completes the transfers under a lock, and may release the lock.
    Flush,
    /// It fetches from a window, or brings the local copy of one up to date.
    WindowRead,
    #[default]
    Other,
}

/// Which way a collective passes the program's buffers between its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataFlow {
    NoData,
    FromRoot,
    ToRoot,
    AllToAll,
    /// From each member to the higher ones.
    Prefix,
}

/// The processes that a call involves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// The call itself names no others.
    #[default]
    Process,
    World,
    Communicator,
    /// A member's neighbours in a communicator's topology.
    Neighbours,
    /// A group that need not be a whole communicator.
    Group,
    Window,
    File,
}

/// Whom a collective involves, if not simply the members of its communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partnership {
    Neighbours,
    /// The members of the group that it is given.
    Group,
    /// Its communicator and another, whose leaders name each other.
    Leaders,
    /// Its communicator and whichever other uses the same port, perhaps in another job.
    Port,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// One that says nothing about the wait.
    Other,
    Comm,
    CommPointer,
    /// The one on which a leader seeks the other, which is the `Source`.
    PeerComm,
    /// A group.
    Members,
    Window,
    WindowPointer,
    File,
    FilePointer,
    Root,
    SendCount,
    SendType,
    Dest,
    SendTag,
    RecvCount,
    RecvType,
    Source,
    RecvTag,
    /// Of both directions.
    SharedCount,
    SharedType,
    Request,
    RequestCount,
    Requests,
}

/// The name of a large-count form without its `_c`. The two forms match each other.
pub fn plain(name: &str) -> &str {
    name.strip_suffix("_c").unwrap_or(name)
}

/// Whether a call does not show that MPI has been started, by `MPI_Init` or in a session.
pub fn may_precede_init(name: &str) -> bool {
    let starts = "Initialized Finalized Get_version Get_library_version Abi_ T_ Info_ Errhandler_ \
        Error_ Add_error_ Remove_error_ Wtime Wtick";
    let name = name.strip_prefix("MPI_").unwrap_or(name);
    starts.split(' ').any(|start| name.starts_with(start))
}

/// Looks up a call by its name in C, such as `MPI_Bcast`, `MPI_Bcast_c` or `MPI_Ibcast`.
pub fn of(name: &str) -> Properties {
    type ByName = HashMap<String, Properties, foldhash::fast::FixedState>;
    static BY_NAME: LazyLock<ByName> = LazyLock::new(|| every_form().collect());
    match BY_NAME.get(plain(name)) {
        Some(&found) => found,
        // Any call on a file may wait for the file system, listed or not.
        None if name.starts_with("MPI_File_") => Properties {
            scope: Scope::File,
            flags: table::FILE_IO,
            ..Properties::default()
        },
        None => Properties::default(),
    }
}

fn every_form() -> impl Iterator<Item = (String, Properties)> {
    let mut forms = Vec::new();
    for &(names, timing, kind, scope, flags, parameters) in table::TABLE {
        let own = Properties {
            timing,
            kind,
            scope,
            flags,
            parameters,
            starts: None,
        };
        let starter = |flags| Properties {
            scope,
            flags,
            starts: Some(kind),
            ..Properties::default()
        };
        for name in names.split_whitespace() {
            forms.push((format!("MPI_{name}"), own));
            if own.has(table::NONBLOCKING) {
                let name = format!("MPI_I{}", name.to_ascii_lowercase());
                forms.push((name, starter(flags & table::SYNCHRONIZES)));
            }
            // The standard lets a persistent collective's setup wait, but no proof rests on that.
            if own.has(table::PERSISTENT) {
                forms.push((format!("MPI_{name}_init"), starter(0)));
            }
        }
    }
    forms.into_iter()
}

impl Properties {
    fn has(self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    pub fn blocks(self) -> bool {
        self.timing == Timing::Blocks
    }

    pub fn polls(self) -> bool {
        self.timing == Timing::Polls
    }

    /// Whether a loop that waits for a value in a window may consist of such calls.
    pub fn may_poll_a_window(self) -> bool {
        use Kind::*;
        matches!(self.kind, WindowRead | Flush | Lock | LockAll)
    }

    /// Whether it posts a send and waits for it.
    pub fn sends(self) -> bool {
        self.blocks() && matches!(self.kind, Kind::Send(_) | Kind::SendReceive)
    }

    /// Whether it posts a receive and waits for it.
    pub fn receives(self) -> bool {
        matches!(self.kind, Kind::Receive | Kind::SendReceive)
    }

    /// Whether it is Wait, Test or one of their variants.
    pub fn completes_requests(self) -> bool {
        matches!(self.kind, Kind::CompleteAll | Kind::CompleteAny)
    }

    /// Whether it waits for buffered sends, if any are pending. Finalize does that first.
    pub fn empties_a_buffer(self) -> bool {
        matches!(self.kind, Kind::EmptyBuffer | Kind::Finalize)
    }

    /// For a blocking collective, the processes that must all make the call.
    pub fn collective_scope(self) -> Option<Scope> {
        matches!(self.kind, Kind::Collective(_)).then_some(self.scope)
    }

    /// For a blocking collective of a whole communicator, the way in which it moves data, if any.
    pub fn data_flow(self) -> Option<DataFlow> {
        match (self.kind, self.scope) {
            (Kind::Collective(flow), Scope::Communicator) if flow != DataFlow::NoData => Some(flow),
            _ => None,
        }
    }

    /// For a blocking collective, or a call that makes a request for one.
    pub fn partnership(self) -> Option<Partnership> {
        match self.scope {
            Scope::Neighbours => Some(Partnership::Neighbours),
            Scope::Group => Some(Partnership::Group),
            _ if self.has(table::LEADERS) => Some(Partnership::Leaders),
            _ => self.has(table::PORT).then_some(Partnership::Port),
        }
    }

    /// Whether `--strict` puts a barrier before it.
    pub fn gets_strict_barrier(self) -> bool {
        self.data_flow().is_some()
    }

    /// Whether no member can finish it before every member has begun, unless it moves zero bytes.
    pub fn synchronizes(self) -> bool {
        self.has(table::SYNCHRONIZES | table::SYNCHRONIZES_BY_CUSTOM)
    }

    /// Whether that is so in the libraries that we know, though the standard does not ask for it.
    pub fn synchronizes_by_custom(self) -> bool {
        self.has(table::SYNCHRONIZES_BY_CUSTOM)
    }

    /// Whether that is all that it does, so that it has no transfer that could take long.
    pub fn is_barrier(self) -> bool {
        self.has(table::BARRIER)
    }

    /// Whether members may pass different counts, so that some need no data from some others.
    pub fn has_varying_counts(self) -> bool {
        self.has(table::VARYING_COUNTS)
    }

    /// Whether it runs the program's functions for copying or deleting attributes. Unlike a
    /// reduction operator, those may communicate.
    pub fn runs_attribute_callbacks(self) -> bool {
        self.has(table::CALLBACKS)
    }

    /// Whether its members may wait for the launcher too, whose messages we cannot see.
    pub fn goes_through_launcher(self) -> bool {
        self.has(table::THROUGH_LAUNCHER)
    }

    /// Whether it starts processes, and waits for them to get through Init.
    pub fn spawns(self) -> bool {
        self.goes_through_launcher() && !self.frees()
    }

    /// Whether it frees its communicator, window or file.
    pub fn frees(self) -> bool {
        self.has(table::FREES)
    }

    /// Whether it may wait for the file system.
    pub fn does_file_io(self) -> bool {
        self.has(table::FILE_IO)
    }

    /// Whether it may return as soon as one of the requests that it waits for fails.
    pub fn ends_on_error(self) -> bool {
        self.has(table::ENDS_ON_ERROR)
    }
}

impl Call {
    pub fn properties(&self) -> Properties {
        of(&self.name)
    }
}
