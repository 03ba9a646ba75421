//! The reader on made-up memory: builds that it does not know, and state that is damaged.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use snapshot::{Operation, Peer, RequestId, Tag, Tid, Wait};

use super::layout::{LAYOUTS, Text};
use super::*;
use crate::memory::{Symbols, Unreadable};
use crate::mpi::{CallActivity, FrameView};

const BASE: u64 = 0x10000;
const BASE_REQUEST_SIZE: u64 = 496;
const STRIDE: u64 = 768;

/// Rank 0 of 2, in an `MPI_Waitall` for one message from rank 1 with tag 7.
#[derive(Default)]
struct Process {
    bytes: Vec<u8>,
    /// Its symbols, and the places that tests damage.
    places: HashMap<String, Address>,
}

impl Memory for Process {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let rest = self.bytes.get((address - BASE).0 as usize..);
        let bytes = rest.and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(Unreadable(address))?);
        Ok(())
    }
}

impl Symbols for Process {
    fn address_of(&self, name: &str) -> Option<Address> {
        self.places.get(name).copied()
    }
}

impl Process {
    fn allocate(&mut self, name: &str, size: u64) -> Address {
        let start = self.bytes.len().next_multiple_of(64);
        self.bytes.resize(start + size as usize, 0);
        let address = Address(BASE + start as u64);
        self.places.insert(name.into(), address);
        address
    }

