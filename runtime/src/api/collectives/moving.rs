//! The collectives that move data unchanged.

use std::ffi::c_int;

use super::arguments::{Block, Blocks};
use crate::abi::DatatypeHandle;
use crate::collective::{Job, Root};
use crate::comm::Comm;
use crate::error::{Result, Side};
use crate::memory::{Array, Pointer};
use crate::region::Region;

collectives! {
    fn MPI_Bcast MPI_Bcast_c, MPI_Ibcast MPI_Ibcast_c, MPI_Bcast_init MPI_Bcast_init_c
    (comm, data: Pointer, count: Count, datatype: DatatypeHandle, root: c_int) {
        broadcast(comm, root, &Block::new(data, count, datatype))
    }

    fn MPI_Gather MPI_Gather_c, MPI_Igather MPI_Igather_c, MPI_Gather_init MPI_Gather_init_c
    (comm, own: Pointer, own_count: Count, own_type: DatatypeHandle,
        all: Pointer, count: Count, datatype: DatatypeHandle, root: c_int) {
        let all = Blocks::even(all, count, datatype);
        gather(comm, root, &Block::new(own, own_count, own_type), &all)
    }

    fn MPI_Gatherv MPI_Gatherv_c, MPI_Igatherv MPI_Igatherv_c, MPI_Gatherv_init MPI_Gatherv_init_c
    (comm, own: Pointer, own_count: Count, own_type: DatatypeHandle,
        all: Pointer, counts: Array<Count>, starts: Array<Count>, datatype: DatatypeHandle,
        root: c_int) {
        let all = Blocks::listed(all, counts, starts, datatype);
        gather(comm, root, &Block::new(own, own_count, own_type), &all)
    }

    fn MPI_Scatter MPI_Scatter_c, MPI_Iscatter MPI_Iscatter_c, MPI_Scatter_init MPI_Scatter_init_c
    (comm, all: Pointer, count: Count, datatype: DatatypeHandle,
        own: Pointer, own_count: Count, own_type: DatatypeHandle, root: c_int) {
        let all = Blocks::even(all, count, datatype);
        scatter(comm, root, &all, &Block::new(own, own_count, own_type))
    }

    fn MPI_Scatterv MPI_Scatterv_c, MPI_Iscatterv MPI_Iscatterv_c,
        MPI_Scatterv_init MPI_Scatterv_init_c
    (comm, all: Pointer, counts: Array<Count>, starts: Array<Count>, datatype: DatatypeHandle,
        own: Pointer, own_count: Count, own_type: DatatypeHandle, root: c_int) {
        let all = Blocks::listed(all, counts, starts, datatype);
        scatter(comm, root, &all, &Block::new(own, own_count, own_type))
    }

    fn MPI_Allgather MPI_Allgather_c, MPI_Iallgather MPI_Iallgather_c,
        MPI_Allgather_init MPI_Allgather_init_c
    (comm, own: Pointer, own_count: Count, own_type: DatatypeHandle,
        all: Pointer, count: Count, datatype: DatatypeHandle) {
        let all = Blocks::even(all, count, datatype);
        gather_to_all(comm, &Block::new(own, own_count, own_type), &all)
    }

    fn MPI_Allgatherv MPI_Allgatherv_c, MPI_Iallgatherv MPI_Iallgatherv_c,
        MPI_Allgatherv_init MPI_Allgatherv_init_c
    (comm, own: Pointer, own_count: Count, own_type: DatatypeHandle,
        all: Pointer, counts: Array<Count>, starts: Array<Count>, datatype: DatatypeHandle) {
        let all = Blocks::listed(all, counts, starts, datatype);
        gather_to_all(comm, &Block::new(own, own_count, own_type), &all)
    }

    fn MPI_Alltoall MPI_Alltoall_c, MPI_Ialltoall MPI_Ialltoall_c,
        MPI_Alltoall_init MPI_Alltoall_init_c
    (comm, outgoing: Pointer, send_count: Count, send_type: DatatypeHandle,
        incoming: Pointer, count: Count, datatype: DatatypeHandle) {
        let outgoing = Blocks::even(outgoing, send_count, send_type);
        exchange(comm, &outgoing, &Blocks::even(incoming, count, datatype))
    }

    fn MPI_Alltoallv MPI_Alltoallv_c, MPI_Ialltoallv MPI_Ialltoallv_c,
        MPI_Alltoallv_init MPI_Alltoallv_init_c
    (comm, outgoing: Pointer, send_counts: Array<Count>, send_starts: Array<Count>,
        send_type: DatatypeHandle,
        incoming: Pointer, counts: Array<Count>, starts: Array<Count>, datatype: DatatypeHandle) {
        let outgoing = Blocks::listed(outgoing, send_counts, send_starts, send_type);
        exchange(comm, &outgoing, &Blocks::listed(incoming, counts, starts, datatype))
    }

    fn MPI_Alltoallw MPI_Alltoallw_c, MPI_Ialltoallw MPI_Ialltoallw_c,
        MPI_Alltoallw_init MPI_Alltoallw_init_c
    (comm, outgoing: Pointer, send_counts: Array<Count>, send_starts: Array<Count>,
        send_types: Array<DatatypeHandle>,
        incoming: Pointer, counts: Array<Count>, starts: Array<Count>,
        datatypes: Array<DatatypeHandle>) {
        let outgoing = Blocks::typed(outgoing, send_counts, send_starts, send_types);
        exchange(comm, &outgoing, &Blocks::typed(incoming, counts, starts, datatypes))
    }
}

