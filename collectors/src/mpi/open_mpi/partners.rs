//! Whom a collective involves, where that is not simply its communicator.

use snapshot::calls::{Parameter, Partnership, Properties};
use snapshot::{Collective, CommId, Neighbours, Partners};

use super::arguments::Passed;
use super::communicators::{Communicators, Members};
use super::objects::Objects;
use super::pml::Completion;
use super::requests::Requests;
use crate::arch::WORD;
use crate::memory::Address;
use crate::mpi::topology::Topology;

/// A request for a new communicator waits for one for a reduction, and that for messages.
const NESTING: u32 = 3;
const MOST_SUBREQUESTS: u32 = 2;

/// The requests that `requests` come down to, where one is for a new communicator.
pub fn innermost(objects: &Objects<'_>, requests: &[Address]) -> Vec<Address> {
    let open = |request| subrequests(objects, request).unwrap_or_else(|| vec![request]);
    (0..NESTING).fold(requests.to_vec(), |all, _| {
        all.into_iter().flat_map(open).collect()
    })
}

/// The incomplete ones in the first item of a request's schedule, if there are any.
fn subrequests(objects: &Objects<'_>, request: Address) -> Option<Vec<Address>> {
    let at = &objects.layout.new_communicator;
    objects.size_as(request, "ompi_comm_request_t")?;
    let &item = objects.list(request + at.context + WORD).ok()?.first()?;
    objects.size_as(item, "ompi_comm_request_item_t")?;
    let callback = item + objects.size_as(item, "opal_list_item_t")?;
    let count = objects.memory.u32(callback + at.subrequest_count).ok()?;
    let count = Some(count).filter(|&it| it <= MOST_SUBREQUESTS)?;
    let mut all = objects.pointers(callback + WORD, count.into()).ok()?;
    all.retain(|&it| !matches!(Completion::of(objects, it), Ok(Completion::Idle)));
    (!all.is_empty()).then_some(all)
}

/// Adds its partners to a part whose communicator is so far that of its first step. `parent` is the
/// communicator that the library is making a new one from.
pub fn add(
    part: &mut Collective,
    call: Properties,
    passed: &Passed<'_>,
    requests: &Requests<'_>,
    parent: Option<CommId>,
) {
    let mut partners = Partners::shown_by(part.steps.iter().map(|&id| requests.get(id)));
    partners.tag = (partners.tag.or(passed.arguments.receive.tag))
        .filter(|_| call.parameters.contains(&Parameter::RecvTag));
    if call.partnership() == Some(Partnership::Leaders) {
        part.comm = passed.comm().or(parent).or(part.comm);
        let steps = part.steps.iter().map(|&id| requests.get(id));
        let mut comms =
            steps.filter_map(|it| Some(requests.served_by(it.operation.envelope()?.comm?)));
        partners.peer_comm = (partners.peer_comm).or(comms.find(|&it| Some(it) != part.comm));
        part.root = passed.root_on(part.comm);
    }
    part.partners = Some(partners.into());
}

pub fn neighbours(
    objects: &Objects<'_>,
    comms: &Communicators,
    all: &Members<'_>,
) -> Vec<Neighbours> {
    let (memory, at) = (objects.memory, &objects.layout.communicator);
    let read = |id: CommId, comm: Address| {
        let module = memory.pointer(comm + at.local_comm + at.topology_after_local_comm);
        let topology = topology(objects, module.ok().filter(|it| !it.is_null())?)?;
        let own = (id, memory.u32(comm + at.my_rank).ok()?);
        topology.neighbours(own, |at| memory.i32(at).ok(), |it| all.peer(id, it))
    };
    let shared = comms.shared();
    shared.filter_map(|(id, it)| read(id, it.address)).collect()
}

/// A module ends with the address of its topology, whose structures no release has changed.
fn topology(objects: &Objects<'_>, module: Address) -> Option<Topology> {
    let (memory, size) = (
        objects.memory,
        objects.size_as(module, "mca_topo_base_module_t")?,
    );
    let data = memory.pointer(module + size - WORD).ok()?;
    let (array, number) = (
        |at| memory.pointer(data + at).ok(),
        |at| memory.u32(data + at).ok(),
    );
    if objects.is_a(data, "mca_topo_base_comm_cart_2_2_0_t") {
        let (axes, sizes, wraps) = (number(16)?, array(24)?, array(32)?);
        Some(Topology::Grid { axes, sizes, wraps })
    } else if objects.is_a(data, "mca_topo_base_comm_graph_2_2_0_t") {
        let (ends, edges) = (array(24)?, array(32)?);
        Some(Topology::Graph { ends, edges })
    } else {
        objects.size_as(data, "mca_topo_base_comm_dist_graph_2_2_0_t")?;
        let lists = [(array(16)?, number(48)?), (array(32)?, number(52)?)];
        Some(Topology::Distributed(lists))
    }
}
