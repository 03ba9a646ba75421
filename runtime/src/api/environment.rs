//! Starting, ending, and questions about the library.

use std::ffi::{c_char, c_int, c_void};

use ledger::{Phase, ThreadLevel};

use crate::abi::{CommHandle, InfoHandle, MAX_LIBRARY_VERSION_STRING, MAX_PROCESSOR_NAME};
use crate::collective::Plan;
use crate::comm::Comm;
use crate::error::Class;
use crate::info::Info;
use crate::memory::{Array, Out, put, required};
use crate::world::World;
use crate::{record, system};

const THREAD_LEVELS: [(c_int, ThreadLevel); 4] = [
    (0, ThreadLevel::Single),
    (1024, ThreadLevel::Funneled),
    (2048, ThreadLevel::Serialized),
    (4096, ThreadLevel::Multiple),
];

exports! {
    fn MPI_Init(_, _argc: *mut c_int, _argv: *mut c_void) {
        World::initialize(ThreadLevel::Single)
    }

    // It gives no more than is asked for: the lower the level, the more a diagnosis can prove.
    fn MPI_Init_thread(_, _argc: *mut c_int, _argv: *mut c_void, wanted: c_int,
        provided: Out<c_int>) {
        let enough = THREAD_LEVELS.into_iter().find(|&(code, _)| code >= wanted);
        let (code, level) = enough.unwrap_or(THREAD_LEVELS[3]);
        World::initialize(level)?;
        put(provided, code)
    }

    fn MPI_Finalize(call) {
        let world = World::get()?;
        super::attributes::delete_at_finalize(call)?;
        call.finish_unattended_sends()?;
        world.enter_phase(Phase::Finalizing);
        let mut plan = Plan::enter(call, &Comm::of(CommHandle::WORLD)?, None);
        plan.barrier();
        plan.run(call)?;
        world.enter_phase(Phase::Finalized);
        Ok(())
    }

    fn MPI_Abort(_, _comm: CommHandle, code: c_int) {
        // Only the low byte reaches the shell, where a failure must not look like success.
        let status = if code != 0 && code as u8 == 0 { 1 } else { code };
        World::abort(&format!("MPI_Abort was called with code {code}"), status)
    }

    fn MPI_Initialized(_, flag: Out<c_int>) {
        put(flag, World::is_initialized().into())
    }

    fn MPI_Finalized(_, flag: Out<c_int>) {
        put(flag, World::is_finalized().into())
    }

    fn MPI_Query_thread(_, provided: Out<c_int>) {
        put(provided, THREAD_LEVELS[World::get()?.thread_level as usize].0)
    }

    fn MPI_Is_thread_main(_, flag: Out<c_int>) {
        put(flag, (World::get()?.main_thread == system::thread_id()).into())
    }

    fn MPI_Get_version(_, version: Out<c_int>, subversion: Out<c_int>) {
        put(version, 5).and(put(subversion, 0))
    }

    fn MPI_Abi_get_version(_, major: Out<c_int>, minor: Out<c_int>) {
        put(major, 1).and(put(minor, 0))
    }

    fn MPI_Abi_get_info(_, info: Out<InfoHandle>) {
        let (info, mut sizes) = (required(info)?, Info::default());
        for (name, size) in [("aint", size_of::<isize>()), ("count", 8), ("offset", 8)] {
            sizes.set(format!("mpi_{name}_size"), size.to_string());
        }
        *info = sizes.add();
        Ok(())
    }

    fn MPI_Abi_get_fortran_info(_, info: Out<InfoHandle>) {
        put(info, InfoHandle::NULL)
    }

    // Nothing is known of the host's finer parts.
    fn MPI_Get_hw_resource_info(_, info: Out<InfoHandle>) {
        required(info).map(|info| *info = Info::default().add())
    }

    fn MPI_Get_library_version(_, text: Array<c_char>, length: Out<c_int>) {
        let version = format!("{} {}", ledger::RUNTIME, record::VERSION);
        text.put_text(&version, MAX_LIBRARY_VERSION_STRING, length)
    }

    fn MPI_Get_processor_name(_, name: Array<c_char>, length: Out<c_int>) {
        name.put_text(&system::host_name(), MAX_PROCESSOR_NAME, length)
    }

    fn MPI_Comm_get_parent(_, parent: Out<CommHandle>) {
        put(parent, CommHandle::NULL)
    }

    // C passes further arguments in a way that lets them be ignored.
    fn MPI_Pcontrol(_, _level: c_int) {
        Ok(())
    }

    fn MPI_Alloc_mem(_, size: isize, info: InfoHandle, address: Out<*mut c_void>) {
        Info::check_hints(info)?;
        let address = required(address)?;
        let negative = |_| Class::Argument.because(format!("size {size} is negative"));
        // SAFETY: any size may be asked for.
        *address = unsafe { libc::malloc(usize::try_from(size).map_err(negative)?.max(1)) };
        if address.is_null() {
            return Err(Class::NoMemory.because(format!("{size} bytes are not to be had")));
        }
        Ok(())
    }

    fn MPI_Free_mem(_, memory: *mut c_void) {
        // SAFETY: the caller vouches that it came from `MPI_Alloc_mem`.
        unsafe { libc::free(memory) };
        Ok(())
    }

}
under_both_names! {
    fn MPI_Wtime() -> f64 {
        system::seconds()
    }

    fn MPI_Wtick() -> f64 {
        1e-9
    }
}
