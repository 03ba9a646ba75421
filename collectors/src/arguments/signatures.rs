//! Which argument is which, in the C binding of each call that can wait.

use crate::name_patterns;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parameter {
    /// One that says nothing about the wait.
    Other,
    Comm,
    CommPointer,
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

use Parameter::{Other as X, *};

/// The first row that names a call applies. Trailing parameters of no interest are left out.
#[rustfmt::skip]
const SIGNATURES: &[(&str, &[Parameter])] = &[
    ("Send Ssend Rsend Bsend", &[X, SendCount, SendType, Dest, SendTag, Comm]),
    ("Recv", &[X, RecvCount, RecvType, Source, RecvTag, Comm]),
    ("Mrecv", &[X, RecvCount, RecvType]),
    ("Sendrecv", &[X, SendCount, SendType, Dest, SendTag,
                   X, RecvCount, RecvType, Source, RecvTag, Comm]),
    ("Sendrecv_replace", &[X, SharedCount, SharedType, Dest, SendTag, Source, RecvTag, Comm]),
    ("Probe Mprobe Iprobe Improbe", &[Source, RecvTag, Comm]),
    ("Wait Test", &[Request]),
    ("Waitall Waitany Waitsome Testall Testany Testsome", &[RequestCount, Requests]),
    ("Bcast", &[X, X, X, Root, Comm]),
    ("Gather Scatter", &[X, X, X, X, X, X, Root, Comm]),
    ("Gatherv Scatterv", &[X, X, X, X, X, X, X, Root, Comm]),
    ("Allgather Alltoall Neighbor_allgather Neighbor_alltoall", &[X, X, X, X, X, X, Comm]),
    ("Allgatherv Neighbor_allgatherv", &[X, X, X, X, X, X, X, Comm]),
    ("Alltoallv Alltoallw Neighbor_alltoallv Neighbor_alltoallw", &[X, X, X, X, X, X, X, X, Comm]),
    ("Reduce", &[X, X, X, X, X, Root, Comm]),
    ("Allreduce Reduce_scatter Reduce_scatter_block Scan Exscan", &[X, X, X, X, X, Comm]),
    ("Barrier Comm_dup Comm_dup_with_info Comm_split Comm_split_type Comm_create \
      Comm_create_group Intercomm_create Intercomm_merge Cart_create Cart_sub Graph_create \
      Dist_graph_create Dist_graph_create_adjacent File_open", &[Comm]),
    ("Comm_free Comm_disconnect", &[CommPointer]),
    ("Comm_accept Comm_connect", &[X, X, Root, Comm]),
    ("Comm_spawn", &[X, X, X, X, Root, Comm]),
    ("Comm_spawn_multiple", &[X, X, X, X, X, Root, Comm]),
    ("Win_create", &[X, X, X, X, Comm]),
    ("Win_create_dynamic", &[X, Comm]),
    ("Win_allocate Win_allocate_shared", &[X, X, X, Comm]),
    ("Win_free", &[WindowPointer]),
    ("Win_complete Win_wait Win_test Win_unlock_all Win_flush_all Win_flush_local_all \
      Win_set_info", &[Window]),
    ("Win_fence Win_lock_all Win_unlock Win_flush Win_flush_local", &[X, Window]),
    ("Win_start", &[X, X, Window]),
    ("Win_lock", &[X, X, X, Window]),
    ("File_close", &[FilePointer]),
    ("File_set_* File_preallocate File_sync File_seek_shared File_read* File_write*", &[File]),
];

pub(super) fn of(call: &str) -> Option<&'static [Parameter]> {
    let bare = call.strip_prefix("MPI_")?;
    let mut rows = SIGNATURES.iter();
    let (_, parameters) = rows.find(|(calls, _)| name_patterns::matches(calls, bare))?;
    Some(parameters)
}
