//! The one table of MPI calls. A call that is not here is taken to return at once.

use super::DataFlow::*;
use super::Kind::{self, Other, *};
use super::Parameter::{self, File as Fh, Other as X, Window as Win, *};
use super::Scope::{self, File, Window, *};
use super::Timing::{self, *};
use crate::SendMode::*;

/// It has a nonblocking form, as `MPI_Isend` is of `MPI_Send`.
pub const NONBLOCKING: u16 = 1;
/// It has a persistent form, as `MPI_Send_init` is of `MPI_Send`.
pub const PERSISTENT: u16 = 1 << 1;
const FORMS: u16 = NONBLOCKING | PERSISTENT;
// The methods of `Properties` say what these mean.
pub const SYNCHRONIZES: u16 = 1 << 2;
pub const SYNCHRONIZES_BY_CUSTOM: u16 = 1 << 3;
pub const VARYING_COUNTS: u16 = 1 << 4;
pub const CALLBACKS: u16 = 1 << 5;
pub const FREES: u16 = 1 << 6;
pub const FILE_IO: u16 = 1 << 7;
pub const ENDS_ON_ERROR: u16 = 1 << 8;
pub const BARRIER: u16 = 1 << 9;
pub const THROUGH_LAUNCHER: u16 = 1 << 10;
// These two are kinds of `Partnership`.
pub const LEADERS: u16 = 1 << 14;
pub const PORT: u16 = 1 << 15;

/// The names without `MPI_`, then the fields of [`Properties`](super::Properties).
pub type Row = (&'static str, Timing, Kind, Scope, u16, &'static [Parameter]);

const SEND: &[Parameter] = &[X, SendCount, SendType, Dest, SendTag, Comm];