    fn write(&mut self, address: Address, bytes: &[u8]) {
        self.bytes[(address.0 - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn set(&mut self, address: Address, value: u64) {
        self.write(address, &value.to_ne_bytes());
    }

    fn set_int(&mut self, address: Address, value: u32) {
        self.write(address, &value.to_ne_bytes());
    }

    fn text(&mut self, name: &str, text: &str) -> Address {
        let address = self.allocate(name, 64);
        self.write(address, text.as_bytes());
        address
    }

    fn class(&mut self, name: &str, size: u64, parent: Address) -> Address {
        let text = self.text("", name);
        let class = self.allocate(&format!("{name}_class"), 64);
        self.set(class, text.0);
        self.set(class + 8, parent.0);
        self.set(class + 56, size);
        class
    }

    fn object(&mut self, name: &str, class: &str) -> Address {
        let class = self.places[&format!("{class}_class")];
        let object = self.allocate(name, (self as &dyn Memory).u64(class + 56).unwrap());
        self.set(object, class.0);
        object
    }

    fn array(&mut self, items: &[Address]) -> u64 {
        let array = self.allocate("", 8 * items.len() as u64);
        for (index, item) in (0..).zip(items) {
            self.set(array + 8 * index, item.0);
        }
        array.0
    }

    fn link(&mut self, layout: &Layout, list: Address, items: &[Address]) {
        let sentinel = list + layout.list.sentinel;
        let mut previous = sentinel;
        for &item in items.iter().chain([&sentinel]) {
            self.set(previous + layout.list.next, item.0);
            previous = item;
        }
        self.set(list + layout.list.length, items.len() as u64);
    }

    /// A free list with one item, which it returns.
    fn pool(&mut self, layout: &Layout, name: &str, class: Address) -> Address {
        let at = &layout.free_list;
        let pool = self.object(name, "opal_free_list_t");
        let chunk = self.allocate("", 64 + STRIDE);
        self.link(layout, pool + at.chunks, &[chunk]);
        self.set(pool + at.allocated, 1);
        self.set(pool + at.per_chunk, 64);
        self.set(pool + at.item_size, STRIDE);
        self.set(pool + at.alignment, 64);
        self.set(pool + at.item_class, class.0);
        self.set(chunk + 64, class.0);
        chunk + 64
    }

    fn new(layout: &Layout) -> Self {
        let mut process = Self::default();
        for (name, &size) in &layout.class_sizes {
            process.class(name, size, Address(0));
        }
        process.class("ompi_proc_t", 128, process.places["opal_proc_t_class"]);
        process.text(
            "ompi_version_string",
            &format!("{}9", layout.version_prefix),
        );
        process.allocate("ompi_mpi_thread_provided", 4);
        let state = process.allocate("ompi_mpi_state", 4);
        process.set_int(state, 2);
        let pml = process.allocate("mca_pml_base_selected_component", 256);
        process.write(pml + layout.pml.component_name, b"ob1");
        let world = process.add_world(layout);
        process.add_receive(layout, world);
        process
    }

    fn add_world(&mut self, layout: &Layout) -> Address {
        let group = self.object("", "ompi_group_t");
        let members = ["process 0", "process 1"].map(|name| self.object(name, "ompi_proc_t"));
        let members = self.array(&members);
        self.set_int(group + layout.group.count, 2);
        self.set(group + layout.group.processes, members);
        let world = self.object("ompi_mpi_comm_world", "ompi_communicator_t");
        self.set(world + layout.communicator.local_group, group.0);
        self.set(world + layout.communicator.remote_group, group.0);
        self.set_int(world + layout.communicator.flags, 0x6);
        match layout.communicator.name {
            Text::Inline(name) => self.write(world + name, b"MPI_COMM_WORLD"),
            Text::Pointer(name) => {
                let text = self.text("", "MPI_COMM_WORLD");
                self.set(world + name, text.0);
            }
        }
        self.object("ompi_mpi_comm_null", "ompi_communicator_t");
        self.object("ompi_mpi_windows", "opal_pointer_array_t");
        self.object("ompi_file_f_to_c_table", "opal_pointer_array_t");
        let table = self.object("ompi_mpi_communicators", "opal_pointer_array_t");
        // The last two slots are reserved for communicators that are being made.
        let slots = self.array(&[world, Address(0), Address(1), world]);
        self.set_int(table + layout.pointer_array.size, 4);
        self.set(table + layout.pointer_array.items, slots);
        world
    }

    fn add_receive(&mut self, layout: &Layout, world: Address) {
        let (at, size) = (&layout.ob1, BASE_REQUEST_SIZE);
        let base = self.class(
            "mca_pml_base_request_t",
            size,
            self.places["ompi_request_t_class"],
        );
        let class = self.class("mca_pml_ob1_send_request_t", size + at.send.size, base);
        self.pool(layout, "mca_pml_base_send_requests", class);
        let class = self.class("mca_pml_ob1_recv_request_t", size + at.receive.size, base);
        let request = self.pool(layout, "mca_pml_base_recv_requests", class);
        self.places.insert("request".into(), request);
        let datatype = self.allocate("", 32);
        let sync = self.allocate("sync", 64);
        self.set_int(sync, 1);
        self.set(request + layout.request.complete, sync.0);
        self.set_int(request + layout.request.state, 2);
        self.set_int(request + at.request.kind, 2);
        self.set(request + at.request.comm, world.0);
        self.set(request + at.request.datatype, datatype.0);
        self.set_int(request + size - at.request.peer_before_end, 1);
        self.set_int(request + size - at.request.tag_before_end, 7);

        self.class("mca_pml_ob1_comm_proc_t", at.peer.size, Address(0));
        let peer = self.object("peer", "mca_pml_ob1_comm_proc_t");
        self.set_int(peer + at.peer.expected_sequence, 1);
        self.link(layout, peer + at.peer.receives, &[request]);
        self.link(layout, peer + at.peer.unexpected, &[]);
        self.class("mca_pml_ob1_comm_t", at.communicator.size, Address(0));
        let queues = self.object("queues", "mca_pml_ob1_comm_t");
        let peers = self.array(&[Address(0), peer]);
        self.link(layout, queues + at.communicator.wild_receives, &[]);
        self.set(queues + at.communicator.peers, peers);
        self.set(queues + at.communicator.peer_count, 2);
        self.set(world + layout.communicator.pml, queues.0);
    }

    fn target(&self) -> Target<'_> {
        Target {
            world_size: 4,
            world: None,
            memory: self,
            symbols: self,
        }
    }

    fn try_reading(&self) -> Result<Reading, Missing> {
        let reader = open(&self.target()).unwrap()?;
        let sync = self.places["sync"];
        let frame = FrameView {
            symbol: Some("ompi_request_default_wait_all"),
            stack: sync..sync + 64,
            saved_registers: Vec::new(),
        };
        let thread = ThreadView {
            context: None,
            arguments: Default::default(),
            tid: Tid(1),
            call: Some("MPI_Waitall"),
            frames: vec![frame],
        };
        Ok(reader.copy(self)?.describe(self, &[thread]))
    }
}

/// The reading of each layout's process after `change`.
fn readings(change: impl Fn(&mut Process, &Layout)) -> impl Iterator<Item = Reading> {
    LAYOUTS.iter().map(move |layout| {
        let mut process = Process::new(layout);
        change(&mut process, layout);
        process.try_reading().unwrap()
    })
}

/// Checks that `change` hides the wait and the queues, and keeps this many communicators.
#[track_caller]
fn assert_gap(reason: &str, communicators: usize, change: impl Fn(&mut Process, &Layout)) {
    for reading in readings(change) {
        assert!(
            reading.missing[0].to_string().contains(reason),
            "{reading:?}"
        );
        assert_eq!(reading.communicators.len(), communicators);
        assert_eq!(reading.state.thread_level, Some(ThreadLevel::Single));
        assert!(!reading.state.requests_complete && reading.state.requests.is_empty());
        assert_eq!(
            (reading.state.unexpected, reading.state.tallies),
            (None, None)
        );
        let call = &reading.calls[0];
        assert_eq!(
            (call.call.name.as_str(), &call.call.wait),
            ("MPI_Waitall", &Wait::Unknown)
        );
        assert_eq!(
            (call.identity, call.activity),
            (None, CallActivity::Working)
        );
    }
}

#[test]
fn an_intact_process_is_read() {
    for reading in readings(|_, _| {}) {
        assert_eq!(reading.missing, []);
        assert_eq!(
            reading.communicators[0].name.as_deref(),
            Some("MPI_COMM_WORLD")
        );
        assert_eq!(reading.calls[0].call.wait, Wait::All(vec![RequestId(0)]));
        assert_eq!(reading.calls[0].activity, CallActivity::Polling);
        let Operation::Receive(from) = reading.state.requests[0].operation else {
            panic!("{reading:?}");
        };
        assert_eq!((from.peer, from.tag), (Peer::Rank(Rank(1)), Tag::Value(7)));
    }
}

#[test]
fn an_unknown_version_or_size_gives_no_communicators() {
    assert_gap("unknown way", 0, |process, _| {
        process.text("ompi_version_string", "6.0.0");
    });
    assert_gap("unknown way", 0, |process, _| {
        process.set(process.places["ompi_communicator_t_class"] + 56, 376);
    });
}

/// The layout for a build of `version` whose classes are its family's, but for `sizes`.
fn layout_for(version: &str, sizes: &[(&str, u64)]) -> Option<&'static Layout> {
    let family = LAYOUTS
        .iter()
        .rfind(|it| it.version_prefix[..1] == version[..1]);
    let mut process = Process::new(family.unwrap());
    for &(class, size) in sizes {
        process.set(process.places[&format!("{class}_class")] + 56, size);
    }
    layout_of(&process.target(), version)
}

#[test]
fn the_communicators_size_tells_where_its_later_fields_are() {
    let fields = |version, size| {
        let at = &layout_for(version, &[("ompi_communicator_t", size)])?.communicator;
        Some((at.my_rank, at.local_group, at.pml))
    };
    assert_eq!(fields("5.0.3", 368), Some((220, 248, 312)));
    assert_eq!(fields("5.0.3", 344), Some((220, 248, 312)));
    assert_eq!(fields("5.0.8amzn1", 384), Some((220, 264, 328)));
    assert_eq!(fields("5.0.8", 352), Some((220, 256, 320)));
    assert_eq!(fields("4.1.7rc1", 352), Some((228, 248, 328)));
    assert_eq!(fields("5.0.3", 360), None);
    assert_eq!(fields("4.1.6", 368), None);
    assert_eq!(fields("4.0.5", 344), None);
    assert_eq!(fields("5.0.0rc2", 368), None);
    assert_eq!(fields("5.0.0a1", 368), None);
}

#[test]
fn a_size_that_a_larger_lock_explains_is_refused() {
    let sizes = [("ompi_communicator_t", 368 + 16), ("ompi_win_t", 288 + 16)];
    assert!(layout_for("5.0.3", &sizes).is_none());
}

#[test]
fn a_process_may_have_any_number_of_endpoints() {
    for version in ["4.1.6", "5.0.8"] {
        for size in [96, 112, 128] {
            assert!(layout_for(version, &[("ompi_proc_t", size)]).is_some());
        }
        assert!(layout_for(version, &[("opal_proc_t", 80)]).is_none());
    }
}

#[test]
fn an_endpoint_is_found_in_any_slot_but_not_in_the_padding() {
    for (layout, slots) in itertools::iproduct!(LAYOUTS.iter(), 1..=5) {
        let mut process = Process::new(layout);
        let end = layout.ucx.endpoints + 8 * slots;
        let class = process.places["ompi_proc_t_class"];
        process.set(class + 56, end + layout.process.padding);
        let peer = process.places["process 1"];
        process.set(peer + end - 8, 0xe1);
        process.set(peer + end, 0xe0);
        let objects = Objects::new(&process, layout);
        let globals = Globals::find(&process.target()).unwrap();
        let comms = Communicators::copy(&objects, &globals).unwrap();
        let found = ucx::endpoints(&objects, &comms, CommId(0)).unwrap();
        assert_eq!(found, HashMap::from([(Address(0xe1), 1)]));
    }
}

#[test]
fn a_release_with_offsets_of_its_own_is_preferred_to_its_family() {
    let low_pair = |version| layout_for(version, &[]).unwrap().han.low_pair;
    assert_eq!(["4.1.0", "4.1.1", "4.1.10"].map(low_pair), [8, 16, 16]);
}

#[test]
fn the_first_nonblocking_tag_of_each_release_is_known() {
    for (version, last_blocking, firsts) in [("4.1.9", -26, [-27, -29]), ("5.0.9", -31, [-33, -34])]
    {
        let layout = layout_for(version, &[]).unwrap();
        assert!(firsts.iter().all(|&tag| layout.is_nonblocking_tag(tag)));
        assert!(!layout.is_nonblocking_tag(last_blocking));
    }
}

#[test]
fn an_unknown_pml_keeps_the_communicators() {
    assert_gap("yalla pml", 1, |process, layout| {
        let component = process.places["mca_pml_base_selected_component"];
        process.write(component + layout.pml.component_name, b"yalla");
    });
    for class in [
        "mca_pml_ob1_comm_t_class",
        "mca_pml_ob1_recv_request_t_class",
    ] {
        assert_gap("unknown way", 1, |process, _| {
            process.set(process.places[class] + 56, 999)
        });
    }
}

#[test]
fn a_half_done_update_is_a_gap() {
    assert_gap("being changed", 1, |process, layout| {
        let request = process.places["request"];
        process.set(request + layout.list.next, request.0);
    });
    // Taken from its queue, and not yet marked as matched.
    assert_gap("being changed", 1, |process, layout| {
        process.link(
            layout,
            process.places["peer"] + layout.ob1.peer.receives,
            &[],
        );
    });
    assert_gap("being changed", 1, |process, layout| {
        let pool = process.places["mca_pml_base_recv_requests"];
        process.set(pool + layout.free_list.allocated, 0);
        process.set(pool + layout.free_list.alignment, 0);
    });
}

#[test]
fn an_absurd_count_is_refused() {
    assert_gap("more than", 1, |process, layout| {
        process.set(
            process.places["queues"] + layout.ob1.communicator.peer_count,
            u64::MAX,
        );
    });
}

#[test]
fn a_waitall_that_has_not_marked_all_its_requests_is_unknown() {
    for reading in readings(|process, _| process.set_int(process.places["sync"], 2)) {
        assert_eq!(reading.calls[0].call.wait, Wait::Unknown);
        assert_eq!(reading.calls[0].activity, CallActivity::Working);
    }
}

#[test]
fn a_new_receive_changes_the_identity_but_only_a_message_is_progress() {
    let posted = readings(|process, layout| {
        process.set_int(
            process.places["queues"] + layout.ob1.communicator.receive_sequence,
            1,
        );
    });
    let arrived = readings(|process, layout| {
        process.set_int(
            process.places["peer"] + layout.ob1.peer.expected_sequence,
            2,
        );
    });
    for (before, posted, arrived) in itertools::izip!(readings(|_, _| {}), posted, arrived) {
        assert_ne!(before.calls[0].identity, posted.calls[0].identity);
        assert_ne!(before.calls[0].identity, arrived.calls[0].identity);
        assert_eq!(before.progress, posted.progress);
        assert_ne!(before.progress, arrived.progress);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damage_gives_a_gap_or_a_whole_reading(
        layout in 0..LAYOUTS.len(),
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), prop_oneof![0..4u64, BASE..BASE + 8192, any::<u64>()]),
            1..4,
        ),
    ) {
        let mut process = Process::new(&LAYOUTS[layout]);
        let words = (0..).zip(process.bytes.chunks_exact(8));
        let in_use: Vec<u64> = words.filter(|(_, word)| *word != [0; 8]).map(|(at, _)| at).collect();
        for (word, value) in damage {
            process.set(Address(BASE + 8 * word.get(&in_use)), value);
        }
        if let Ok(Reading { state, communicators, missing, .. }) = process.try_reading() {
            prop_assert_eq!(state.requests_complete, has_world(state.phase) && missing.is_empty());
            for envelope in state.requests.iter().filter_map(|it| it.operation.envelope()) {
                prop_assert!((envelope.comm.unwrap().0 as usize) < communicators.len());
            }
        }
    }
}