fn broadcast(comm: &Comm, root: c_int, data: &Block) -> Result<Job> {
    let root = Root::of(root, comm)?;
    let data = match root {
        Root::Beside => Region::EMPTY,
        _ => data.region()?,
    };
    Ok(Job::new(Some(root), move |plan| {
        let data = match root {
            Root::Here => plan.input(&data),
            _ => plan.output(&data),
        };
        plan.broadcast_from(root, data);
    }))
}

/// The rank's own data and the root's blocks. What stays in place is empty in both.
fn shares(
    comm: &Comm,
    root: Root,
    (own_side, own): (Side, &Block),
    (all_side, all): (Side, &Blocks),
) -> Result<(Region, Vec<Region>)> {
    Ok(match root {
        Root::Beside => (Region::EMPTY, Vec::new()),
        Root::Peer(_) => (own_side.blame(own.region())?, Vec::new()),
        Root::Here => {
            let mut blocks = all_side.blame(all.regions(comm.peers().len()))?;
            if own.is_in_place(comm) {
                blocks[comm.rank] = Region::EMPTY;
            } else if comm.remote.is_none() {
                return Ok((own_side.blame(own.region())?, blocks));
            }
            (Region::EMPTY, blocks)
        }
    })
}

fn gather(comm: &Comm, root: c_int, own: &Block, all: &Blocks) -> Result<Job> {
    let root = Root::of(root, comm)?;
    let (own, blocks) = shares(comm, root, (Side::Send, own), (Side::Receive, all))?;
    Ok(Job::new(Some(root), move |plan| {
        let (own, blocks) = (plan.input(&own), plan.outputs(&blocks));
        plan.gather(root, own, &blocks);
    }))
}

fn scatter(comm: &Comm, root: c_int, all: &Blocks, own: &Block) -> Result<Job> {
    let root = Root::of(root, comm)?;
    let (own, blocks) = shares(comm, root, (Side::Receive, own), (Side::Send, all))?;
    Ok(Job::new(Some(root), move |plan| {
        let (blocks, own) = (plan.inputs(&blocks), plan.output(&own));
        plan.scatter(root, &blocks, own);
    }))
}

fn gather_to_all(comm: &Comm, own: &Block, all: &Blocks) -> Result<Job> {
    let blocks = Side::Receive.blame(all.regions(comm.peers().len()))?;
    let own = match own.is_in_place(comm) {
        true => blocks[comm.rank].clone(),
        false => Side::Send.blame(own.region())?,
    };
    Ok(Job::new(None, move |plan| {
        let (own, blocks) = (plan.input(&own), plan.outputs(&blocks));
        plan.gather_from_peers(own, &blocks);
    }))
}

fn exchange(comm: &Comm, outgoing: &Blocks, incoming: &Blocks) -> Result<Job> {
    let (peers, in_place) = (comm.peers().len(), outgoing.is_in_place(comm));
    let incoming = Side::Receive.blame(incoming.regions(peers))?;
    let outgoing = match in_place {
        true => incoming.clone(),
        false => Side::Send.blame(outgoing.regions(peers))?,
    };
    Ok(Job::new(None, move |plan| {
        let (mut outgoing, incoming) = (plan.inputs(&outgoing), plan.outputs(&incoming));
        if in_place {
            outgoing.iter_mut().for_each(|it| *it = plan.copy_of(*it));
        }
        plan.exchange(&outgoing, &incoming);
    }))
}
