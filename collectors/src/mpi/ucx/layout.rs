//! Where each family of UCX builds keeps its fields, as offsets in bytes. To support another, add
//! a file to `layouts/` and to [`FAMILIES`].

use std::sync::LazyLock;

use serde::Deserialize;

use crate::mpi::layouts::{offsets, parse};

const FAMILIES: [&str; 2] = [
    include_str!("layouts/1.13.toml"),
    include_str!("layouts/1.22.toml"),
];

pub static LAYOUTS: LazyLock<[Layout; FAMILIES.len()]> = LazyLock::new(|| FAMILIES.map(parse));

#[derive(Deserialize)]
pub struct Layout {
    pub version_prefix: String,
    /// Of `ucp_request_t`. Build options change it, so the target's must be the same.
    pub request_size: u64,
    pub send: Send,
    /// Absent where the newer protocols are off by default.
    pub protocol: Option<Protocol>,
    pub receive: Receive,
    pub worker: Worker,
    pub pool: Pool,
}

offsets! {
    /// `send` in `ucp_request_t`.
    Send { endpoint, length, tag }
    /// What the newer protocols add to a send, and `operation` in the `ucp_proto_config_t`.
    Protocol { config, length, operation }
    /// `recv` in `ucp_request_t`.
    Receive { link, length, worker, tag, mask, sequence, sender_tag }
    /// `ucp_worker_t`: its pool of requests, and its `ucp_tag_match_t`.
    Worker { requests, wildcard_queue, queues, receives_queued, unexpected }
    /// `ucs_mpool_data_t`.
    Pool { element_size, alignment, chunks, operations }
}
