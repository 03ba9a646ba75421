//! Where each family of builds keeps its fields. A number is an offset in bytes unless its name
//! says otherwise. To support another family, add a file to `layouts/` and to [`FAMILIES`]. Builds
//! that differ from their family in a few values are among its `variants`, which list only those.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use toml::{Table, Value};

use crate::mpi::layouts::{offsets, parse};

const FAMILIES: [&str; 2] = [
    include_str!("layouts/4.1.toml"),
    include_str!("layouts/5.0.toml"),
];

/// The first that fits applies, so each family comes after its variants.
pub static LAYOUTS: LazyLock<Vec<Layout>> =
    LazyLock::new(|| FAMILIES.into_iter().flat_map(with_variants).collect());

fn with_variants(text: &str) -> impl Iterator<Item = Layout> {
    #[derive(Deserialize)]
    struct Family {
        #[serde(default)]
        variants: Vec<Table>,
        #[serde(flatten)]
        common: Table,
    }
    let Family { variants, common } = parse(text);
    variants
        .into_iter()
        .chain([Table::new()])
        .map(move |changes| {
            let mut table = common.clone();
            overwrite(&mut table, changes);
            table.try_into().expect("the tests parse each file")
        })
}

fn overwrite(table: &mut Table, changes: Table) {
    for (key, new) in changes {
        match (&mut table[&key], new) {
            (Value::Table(inner), Value::Table(changes)) => overwrite(inner, changes),
            (old, new) => *old = new,
        }
    }
}

#[derive(Deserialize)]
pub struct Layout {
    pub version_prefix: String,
    /// Nonblocking collectives count their tags down from here, on each communicator. Late releases
    /// start a little lower and give the tags between to `MPI_Dist_graph_create`, whose tags in
    /// earlier releases are within this range too. So the earliest release's value serves all.
    pub first_nonblocking_tag: i32,
    pub last_nonblocking_tag: i32,
    /// What the target's own class descriptors must say for the rest to be trusted. Those that
    /// vary with the networks and GPUs that a build supports are left out, and read where needed.
    pub class_sizes: BTreeMap<String, u64>,
    pub list: List,
    pub pointer_array: PointerArray,
    pub free_list: FreeList,
    pub communicator: Communicator,
    pub group: Group,
    pub process: Process,
    pub window: Window,
    pub file: File,
    pub request: Request,
    pub nonblocking_collective: NonblockingCollective,
    pub new_communicator: NewCommunicator,
    pub han: Han,
    pub pml: Pml,
    pub ob1: Ob1,
    pub ucx: Ucx,
}

impl Layout {
    pub fn is_nonblocking_tag(&self, tag: i32) -> bool {
        (self.last_nonblocking_tag..=self.first_nonblocking_tag).contains(&tag)
    }
}

offsets! {
    /// `opal_list_t`, and `next` in `opal_list_item_t`.
    List { sentinel, length, next }
    /// `opal_pointer_array_t`.
    PointerArray { size, items }
    /// `opal_free_list_t`. Each chunk starts with `chunk_header` bytes.
    FreeList { allocated, per_chunk, item_size, alignment, item_class, chunks, chunk_header }
    /// `ompi_group_t`.
    Group { count, processes }
    /// `ompi_proc_t`, which starts with an `opal_proc_t` and ends with `padding` bytes.
    Process { job, rank, padding }
    /// `ompi_win_t`.
    Window { name, group, module }
    /// `ompi_file_t`.
    File { comm, module_before_end }
    /// `ompi_request_t`. `source` and `tag` are those of its status.
    Request { source, tag, complete, state, persistent }
    /// `ompi_coll_libnbc_request_t`.
    NonblockingCollective { step_count, steps }
    /// `context` in `ompi_comm_request_t`, and `parent` in the `ompi_comm_cid_context_t` there.
    /// `subrequest_count` is in `ompi_comm_request_item_t`, from the end of `opal_list_item_t`.
    NewCommunicator { context, parent, subrequest_count }
    /// `mca_coll_han_module_t`. The pairs count from the end of `mca_coll_base_module_t`.
    Han { low_pair, up_pair, levels_before_end }
    /// `mca_pml_base_component_t`.
    Pml { component_name }
    /// `worker` in `mca_pml_ucx_module_t`, `callback_data` in `ompi_request_t`, `current_request`
    /// in `mca_pml_ucx_persistent_request_t` and `endpoints` in `ompi_proc_t`.
    Ucx { worker, callback_data, current_request, endpoints }
    /// `mca_pml_ob1_comm_t`.
    Ob1Communicator { size, receive_sequence, wild_receives, peers, peer_count }
    /// `mca_pml_ob1_comm_proc_t`.
    Ob1Peer { size, expected_sequence, send_sequence, receives, unexpected }
    /// `mca_pml_ob1_recv_frag_t`. An eager message's segment starts with `eager_header` bytes.
    Ob1Fragment { kind, source, tag, rendezvous_length, segment_length, eager_header }
    /// `mca_pml_base_request_t`, and `datatype_size` in `ompi_datatype_t`. GPU support enlarges
    /// the middle of a request, so the later fields count from its end.
    Ob1Request {
        kind, comm, datatype, datatype_size,
        data_before_end, count_before_end, peer_before_end, tag_before_end, sequence_before_end
    }
    /// What `mca_pml_ob1_send_request_t` adds, from the end of `mca_pml_base_request_t`.
    Ob1Send { size, data, bytes, mode, receiver }
    /// Likewise for `mca_pml_ob1_recv_request_t`.
    Ob1Receive { size, matched }
}

/// `ompi_communicator_t`.
#[derive(Deserialize)]
pub struct Communicator {
    pub name: Text,
    /// Two words that all members agree on. Where a build lacks them, they agree on `index`.
    pub extended_context: Option<u64>,
    /// Its slot in `ompi_mpi_communicators`.
    pub index: u64,
    pub my_rank: u64,
    pub flags: u64,
    pub assertions: u64,
    pub local_group: u64,
    pub remote_group: u64,
    pub local_comm: u64,
    pub topology_after_local_comm: u64,
    pub pml: u64,
    pub collectives: u64,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Text {
    Inline(u64),
    Pointer(u64),
}

#[derive(Deserialize)]
pub struct Ob1 {
    pub communicator: Ob1Communicator,
    pub peer: Ob1Peer,
    pub fragment: Ob1Fragment,
    pub request: Ob1Request,
    pub send: Ob1Send,
    pub receive: Ob1Receive,
}
