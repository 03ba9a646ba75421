//! The collectives along a topology's edges.

use super::arguments::{Block, Blocks};
use crate::abi::DatatypeHandle;
use crate::collective::Job;
use crate::comm::Comm;
use crate::error::{Result, Side};
use crate::memory::{Array, Pointer};
use crate::region::Region;
use crate::topology::Topology;

collectives! {
    fn MPI_Neighbor_allgather MPI_Neighbor_allgather_c,
        MPI_Ineighbor_allgather MPI_Ineighbor_allgather_c,
        MPI_Neighbor_allgather_init MPI_Neighbor_allgather_init_c
    (comm, own: Pointer, own_count: Count, own_type: DatatypeHandle,
        all: Pointer, count: Count, datatype: DatatypeHandle) {
        let own = Block::new(own, own_count, own_type);
        exchange(comm, &|_| own.region(), &Blocks::even(all, count, datatype))
    }

    fn MPI_Neighbor_allgatherv MPI_Neighbor_allgatherv_c,
        MPI_Ineighbor_allgatherv MPI_Ineighbor_allgatherv_c,
        MPI_Neighbor_allgatherv_init MPI_Neighbor_allgatherv_init_c
    (comm, own: Pointer, own_count: Count, own_type: DatatypeHandle,
        all: Pointer, counts: Array<Count>, starts: Array<Count>, datatype: DatatypeHandle) {
        let own = Block::new(own, own_count, own_type);
        exchange(comm, &|_| own.region(), &Blocks::listed(all, counts, starts, datatype))
    }

    fn MPI_Neighbor_alltoall MPI_Neighbor_alltoall_c,
        MPI_Ineighbor_alltoall MPI_Ineighbor_alltoall_c,
        MPI_Neighbor_alltoall_init MPI_Neighbor_alltoall_init_c
    (comm, outgoing: Pointer, send_count: Count, send_type: DatatypeHandle,
        incoming: Pointer, count: Count, datatype: DatatypeHandle) {
        let outgoing = Blocks::even(outgoing, send_count, send_type);
        exchange(comm, &|edge| outgoing.region(edge), &Blocks::even(incoming, count, datatype))
    }

    fn MPI_Neighbor_alltoallv MPI_Neighbor_alltoallv_c,
        MPI_Ineighbor_alltoallv MPI_Ineighbor_alltoallv_c,
        MPI_Neighbor_alltoallv_init MPI_Neighbor_alltoallv_init_c
    (comm, outgoing: Pointer, send_counts: Array<Count>, send_starts: Array<Count>,
        send_type: DatatypeHandle,
        incoming: Pointer, counts: Array<Count>, starts: Array<Count>, datatype: DatatypeHandle) {
        let outgoing = Blocks::listed(outgoing, send_counts, send_starts, send_type);
        let incoming = Blocks::listed(incoming, counts, starts, datatype);
        exchange(comm, &|edge| outgoing.region(edge), &incoming)
    }

    fn MPI_Neighbor_alltoallw MPI_Neighbor_alltoallw_c,
        MPI_Ineighbor_alltoallw MPI_Ineighbor_alltoallw_c,
        MPI_Neighbor_alltoallw_init MPI_Neighbor_alltoallw_init_c
    (comm, outgoing: Pointer, send_counts: Array<Count>, send_starts: Array<i64>,
        send_types: Array<DatatypeHandle>,
        incoming: Pointer, counts: Array<Count>, starts: Array<i64>,
        datatypes: Array<DatatypeHandle>) {
        let outgoing = Blocks::typed(outgoing, send_counts, send_starts, send_types);
        let incoming = Blocks::typed(incoming, counts, starts, datatypes);
        exchange(comm, &|edge| outgoing.region(edge), &incoming)
    }
}

/// Gives the block for the edge with this index.
type BlockFor<'a> = &'a dyn Fn(usize) -> Result<Region>;

fn exchange(comm: &Comm, outgoing: BlockFor<'_>, incoming: &Blocks) -> Result<Job> {
    let neighbours = comm.neighbours()?;
    // In a grid, what goes down an axis comes in from above. That matters on a periodic axis of
    // one or two ranks, where both neighbours are the same.
    let is_grid = matches!(comm.topology.as_deref(), Some(Topology::Cartesian(_)));
    let incoming = edges(&neighbours.sources, is_grid, &|edge| incoming.region(edge));
    let incoming = Side::Receive.blame(incoming)?;
    let outgoing = Side::Send.blame(edges(&neighbours.destinations, false, outgoing))?;
    Ok(Job::new(None, move |plan| {
        let outgoing: Vec<_> = (outgoing.iter())
            .map(|(peer, block)| (*peer, plan.input(block)))
            .collect();
        let incoming: Vec<_> = (incoming.iter())
            .map(|(peer, block)| (*peer, plan.output(block)))
            .collect();
        plan.exchange_with(&outgoing, &incoming);
    }))
}

/// Each peer with its block, leaving out `MPI_PROC_NULL`.
fn edges(
    peers: &[Option<usize>],
    swap_pairs: bool,
    block: BlockFor<'_>,
) -> Result<Vec<(usize, Region)>> {
    let order = (0..peers.len()).map(|edge| edge ^ usize::from(swap_pairs));
    let present = order.filter_map(|edge| Some((peers[edge]?, edge)));
    present
        .map(|(peer, edge)| Ok((peer, block(edge)?)))
        .collect()
}
