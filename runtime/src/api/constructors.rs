//! Making communicators from others.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::point_to_point::checked_tag;
use crate::abi::{CommHandle, ErrhandlerHandle, GroupHandle, InfoHandle, RequestHandle, UNDEFINED};
use crate::call::Call;
use crate::collective::Plan;
use crate::comm::Comm;
use crate::construct::{agree_on_context, convene, split};
use crate::error::{Class, Result};
use crate::group::{self, Group};
use crate::handler::Handler;
use crate::info::Info;
use crate::memory::{Array, Out, required};
use crate::world::World;

const COMM_TYPE_SHARED: c_int = 221;
const COMM_TYPE_HW_UNGUIDED: c_int = 222;
const COMM_TYPE_HW_GUIDED: c_int = 223;
const COMM_TYPE_RESOURCE_GUIDED: c_int = 224;

exports! {
    fn MPI_Comm_dup(call, comm: CommHandle, newcomm: Out<CommHandle>) {
        duplicate(call, comm, InfoHandle::NULL, newcomm)
    }

    fn MPI_Comm_dup_with_info(call, comm: CommHandle, info: InfoHandle, newcomm: Out<CommHandle>) {
        duplicate(call, comm, info, newcomm)
    }

    fn MPI_Comm_idup(call, comm: CommHandle, newcomm: Out<CommHandle>,
        request: Out<RequestHandle>) {
        start_duplicating(call, comm, InfoHandle::NULL, newcomm, request)
    }

    fn MPI_Comm_idup_with_info(call, comm: CommHandle, info: InfoHandle, newcomm: Out<CommHandle>,
        request: Out<RequestHandle>) {
        start_duplicating(call, comm, info, newcomm, request)
    }

    fn MPI_Comm_split(call, comm: CommHandle, color: c_int, key: c_int, newcomm: Out<CommHandle>) {
        let comm = call.on(comm)?;
        if color < 0 && color != UNDEFINED {
            return Err(Class::Argument.because(format!("color {color} is negative")));
        }
        give(required(newcomm)?, split(call, &comm, color, key)?)
    }

    // All ranks share one host, and nothing is known of its finer parts.
    fn MPI_Comm_split_type(call, comm: CommHandle, split_type: c_int, key: c_int, info: InfoHandle,
        newcomm: Out<CommHandle>) {
        let comm = call.on(comm)?;
        Info::check_hints(info)?;
        let is_host = |info: &Info| info.get("mpi_hw_resource_type") == Some("mpi_shared_memory");
        let together = match split_type {
            COMM_TYPE_SHARED => true,
            COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED => {
                info != InfoHandle::NULL && Info::read(info, is_host)?
            }
            COMM_TYPE_HW_UNGUIDED | UNDEFINED => false,
            _ => return Err(Class::Argument.because(format!("split_type {split_type} is unknown"))),
        };
        give(required(newcomm)?, split(call, &comm, if together { 0 } else { UNDEFINED }, key)?)
    }

    fn MPI_Comm_create(call, comm: CommHandle, group: GroupHandle, newcomm: Out<CommHandle>) {
        let comm = call.on(comm)?;
        let (members, newcomm) = (subgroup(&comm, group)?, required(newcomm)?);
        let (color, key) = match group::place_of(&members, comm.process()) {
            None => (UNDEFINED, 0),
            Some(place) if comm.remote.is_some() => (0, place as c_int),
            Some(place) => (members[0] as c_int, place as c_int),
        };
        let made = split(call, &comm, color, key)?;
        if made.as_ref().is_some_and(|made| made.members != members) {
            return Err(Class::Group.because("the members of group did not all pass that group"));
        }
        give(newcomm, made)
    }

    fn MPI_Comm_create_group(call, comm: CommHandle, group: GroupHandle, tag: c_int,
        newcomm: Out<CommHandle>) {
        let comm = intracommunicator(call, comm)?;
        let (members, tag) = (subgroup(&comm, group)?, checked_tag(tag)?);
        give(required(newcomm)?, convene(call, &comm, &comm, &tag.to_string(), members, None)?)
    }

    fn MPI_Comm_create_from_group(call, group: GroupHandle, stringtag: Array<c_char>,
        info: InfoHandle, errhandler: ErrhandlerHandle, newcomm: Out<CommHandle>) {
        let parent = stand_in_parent(call, errhandler)?;
        Info::check_hints(info)?;
        let (members, tag) = (group::of(group)?, stringtag.text()?);
        let world = Comm::of(CommHandle::WORLD)?;
        give(required(newcomm)?, convene(call, &parent, &world, &tag, members, None)?)
    }
}