#[rustfmt::skip]
pub const TABLE: &[Row] = &[
    ("Init Init_thread",  Blocks, Init,     World, 0, &[]),
    ("Finalize",          Blocks, Finalize, World, SYNCHRONIZES | CALLBACKS, &[]),
    ("Session_init",      Blocks, Other,    Process, 0, &[]),
    ("Session_finalize",  Blocks, Other,    Process, CALLBACKS, &[]),

    ("Send",             Blocks,  Send(Standard),    Communicator, FORMS, SEND),
    ("Ssend",            Blocks,  Send(Synchronous), Communicator, FORMS, SEND),
    ("Rsend",            Blocks,  Send(Ready),       Communicator, FORMS, SEND),
    ("Bsend",            Returns, Send(Buffered),    Communicator, FORMS, SEND),
    ("Recv",             Blocks,  Receive,           Communicator, FORMS, &[X, RecvCount, RecvType, Source, RecvTag, Comm]),
    ("Mrecv",            Blocks,  MatchedReceive,    Communicator, NONBLOCKING, &[X, RecvCount, RecvType]),
    ("Sendrecv",         Blocks,  SendReceive,       Communicator, NONBLOCKING, &[X, SendCount, SendType, Dest, SendTag, X, RecvCount, RecvType, Source, RecvTag, Comm]),
    ("Sendrecv_replace", Blocks,  SendReceive,       Communicator, NONBLOCKING, &[X, SharedCount, SharedType, Dest, SendTag, Source, RecvTag, Comm]),
    ("Probe Mprobe",     Blocks,  Probe,             Communicator, 0, &[Source, RecvTag, Comm]),
    ("Iprobe Improbe",   Polls,   Probe,             Communicator, 0, &[Source, RecvTag, Comm]),

    ("Wait",                       Blocks, CompleteAll, Process, 0, &[Request]),
    ("Waitall",                    Blocks, CompleteAll, Process, ENDS_ON_ERROR, &[RequestCount, Requests]),
    ("Waitany Waitsome",           Blocks, CompleteAny, Process, 0, &[RequestCount, Requests]),
    ("Test",                       Polls,  CompleteAll, Process, 0, &[Request]),
    ("Testall",                    Polls,  CompleteAll, Process, 0, &[RequestCount, Requests]),
    ("Testany Testsome",           Polls,  CompleteAny, Process, 0, &[RequestCount, Requests]),
    ("Request_get_status",         Polls,  Other,       Process, 0, &[]),

    ("Buffer_detach Buffer_flush Session_detach_buffer Session_flush_buffer",
                                             Blocks, EmptyBuffer, Process, 0, &[]),
    ("Comm_detach_buffer Comm_flush_buffer", Blocks, EmptyBuffer, Communicator, 0, &[Comm]),

    ("Barrier",              Blocks, Collective(NoData),   Communicator, FORMS | SYNCHRONIZES | BARRIER, &[Comm]),
    ("Bcast",                Blocks, Collective(FromRoot), Communicator, FORMS, &[X, X, X, Root, Comm]),
    ("Scatter",              Blocks, Collective(FromRoot), Communicator, FORMS, &[X, X, X, X, X, X, Root, Comm]),
    ("Scatterv",             Blocks, Collective(FromRoot), Communicator, FORMS | VARYING_COUNTS, &[X, X, X, X, X, X, X, Root, Comm]),
    ("Gather",               Blocks, Collective(ToRoot),   Communicator, FORMS, &[X, X, X, X, X, X, Root, Comm]),
    ("Gatherv",              Blocks, Collective(ToRoot),   Communicator, FORMS | VARYING_COUNTS, &[X, X, X, X, X, X, X, Root, Comm]),
    ("Reduce",               Blocks, Collective(ToRoot),   Communicator, FORMS, &[X, X, X, X, X, Root, Comm]),
    ("Allgather Alltoall",   Blocks, Collective(AllToAll), Communicator, FORMS | SYNCHRONIZES, &[X, X, X, X, X, X, Comm]),
    ("Allgatherv",           Blocks, Collective(AllToAll), Communicator, FORMS | VARYING_COUNTS, &[X, X, X, X, X, X, X, Comm]),
    ("Alltoallv Alltoallw",  Blocks, Collective(AllToAll), Communicator, FORMS | VARYING_COUNTS, &[X, X, X, X, X, X, X, X, Comm]),
    ("Allreduce",            Blocks, Collective(AllToAll), Communicator, FORMS | SYNCHRONIZES, &[X, X, X, X, X, Comm]),
    ("Reduce_scatter",       Blocks, Collective(AllToAll), Communicator, FORMS | VARYING_COUNTS, &[X, X, X, X, X, Comm]),
    ("Reduce_scatter_block", Blocks, Collective(AllToAll), Communicator, FORMS, &[X, X, X, X, X, Comm]),
    ("Scan Exscan",          Blocks, Collective(Prefix),   Communicator, FORMS, &[X, X, X, X, X, Comm]),

    ("Neighbor_allgather Neighbor_alltoall",  Blocks, Collective(AllToAll), Neighbours, FORMS, &[X, X, X, X, X, X, Comm]),
    ("Neighbor_allgatherv",                   Blocks, Collective(AllToAll), Neighbours, FORMS | VARYING_COUNTS, &[X, X, X, X, X, X, X, Comm]),
    ("Neighbor_alltoallv Neighbor_alltoallw", Blocks, Collective(AllToAll), Neighbours, FORMS | VARYING_COUNTS, &[X, X, X, X, X, X, X, X, Comm]),

    ("Comm_dup Comm_dup_with_info", Blocks, Collective(NoData), Communicator, SYNCHRONIZES_BY_CUSTOM | CALLBACKS, &[Comm]),
    ("Comm_split",                  Blocks, Collective(NoData), Communicator, SYNCHRONIZES, &[Comm]),
    ("Comm_split_type Comm_create Intercomm_merge Cart_create Cart_sub \
      Graph_create Dist_graph_create Dist_graph_create_adjacent",
                                    Blocks, Collective(NoData), Communicator, 0, &[Comm]),
    ("Intercomm_create",            Blocks, Collective(NoData), Communicator, LEADERS, &[Comm, Root, PeerComm, Source, RecvTag]),
    ("Comm_accept Comm_connect",    Blocks, Collective(NoData), Communicator, PORT, &[X, X, Root, Comm]),
    ("Comm_create_group",           Blocks, Collective(NoData), Group, 0, &[Comm, Members, RecvTag]),
    ("Comm_create_from_group Intercomm_create_from_groups",
                                    Blocks, Collective(NoData), Group, 0, &[]),
    ("Comm_spawn",          Blocks, Collective(NoData), Communicator, THROUGH_LAUNCHER, &[X, X, X, X, Root, Comm]),
    ("Comm_spawn_multiple", Blocks, Collective(NoData), Communicator, THROUGH_LAUNCHER, &[X, X, X, X, X, Root, Comm]),
    ("Comm_disconnect",     Blocks, Collective(NoData), Communicator, THROUGH_LAUNCHER | FREES | CALLBACKS, &[CommPointer]),
    // The standard calls these collective, but a library may free a communicator alone, and
    // Comm_join waits for a process of another job.
    ("Comm_free",                   Blocks, Other, Communicator, FREES | CALLBACKS, &[CommPointer]),
    ("Comm_join",                   Blocks, Other, Process, 0, &[]),

    ("Win_create",                       Blocks, Collective(NoData), Communicator, 0, &[X, X, X, X, Comm]),
    ("Win_create_dynamic",               Blocks, Collective(NoData), Communicator, 0, &[X, Comm]),
    ("Win_allocate Win_allocate_shared", Blocks, Collective(NoData), Communicator, 0, &[X, X, X, Comm]),
    ("Win_fence",                        Blocks, Collective(NoData), Window, 0, &[X, Win]),
    ("Win_set_info",                     Blocks, Collective(NoData), Window, 0, &[Win]),
    ("Win_free",                         Blocks, Collective(NoData), Window, FREES | CALLBACKS, &[WindowPointer]),
    ("Win_start",                        Blocks, AccessEpoch,        Window, 0, &[X, X, Win]),
    ("Win_complete",                     Blocks, AccessEpoch,        Window, 0, &[Win]),
    ("Win_wait",                         Blocks, ExposureEpoch,      Window, 0, &[Win]),
    ("Win_test",                         Polls,  ExposureEpoch,      Window, 0, &[Win]),
    ("Win_lock",                         Blocks, Lock,               Window, 0, &[X, X, X, Win]),
    ("Win_lock_all",                     Blocks, LockAll,            Window, 0, &[X, Win]),
    ("Win_unlock Win_flush Win_flush_local",             Blocks, Flush, Window, 0, &[X, Win]),
    ("Win_unlock_all Win_flush_all Win_flush_local_all", Blocks, Flush, Window, 0, &[Win]),
    ("Get Rget Get_accumulate Rget_accumulate Fetch_and_op Compare_and_swap Win_sync",
                                         Returns, WindowRead,        Window, 0, &[]),

    ("File_open",  Blocks, Collective(NoData), Communicator, FILE_IO, &[Comm]),
    ("File_close", Blocks, Collective(NoData), File, FILE_IO | FREES, &[FilePointer]),
    ("File_set_view File_set_size File_set_info File_set_atomicity File_preallocate File_sync \
      File_seek_shared File_read_all File_read_at_all File_read_ordered File_write_all \
      File_write_at_all File_write_ordered",
                   Blocks, Collective(NoData), File, FILE_IO, &[Fh]),
    ("File_read File_read_at File_read_shared File_write File_write_at File_write_shared",
                   Blocks, Other, File, FILE_IO, &[Fh]),
    // Either half of a split collective may do the waiting, so ranks in different halves may be in
    // one operation. Taking each for a collective of its own would fake a deadlock.
    ("File_read_all_begin File_read_at_all_begin File_read_ordered_begin File_write_all_begin \
      File_write_at_all_begin File_write_ordered_begin File_read_all_end File_read_at_all_end \
      File_read_ordered_end File_write_all_end File_write_at_all_end File_write_ordered_end",
                   Blocks, Other, File, FILE_IO, &[Fh]),
];
