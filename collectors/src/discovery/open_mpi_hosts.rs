//! Where to look for what the command lines of Open MPI's remote shells don't tell: daemons start
//! other daemons, and a shell ends if its daemon detaches.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use snapshot::MOST_RANKS;

use super::daemons;
use super::processes::Process;
use crate::image::AddressSpace;
use crate::memory::Memory;
use crate::process::{LiveImage, Pages};
use crate::route::Selector;
use crate::{hosts, launchers};

/// A host's name, a program's name and a PID.
const TABLE_ENTRY_BYTES: u64 = 24;
const MOST_FILE_BYTES: u64 = 64 << 20;
const FILE_OPTIONS: [&str; 4] = ["--hostfile", "-hostfile", "--machinefile", "-machinefile"];
const FILE_VARIABLES: [&str; 2] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"];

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

/// The hosts that the launcher was given to choose from.
pub(super) fn offered_to(launcher: &Process) -> Vec<String> {
    let lists = launcher.option_values(&launchers::HOST_OPTIONS);
    let listed = lists.iter().flat_map(|list| hosts::parse_list(list));
    let mut files = launcher.option_values(&FILE_OPTIONS);
    if lists.is_empty() && files.is_empty() {
        files.extend(FILE_VARIABLES.iter().filter_map(|it| launcher.variable(it)));
    }
    let texts = files.iter().filter_map(|file| text_of(launcher, file));
    let filed = texts.flat_map(|text| hosts::parse_file(&text));
    listed.chain(filed).flatten().collect()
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

/// Only a regular file is opened: a pipe would block, or lose what we read.
fn text_of(launcher: &Process, file: &str) -> Option<String> {
    let path = PathBuf::from(format!("/proc/{}/cwd", launcher.pid)).join(file);
    let file = path.is_file().then(|| File::open(&path))?.ok()?;
    std::io::read_to_string(file.take(MOST_FILE_BYTES)).ok()
}
