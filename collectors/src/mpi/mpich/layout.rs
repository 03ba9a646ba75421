//! Where each build keeps its fields. A number is an offset in bytes unless its name says
//! otherwise. To support another build, add a file to `layouts/` and to [`BUILDS`].

use std::sync::LazyLock;

use serde::Deserialize;
use snapshot::Tag;

use crate::mpi::layouts::{offsets, parse};

const BUILDS: [&str; 3] = [
    include_str!("layouts/4.0-ucx.toml"),
    include_str!("layouts/5.0.toml"),
    include_str!("layouts/5.0-abi.toml"),
];

pub static LAYOUTS: LazyLock<[Layout; BUILDS.len()]> = LazyLock::new(|| BUILDS.map(parse));

/// A layout is trusted only if the target's own pools give the same three object sizes.
#[derive(Deserialize)]
pub struct Layout {
    pub version_prefix: String,
    pub device: String,
    pub any_source: i32,
    pub any_tag: i32,
    /// From `MPI_THREAD_SINGLE` to `MPI_THREAD_MULTIPLE`.
    pub thread_levels: [u32; 4],
    /// As in the standard ABI. Otherwise a handle is a 32-bit place in a pool.
    pub handles_are_addresses: bool,
    pub globals: Sites,
    pub process: Process,
    pub pool: Pool,
    pub communicator: Communicator,
    pub window: Window,
    pub request: Request,
    /// Absent where UCX also carries the traffic within a host.
    pub shared_memory: Option<SharedMemory>,
    pub addresses: Addresses,
}

#[derive(Deserialize)]
pub struct Sites {
    pub process: Site,
    pub thread_info: Site,
    pub world_state: Site,
    pub communicators: Site,
    pub windows: Site,
    pub requests: Site,
    pub device: Site,
    pub ucx: Site,
    pub shared_memory: Option<Site>,
}

/// How to find one of the library's variables.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Site {
    Named {
        symbol: String,
    },
    /// In a stripped library: among the addresses that an exported function takes, after the first
    /// `skip`, the first that holds what the variable should.
    Nameless {
        used_by: String,
        #[serde(default)]
        skip: usize,
    },
}

/// `MPIR_Comm`.
#[derive(Deserialize)]
pub struct Communicator {
    pub size: u64,
    pub context: u64,
    pub receive_context: u64,
    pub rank: u64,
    pub attributes: u64,
    pub local_size: u64,
    pub remote_size: u64,
    pub kind: u64,
    pub name: u64,
    /// That of its next nonblocking collective.
    pub next_tag: u64,
    pub members: Members,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Members {
    /// Embedded `MPIDI_rank_map_t`s. In an intercommunicator, `own` maps the remote group.
    Maps { own: u64, local: u64 },
    /// Pointers to `MPIR_Group`s.
    Groups { local: u64, remote: u64 },
}

/// `MPIR_Request`.
#[derive(Deserialize)]
pub struct Request {
    pub size: u64,
    pub per_block: u32,
    /// The value of `MPIR_REQUEST_KIND__COLL`.
    pub collective_kind: u32,
    pub communicator: u64,
    pub ucx_handle: u64,
    /// The tag, on a communicator of one process.
    pub own_tag: u64,
}

offsets! {
    /// `MPIR_Process_t`.
    Process { world }
    /// `MPIR_Object_alloc_t`.
    Pool { size, allocated, available, kind, object_size }
    /// `MPIR_Win`.
    Window { size, communicator, name }
    /// The parts of `MPIR_Request` that active messages use, and of their `MPIDIG_req_ext_t`.
    SharedMemory {
        source, tag, twin, is_active_message, postponed, extension, count, datatype, context,
        destination, extension_senders_request, extension_segments_sent, extension_flags
    }
    /// The `MPIDI_av_table_t` of the world, whose entries start with a UCX endpoint. `table` is
    /// in `MPIDI_global`.
    Addresses { table, count, entries, entry_size }
}

impl Layout {
    pub fn tag(&self, tag: i32) -> Tag {
        match tag {
            _ if tag == self.any_tag => Tag::Any,
            0.. => Tag::Value(tag),
            _ => Tag::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn object_sizes_tell_the_builds_apart() {
        let sizes = |layout: &Layout| (layout.communicator.size, layout.request.size);
        assert!(LAYOUTS.iter().map(sizes).all_unique());
    }
}
