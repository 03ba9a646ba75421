//! Whom a collective involves, where that is not simply its communicator.

use std::ffi::c_int;

use ledger::{Collective, Need, Operation, PartnerList, PartnersEntry, Text};

use crate::call::{Call, SUCCESS};
use crate::context::Context;
use crate::pointer::{Word, out};
use crate::state::{self, LEDGER};
use crate::table::helpers;

/// Lists the rank's neighbours on `comm` under `context`, unless they are listed.
pub fn note_neighbours(call: &Call<'_>, comm: Word, context: &Context) {
    if context.neighbours.get().is_some() {
        return;
    }
    let list = |list, ranks: Vec<c_int>| {
        // This leaves out `MPI_PROC_NULL`.
        let ranks = Vec::from_iter(ranks.into_iter().filter_map(|it| context.peer(it)));
        PartnersEntry::new(&LEDGER, context.id, list, &ranks)
    };
    let lists = neighbours(call, comm, context).map(|[sources, destinations]| {
        [
            list(PartnerList::Sources, sources),
            list(PartnerList::Destinations, destinations),
        ]
    });
    _ = context.neighbours.set(lists);
}

/// The sources and the destinations, as ranks of `comm`.
fn neighbours(call: &Call<'_>, comm: Word, context: &Context) -> Option<[Vec<c_int>; 2]> {
    let check = |code| (code == SUCCESS).then_some(());
    let room = |count: u32| vec![-1; count as usize + 1];
    let (mut kind, mut count): (c_int, u32) = (0, 0);
    check(call.mpi(&helpers::Topo_test, [comm, out(&mut kind)]))?;
    let mut both = Vec::new();
    match call.abi.topologies.iter().position(|&it| it == kind)? {
        0 => {
            check(call.mpi(&helpers::Cartdim_get, [comm, out(&mut count)]))?;
            for axis in 0..count.into() {
                let (mut below, mut above): (c_int, c_int) = (-1, -1);
                let words = [comm, axis, 1, out(&mut below), out(&mut above)];
                check(call.mpi(&helpers::Cart_shift, words))?;
                both.extend([below, above]);
            }
        }
        1 => {
            let mut members = context.members.local.iter();
            let own = members.position(|&it| Some(it) == call.state.process.rank)? as Word;
            let words = [comm, own, out(&mut count)];
            check(call.mpi(&helpers::Graph_neighbors_count, words))?;
            both = room(count);
            let words = [comm, own, count.into(), out(&mut both[..])];
            check(call.mpi(&helpers::Graph_neighbors, words))?;
        }
        _ => {
            let mut outward: u32 = 0;
            let words = [comm, out(&mut count), out(&mut outward), out(&mut 0)];
            check(call.mpi(&helpers::Dist_graph_neighbors_count, words))?;
            let (mut sources, mut destinations) = (room(count), room(outward));
            let words = [
                comm,
                count.into(),
                out(&mut sources[..]),
                out(&mut room(count)[..]),
                outward.into(),
                out(&mut destinations[..]),
                out(&mut room(outward)[..]),
            ];
            check(call.mpi(&helpers::Dist_graph_neighbors, words))?;
            return Some([sources, destinations]);
        }
    }
    Some([both.clone(), both])
}

fn of_call(context: u64, ranks: &[u32], tag: Option<c_int>, peer: Option<u64>) -> PartnersEntry {
    let list = PartnerList::OfCall {
        tid: state::thread_id(),
        tag: tag.and_then(|tag| tag.try_into().ok()),
        peer_context: peer,
    };
    PartnersEntry::new(&LEDGER, context, list, ranks)
}

/// Lists whom the leader in an `MPI_Intercomm_create` on `local` seeks.
pub fn note_other_leader(call: &Call<'_>, local: &Context) -> Option<PartnersEntry> {
    let peer_comm = call.communicator(2)?;
    let (other, tag) = (
        peer_comm.peer(call.arguments.int(3))?,
        call.arguments.int(4),
    );
    Some(of_call(local.id, &[other], Some(tag), Some(peer_comm.id)))
}

/// Forwards a call that only `members` make, and that takes no place among `parent`'s collectives.
pub fn among(call: &Call<'_>, parent: &Context, members: &[u32], tag: Option<c_int>) -> c_int {
    let _members = of_call(parent.id, members, tag, None);
    let part = Collective {
        context: parent.id,
        sequence: 0,
        root: None,
    };
    let operation = Operation::Collective(Text::new(call.function.name), part);
    let _entry = call.enter(Need::Collective, operation.pack());
    let code = call.forward();
    call.note_progress();
    code
}
