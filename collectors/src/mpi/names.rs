//! The standard's names for MPI functions, and which of them can wait for another rank.

/// Every call that can wait for another process. A name that ends in `*` is a prefix.
const BLOCKING: &str = "Send Ssend Rsend Recv Mrecv Sendrecv Sendrecv_replace Probe Mprobe \
    Wait Waitall Waitany Waitsome Buffer_detach Buffer_flush Barrier Bcast Gather Gatherv Scatter \
    Scatterv Allgather Allgatherv Alltoall Alltoallv Alltoallw Reduce Allreduce Reduce_scatter \
    Reduce_scatter_block Scan Exscan Neighbor_* Comm_dup Comm_dup_with_info Comm_split \
    Comm_split_type Comm_create Comm_create_group Comm_create_from_group Comm_free Comm_accept \
    Comm_connect Comm_disconnect Comm_join Comm_spawn Comm_spawn_multiple Intercomm_* Cart_create \
    Cart_sub Graph_create Dist_graph_create Dist_graph_create_adjacent Win_create \
    Win_create_dynamic Win_allocate Win_allocate_shared Win_free Win_fence Win_start Win_complete \
    Win_wait Win_lock Win_lock_all Win_unlock Win_unlock_all Win_flush* File_open File_close \
    File_set_view File_set_size File_set_info File_set_atomicity File_preallocate File_sync \
    File_seek_shared File_read* File_write* Init Init_thread Finalize Session_init \
    Session_finalize";

/// Calls that return at once, and that programs loop around in order to wait.
const POLLING: &str = "Test Testall Testany Testsome Iprobe Improbe Request_get_status Win_test";

/// Calls that every member of a communicator must make. Left out are those that need only some:
/// the neighbourhood collectives and `MPI_Comm_create_group`.
const COLLECTIVES: &str = "Allgather Allgatherv Allreduce Alltoall Alltoallv Alltoallw Barrier \
    Bcast Exscan Gather Gatherv Reduce Reduce_scatter Reduce_scatter_block Scan Scatter Scatterv \
    Cart_create Cart_sub Comm_create Comm_dup Comm_dup_with_info Comm_split Comm_split_type \
    Dist_graph_create Dist_graph_create_adjacent Graph_create Intercomm_create Intercomm_merge \
    File_open Win_allocate Win_allocate_shared Win_create Win_create_dynamic";

/// Calls that run the program's functions for copying or deleting attributes. Unlike a reduction
/// operator, those may communicate.
const ATTRIBUTE_CALLERS: &str =
    "Comm_dup Comm_dup_with_info Comm_free Comm_disconnect Win_free Finalize Session_finalize";

/// Inner functions that an entry point jumps to, leaving no frame of its own.
const TAIL_CALLED: [(&str, &str); 3] = [
    ("ompi_mpi_finalize", "MPI_Finalize"),
    ("ompi_mpi_init", "MPI_Init"),
    ("mca_pml_base_bsend_detach", "MPI_Buffer_detach"),
];

fn lists(list: &str, call: &str) -> bool {
    // A ledger may name the large-count form.
    let bare = call.strip_suffix("_c").unwrap_or(call).strip_prefix("MPI_");
    bare.is_some_and(|bare| crate::name_patterns::matches(list, bare))
}

pub(crate) fn is_blocking(call: &str) -> bool {
    lists(BLOCKING, call)
}

pub(crate) fn is_polling(call: &str) -> bool {
    lists(POLLING, call)
}

pub(crate) fn is_collective(call: &str) -> bool {
    lists(COLLECTIVES, call)
}

pub(crate) fn runs_attribute_callbacks(call: &str) -> bool {
    lists(ATTRIBUTE_CALLERS, call)
}

/// The C name of the function that `symbol` is an entry to, in any binding.
pub(crate) fn standard_name(symbol: &str) -> Option<String> {
    let symbol = symbol.split('.').next()?.to_ascii_lowercase();
    if let Some((_, call)) = TAIL_CALLED.iter().find(|(inner, _)| *inner == symbol) {
        return Some((*call).to_owned());
    }
    let mut prefixes = ["mpi_", "pmpi_", "pmpir_"].into_iter();
    let bare = prefixes
        .find_map(|prefix| symbol.strip_prefix(prefix))
        .or_else(|| symbol.strip_prefix("ompi_")?.strip_suffix("_f"))?;
    let mut bare = bare.trim_end_matches('_');
    for binding in ["_large", "_f08ts", "_f08", "_fts", "_f", "_cptr", "_c"] {
        bare = bare.strip_suffix(binding).unwrap_or(bare);
    }
    let (initial, rest) = bare.split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", initial.to_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_binding_has_the_same_name() {
        let symbols = "MPI_Comm_dup PMPI_Comm_dup MPI_COMM_DUP mpi_comm_dup_ pmpi_comm_dup__ \
            mpi_comm_dup_f08_ pmpir_comm_dup_f08ts_ ompi_comm_dup_f MPI_Comm_dup_c";
        for symbol in symbols.split(' ') {
            assert_eq!(
                standard_name(symbol).as_deref(),
                Some("MPI_Comm_dup"),
                "{symbol}"
            );
        }
        for symbol in ["ompi_comm_nextcid", "MPIR_Wait", "mpi_", "main"] {
            assert_eq!(standard_name(symbol), None);
        }
    }

    #[test]
    fn a_call_that_returns_at_once_is_not_blocking() {
        assert!(is_blocking("MPI_File_write_at_all") && is_blocking("MPI_Init"));
        assert!(!is_blocking("MPI_Iprobe") && !is_blocking("MPI_Send_init"));
    }
}
