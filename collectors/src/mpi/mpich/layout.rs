//! Where each build keeps its fields. A number is an offset in bytes unless its name says
//! otherwise. To support another build, add a file to `layouts/` and to [`BUILDS`].

use std::sync::LazyLock;

use serde::Deserialize;

const BUILDS: [&str; 3] = [
    include_str!("layouts/4.0-ucx.toml"),
    include_str!("layouts/5.0.toml"),
    include_str!("layouts/5.0-abi.toml"),
];

pub static LAYOUTS: LazyLock<[Layout; BUILDS.len()]> =
    LazyLock::new(|| BUILDS.map(|text| toml::from_str(text).expect("the tests parse each file")));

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

/// `MPIR_Process_t`.
#[derive(Deserialize)]
pub struct Process {
    pub world: u64,
}

/// `MPIR_Object_alloc_t`.
#[derive(Deserialize)]
pub struct Pool {
    pub size: u64,
    pub allocated: u64,
    pub available: u64,
    pub kind: u64,
    pub object_size: u64,
}

/// `MPIR_Comm`.
#[derive(Deserialize)]
pub struct Communicator {
    pub size: u64,
    pub context: u64,
    pub receive_context: u64,
    pub rank: u64,
    pub local_size: u64,
    pub remote_size: u64,
    pub kind: u64,
    pub name: u64,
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

/// `MPIR_Win`.
#[derive(Deserialize)]
pub struct Window {
    pub size: u64,
    pub communicator: u64,
    pub name: u64,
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

/// The parts of `MPIR_Request` that active messages use, and of their `MPIDIG_req_ext_t`.
#[derive(Deserialize)]
pub struct SharedMemory {
    pub source: u64,
    pub tag: u64,
    pub twin: u64,
    pub is_active_message: u64,
    pub postponed: u64,
    pub extension: u64,
    pub count: u64,
    pub datatype: u64,
    pub context: u64,
    pub destination: u64,
    pub extension_senders_request: u64,
    pub extension_segments_sent: u64,
    pub extension_flags: u64,
}

/// The `MPIDI_av_table_t` of the world, whose entries start with a UCX endpoint.
#[derive(Deserialize)]
pub struct Addresses {
    /// In `MPIDI_global`.
    pub table: u64,
    pub count: u64,
    pub entries: u64,
    pub entry_size: u64,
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
