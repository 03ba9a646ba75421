//! Where each family of UCX builds keeps its fields, as offsets in bytes. To support another, add
//! a file to `layouts/` and to [`FAMILIES`].

use std::sync::LazyLock;

use serde::Deserialize;

const FAMILIES: [&str; 2] = [
    include_str!("layouts/1.13.toml"),
    include_str!("layouts/1.22.toml"),
];

pub static LAYOUTS: LazyLock<[Layout; FAMILIES.len()]> =
    LazyLock::new(|| FAMILIES.map(|text| toml::from_str(text).expect("the tests parse each file")));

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

/// `send` in `ucp_request_t`.
#[derive(Deserialize)]
pub struct Send {
    pub endpoint: u64,
    pub length: u64,
    pub tag: u64,
}

/// What the newer protocols add to a send, and `operation` in the `ucp_proto_config_t`.
#[derive(Deserialize)]
pub struct Protocol {
    pub config: u64,
    pub length: u64,
    pub operation: u64,
}

/// `recv` in `ucp_request_t`.
#[derive(Deserialize)]
pub struct Receive {
    pub link: u64,
    pub length: u64,
    pub worker: u64,
    pub tag: u64,
    pub mask: u64,
    pub sequence: u64,
    pub sender_tag: u64,
}

/// `ucp_worker_t`: its pool of requests, and its `ucp_tag_match_t`.
#[derive(Deserialize)]
pub struct Worker {
    pub requests: u64,
    pub wildcard_queue: u64,
    pub queues: u64,
    pub receives_queued: u64,
    pub unexpected: u64,
}

/// `ucs_mpool_data_t`.
#[derive(Deserialize)]
pub struct Pool {
    pub element_size: u64,
    pub alignment: u64,
    pub chunks: u64,
    pub operations: u64,
}
