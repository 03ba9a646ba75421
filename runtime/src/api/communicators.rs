//! Asking about, naming and freeing communicators.

use std::ffi::{c_char, c_int};

use super::{groups, info};
use crate::abi::{CommHandle, GroupHandle, InfoHandle, MAX_OBJECT_NAME};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::group::{self, Group, Likeness};
use crate::info::Info;
use crate::memory::{Array, Out, put, required};
use crate::world::World;

exports! {
    fn MPI_Comm_rank(call, comm: CommHandle, rank: Out<c_int>) {
        put(rank, call.on(comm)?.rank as c_int)
    }

    fn MPI_Comm_size(call, comm: CommHandle, size: Out<c_int>) {
        put(size, call.on(comm)?.size() as c_int)
    }

    fn MPI_Comm_group(call, comm: CommHandle, group: Out<GroupHandle>) {
        groups::give(group, call.on(comm)?.members.clone())
    }

    fn MPI_Comm_test_inter(call, comm: CommHandle, flag: Out<c_int>) {
        put(flag, call.on(comm)?.remote.is_some().into())
    }

    fn MPI_Comm_remote_size(call, comm: CommHandle, size: Out<c_int>) {
        put(size, remote_group(&*call.on(comm)?)?.len() as c_int)
    }

    fn MPI_Comm_remote_group(call, comm: CommHandle, group: Out<GroupHandle>) {
        groups::give(group, remote_group(&*call.on(comm)?)?)
    }

    fn MPI_Comm_compare(call, comm1: CommHandle, comm2: CommHandle, result: Out<c_int>) {
        let (first, second) = (call.on(comm1)?, Comm::of(comm2)?);
        let [near, far] = [&first, &second].map(|it| it.remote.clone().unwrap_or_default());
        let groups = group::compare(&first.members, &second.members);
        let groups = groups.max(group::compare(&near, &far));
        let at_best = if comm1 == comm2 { Likeness::Identical } else { Likeness::Congruent };
        put(result, groups.max(at_best) as c_int)
    }

    fn MPI_Comm_set_name(call, comm: CommHandle, name: Array<c_char>) {
        let (comm, name) = (call.on(comm)?, name.text()?);
        let name = &name[..name.floor_char_boundary(MAX_OBJECT_NAME - 1)];
        comm.entry().set_name(name.trim_end_matches(' '));
        Ok(())
    }

    fn MPI_Comm_get_name(call, comm: CommHandle, name: Array<c_char>, length: Out<c_int>) {
        if comm == CommHandle::NULL {
            return name.put_text("MPI_COMM_NULL", MAX_OBJECT_NAME, length);
        }
        name.put_text(call.on(comm)?.entry().name(), MAX_OBJECT_NAME, length)
    }

    fn MPI_Comm_set_info(call, comm: CommHandle, info: InfoHandle) {
        call.on(comm)?;
        Info::check_hints(info)
    }

    // It lists the hints that are followed, and none is.
    fn MPI_Comm_get_info(call, comm: CommHandle, info_used: Out<InfoHandle>) {
        call.on(comm)?;
        info::give(info_used, Info::default())
    }

    fn MPI_Comm_free(call, comm: Out<CommHandle>) {
        let handle = required(comm)?;
        let comm = call.on(*handle)?;
        if handle.key().is_none() {
            return Err(Class::Comm.because("a predefined communicator cannot be freed"));
        }
        comm.attributes.clear(call.thread, *handle)?;
        World::get()?.communicators().free(std::mem::replace(handle, CommHandle::NULL));
        Ok(())
    }
}

pub fn remote_group(comm: &Comm) -> Result<Group> {
    let local = || Class::Comm.because("the communicator is not an intercommunicator");
    comm.remote.clone().ok_or_else(local)
}
