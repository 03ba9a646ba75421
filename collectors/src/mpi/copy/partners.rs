//! Whom a collective involves, where that is not simply its communicator.

use snapshot::{Neighbours, Partners, Peer, Rank};

use super::communicators::{Comm, Communicators};
use super::library::{Library, mpi};
use crate::mpi::Arguments;
use crate::mpi::common::ranks_in;
use crate::mpi::topology::{MOST_NEIGHBOURS, Topology};
use crate::sandbox::Stop;

/// `MPI_DIST_GRAPH` in Open MPI and MPICH, and in the standard ABI.
const DISTRIBUTED_GRAPH: [i32; 2] = [3, 213];

/// What a call's arguments name. `own` is the rank, and `leader` that of its group.
pub fn named(
    library: &mut Library,
    comms: &mut Communicators,
    arguments: &Arguments,
    [own, leader]: [Option<Rank>; 2],
) -> Partners {
    let mut partners = Partners {
        tag: arguments.receive.tag,
        ..Partners::default()
    };
    if let Some(group) = arguments.group {
        let members = library.attempt(|it| comms.members(it, it.handle_in(group)));
        if let Some((members, false)) = members.as_deref().map(ranks_in) {
            partners.named = members;
        }
    }
    // The other members need pass nothing valid here.
    let peer_comm = arguments.peer_comm.filter(|_| own == leader);
    let peer_comm = peer_comm.and_then(|it| comms.find(library, library.handle_in(it)));
    if let Some((comm, number)) = peer_comm.zip(arguments.receive.peer)
        && let Peer::Rank(other) = comm.peer(number)
    {
        (partners.named, partners.peer_comm) = (other.into(), Some(comm.id));
    }
    partners
}

/// Only the lists of a distributed graph are each rank's own, and so are likely to disagree.
pub fn graphs(library: &mut Library, comms: &[Comm]) -> Vec<Neighbours> {
    let read = |comm: &Comm| {
        library.attempt(|library| {
            let kind = library.number("Topo_test", comm.handle)?;
            match DISTRIBUTED_GRAPH.contains(&kind) {
                true => graph(library, comm).ok_or(Stop::Crashed).map(Some),
                false => Ok(None),
            }
        })?
    };
    comms.iter().skip(1).filter_map(read).collect()
}

fn graph(library: &mut Library, comm: &Comm) -> Option<Neighbours> {
    let (id, handle) = (comm.id, comm.handle);
    let room = 4 * u64::from(MOST_NEIGHBOURS);
    let [one, other, weights] = [0, 1, 2].map(|place| library.buffer + place * room);
    mpi!(
        library,
        "Dist_graph_neighbors_count",
        handle,
        one,
        other,
        weights
    )
    .ok()?;
    let (inward, outward) = (library.int(one).ok()?, library.int(other).ok()?);
    (inward.max(outward) <= MOST_NEIGHBOURS as i32).then_some(())?;
    mpi!(
        library,
        "Dist_graph_neighbors",
        handle,
        inward,
        one,
        weights,
        outward,
        other,
        weights
    )
    .ok()?;
    let lists = [(one, inward as u32), (other, outward as u32)];
    // Which member the rank is makes no difference here.
    Topology::Distributed(lists).neighbours((id, 0), |at| library.int(at).ok(), |it| comm.peer(it))
}