/// For a constructor that is given an error handler and no communicator: a parent that has that
/// handler, and takes the call's errors.
pub fn stand_in_parent(call: &mut Call<'_>, errhandler: ErrhandlerHandle) -> Result<Arc<Comm>> {
    let (handler, alone) = (Handler::of(errhandler)?, Comm::of(CommHandle::SELF)?);
    let parent = Arc::new(alone.twin(Comm::fresh_context()?));
    parent.handler.set(handler);
    call.subject = Some((CommHandle::NULL, Arc::clone(&parent)));
    Ok(parent)
}

pub fn give(newcomm: &mut CommHandle, comm: Option<Comm>) -> Result {
    let world = World::get()?;
    *newcomm = comm.map_or(CommHandle::NULL, |comm| world.communicators().add(comm));
    Ok(())
}

/// As [`Call::on`], for a call that takes no intercommunicator.
pub fn intracommunicator(call: &mut Call<'_>, handle: CommHandle) -> Result<Arc<Comm>> {
    let comm = call.on(handle)?;
    match comm.remote {
        Some(_) => Err(Class::Comm.because("the communicator is an intercommunicator")),
        None => Ok(comm),
    }
}

fn subgroup(comm: &Comm, handle: GroupHandle) -> Result<Group> {
    let members = group::of(handle)?;
    let stranger = group::outside(&members, &comm.members).next();
    stranger.map_or(Ok(members), |process| {
        Err(Class::Group.because(format!(
            "group has world rank {process}, which is not in the communicator"
        )))
    })
}

fn duplicate(
    call: &mut Call<'_>,
    handle: CommHandle,
    info: InfoHandle,
    newcomm: Out<'_, CommHandle>,
) -> Result {
    let (comm, newcomm) = (call.on(handle)?, required(newcomm)?);
    Info::check_hints(info)?;
    let context = agree_on_context(call, &comm)?;
    give_copy(call, handle, &comm, context, newcomm)
}

/// The communicator exists at once, since programs such as mpi4py set its error handler before
/// the request completes.
fn start_duplicating(
    call: &mut Call<'_>,
    handle: CommHandle,
    info: InfoHandle,
    newcomm: Out<'_, CommHandle>,
    request: Out<'_, RequestHandle>,
) -> Result {
    let (comm, newcomm, request) = (call.on(handle)?, required(newcomm)?, required(request)?);
    Info::check_hints(info)?;
    let context = comm.derived_context("duplicate");
    give_copy(call, handle, &comm, context, newcomm)?;
    let mut plan = Plan::enter(call, &comm, None);
    plan.barrier();
    *request = plan.start(call)?.handle();
    Ok(())
}

/// Makes a communicator with the groups, topology and attributes of `comm`.
fn give_copy(
    call: &Call<'_>,
    handle: CommHandle,
    comm: &Comm,
    context: u64,
    newcomm: &mut CommHandle,
) -> Result {
    give(
        newcomm,
        Some(comm.twin(context).arranged(comm.topology.clone())),
    )?;
    let attributes = &Comm::of(*newcomm)?.attributes;
    let copied = comm.attributes.copy_to(call.thread, handle, attributes);
    if copied.is_err() {
        // The first failure is the one to report.
        let _ = attributes.clear(call.thread, *newcomm);
        let copy = std::mem::replace(newcomm, CommHandle::NULL);
        World::get()?.communicators().free(copy);
    }
    copied
}
