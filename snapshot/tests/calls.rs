//! The table of MPI calls, where a slip would change what can be proved.

use mpiwhy_snapshot::SendMode;
use mpiwhy_snapshot::calls::{DataFlow, Kind, Properties, Scope, of};

fn assert_all(names: &str, holds: impl Fn(Properties) -> bool) {
    for name in names.split_whitespace() {
        assert!(holds(of(&format!("MPI_{name}"))), "{name}");
    }
}

#[test]
fn every_collective_blocks() {
    assert_all("Win_set_info Win_fence Win_free", |it| {
        it.blocks() && it.collective_scope() == Some(Scope::Window)
    });
    assert_all("File_read_ordered File_write_ordered File_sync", |it| {
        it.blocks() && it.collective_scope() == Some(Scope::File)
    });
}

#[test]
fn a_large_count_form_is_the_plain_call() {
    for name in ["MPI_Recv", "MPI_Allreduce", "MPI_Iallreduce"] {
        assert_ne!(of(name), Properties::default());
        assert_eq!(of(&format!("{name}_c")), of(name));
    }
}

#[test]
fn a_buffered_send_waits_for_nobody() {
    let call = of("MPI_Bsend");
    assert_eq!(call.kind, Kind::Send(SendMode::Buffered));
    assert!(!call.blocks() && !call.sends());
}

#[test]
fn a_call_that_only_makes_a_request_neither_blocks_nor_is_made_strict() {
    let names = "Isend Issend Send_init Ibcast Ibarrier Barrier_init Ineighbor_alltoall \
        Neighbor_alltoall_init";
    assert_all(names, |it| {
        it.starts.is_some() && it.kind == Kind::Other && !it.blocks() && !it.gets_strict_barrier()
    });
}

#[test]
fn only_what_needs_every_member_synchronizes() {
    let names = "Barrier Ibarrier Allreduce Iallreduce Allgather Alltoall Comm_split Finalize";
    assert_all(names, |it| {
        it.synchronizes() && !it.synchronizes_by_custom()
    });
    assert_all("Comm_dup", |it| {
        it.synchronizes() && it.synchronizes_by_custom()
    });
    let names = "Bcast Reduce Scan Allgatherv Alltoallv Reduce_scatter Barrier_init Comm_idup \
        Comm_split_type Comm_free Neighbor_alltoall Win_fence File_open Init";
    assert_all(names, |it| !it.synchronizes());
}

#[test]
fn a_rooted_collective_with_varying_counts_is_marked() {
    assert_eq!(of("MPI_Scatterv").data_flow(), Some(DataFlow::FromRoot));
    assert_eq!(of("MPI_Gatherv").data_flow(), Some(DataFlow::ToRoot));
    assert_all("Scatterv Gatherv", Properties::has_varying_counts);
    assert_all("Bcast Scatter Gather Reduce", |it| !it.has_varying_counts());
}

#[test]
fn calls_that_need_not_wait_for_a_whole_communicator_are_not_its_collectives() {
    let names = "Neighbor_allgather Comm_create_group Comm_free Comm_join \
        File_write_all_begin File_write_all_end";
    assert_all(names, |it| {
        let is_whole = matches!(
            it.collective_scope(),
            Some(Scope::Communicator | Scope::File)
        );
        it.blocks() && !is_whole && !it.gets_strict_barrier()
    });
}

#[test]
fn an_unlisted_call_returns_at_once() {
    assert_eq!(of("MPI_Comm_rank"), Properties::default());
    assert_eq!(of("Barrier"), Properties::default());
    assert_all("File_iwrite_all File_get_size", |it| {
        it.scope == Scope::File && it.does_file_io() && !it.blocks()
    });
}
