//! Where to look for what the command lines of Open MPI's remote shells don't tell: daemons start
//! other daemons, and a shell ends if its daemon detaches.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use snapshot::MOST_RANKS;

use super::daemons;
use super::offered_hosts::text_of;
use super::processes::Process;
use crate::hosts;
use crate::image::AddressSpace;
use crate::memory::Memory;
use crate::process::{LiveImage, Pages};
use crate::route::Selector;

/// A host's name, a program's name and a PID.
const TABLE_ENTRY_BYTES: u64 = 24;

/// The hosts in the table of ranks that Open MPI 4's launcher keeps for debuggers.
pub(super) fn in_rank_table(launcher: &Process) -> Option<Vec<String>> {
    let space = AddressSpace::of(Arc::new(LiveImage::new(launcher.pid, Pages::open)))?;
    let is_runtime = |path: &Path| path.to_string_lossy().contains("/libopen-rte");
    let address_of = |name| Some(space.definition_among(is_runtime, name)?.1);
    let memory: &dyn Memory = &Pages::new(launcher.pid.main_thread());
    let size = memory.u32(address_of("MPIR_proctable_size")?).ok()?;
    let table = memory.pointer(address_of("MPIR_proctable")?).ok()?;
    let names = (0..u64::from(size.min(MOST_RANKS))).map_while(|rank| {
        let name = memory.pointer(table + rank * TABLE_ENTRY_BYTES).ok()?;
        memory.c_string(name, 256).ok()
    });
    Some(names.unique().collect_vec()).filter(|hosts| !hosts.is_empty())
}

/// The job of an Open MPI 4 launcher, from the address that it leaves in its session folder.
pub(super) fn job_in_session(launcher: &Process) -> Option<Selector> {
    let mut variables = ["OMPI_MCA_orte_tmpdir_base", "TMPDIR", "TEMP", "TMP"].into_iter();
    let base = variables.find_map(|name| launcher.variable(name));
    let file = format!(
        "{}/ompi.{}.{}/pid.{}/contact.txt",
        base.as_deref().unwrap_or("/tmp"),
        hosts::own_name().split('.').next()?,
        launcher.owner,
        launcher.pid
    );
    daemons::open_mpi_4_job(text_of(launcher, &file)?.lines().next()?)
}
