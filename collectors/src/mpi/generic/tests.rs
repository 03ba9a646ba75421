use snapshot::{Certainty, CommId, Envelope, Operation, Peer, Rank, Tag, Tid, Wait};

use crate::memory::{Address, Memory, Symbols, Unreadable};
use crate::mpi::{Arguments, CallActivity, Reading, Target, ThreadView, Transfer};

const MPICH_WORLD: u64 = 0x4400_0000;
const MPICH_DOUBLE: u64 = 0x4c00_080b;

/// A process that has these symbols and no readable memory.
struct Process(&'static [&'static str]);

impl Symbols for Process {
    fn address_of(&self, name: &str) -> Option<Address> {
        self.0.contains(&name).then_some(Address(0x7000))
    }
}

impl Memory for Process {
    fn read(&self, address: Address, _: &mut [u8]) -> Result<(), Unreadable> {
        Err(Unreadable(address))
    }
}

fn read(symbols: &'static [&'static str], call: &str, arguments: Arguments) -> Option<Reading> {
    let process = &Process(symbols);
    let target = Target {
        memory: process,
        symbols: process,
        world_size: 4,
        world: None,
    };
    let thread = ThreadView {
        context: None,
        tid: Tid(1),
        call: Some(call),
        frames: Vec::new(),
        arguments,
    };
    let copied = super::open(&target, None)?.unwrap().copy(process).unwrap();
    Some(copied.describe(process, &[thread]))
}

fn transfer(datatype: u64, peer: i32, tag: i32) -> Transfer {
    Transfer {
        count: Some(3),
        datatype: Some(datatype),
        peer: Some(peer),
        tag: Some(tag),
    }
}

/// Whether it is on the world, and its peer, tag and size.
fn receive(
    symbols: &'static [&'static str],
    comm: u64,
    receive: Transfer,
) -> (bool, Peer, Tag, Option<u64>) {
    let arguments = Arguments {
        comm: Some(comm),
        receive,
        ..Arguments::default()
    };
    let reading = read(symbols, "MPI_Recv", arguments).unwrap();
    let envelope = reading.state.requests[0].operation.envelope();
    let &Envelope {
        comm,
        peer,
        tag,
        bytes,
    } = envelope.unwrap();
    (comm == Some(CommId(0)), peer, tag, bytes)
}

#[test]
fn each_family_has_its_own_wildcards_and_sizes() {
    let any = |bytes| (true, Peer::Any, Tag::Any, bytes);
    let mpich = &["MPI_Init", "MPI_Abi_get_version"];
    let doubles = transfer(MPICH_DOUBLE, -2, -1);
    assert_eq!(receive(mpich, MPICH_WORLD, doubles), any(Some(24)));
    let complex16 = transfer(0x2e3, -1, -2);
    assert_eq!(receive(mpich, 0x101, complex16), any(Some(48)));
    let open_mpi = &["MPI_Init", "ompi_mpi_comm_world"];
    assert_eq!(receive(open_mpi, 0x7000, transfer(8, -1, -1)), any(None));
}

#[test]
fn a_rank_is_known_on_the_world_only() {
    let on = |comm, peer| receive(&["MPI_Init"], comm, transfer(MPICH_DOUBLE, peer, 7));
    let known = (true, Peer::Rank(Rank(3)), Tag::Value(7), Some(24));
    assert_eq!(on(MPICH_WORLD, 3), known);
    assert_eq!(on(MPICH_WORLD, 4).1, Peer::Unknown);
    let split = (false, Peer::Unknown, Tag::Value(7), Some(24));
    assert_eq!(on(0x8400_0002, 3), split);
    let pointer = (false, Peer::Unknown, Tag::Value(7), None);
    assert_eq!(on(0x5555_8400_0010, -2), pointer);
}

#[test]
fn either_half_of_an_exchange_may_be_over() {
    let exchange = |dest| {
        let arguments = Arguments {
            comm: Some(MPICH_WORLD),
            send: transfer(MPICH_DOUBLE, dest, 1),
            receive: transfer(MPICH_DOUBLE, 2, 1),
            ..Arguments::default()
        };
        let reading = read(&["MPI_Init"], "MPI_Sendrecv", arguments).unwrap();
        reading.state.requests
    };
    let certainties: Vec<_> = exchange(1).iter().map(|half| half.certainty).collect();
    assert_eq!(certainties, [Certainty::Inferred; 2]);
    let [only] = &exchange(-1)[..] else {
        panic!("a send to MPI_PROC_NULL is listed");
    };
    assert!(matches!(only.operation, Operation::Receive(_)));
    assert_eq!(only.certainty, Certainty::Exact);
}

#[test]
fn what_arguments_cannot_show_stays_unknown() {
    let reading = read(&["MPI_Init"], "MPI_Waitall", Arguments::default()).unwrap();
    assert_eq!(reading.calls[0].call.wait, Wait::Unknown);
    assert_eq!(reading.calls[0].activity, CallActivity::Unknown);
    assert!(!reading.state.requests_complete && reading.state.unexpected.is_none());
    assert_eq!(reading.missing, [snapshot::Missing::UnknownLibrary]);
    assert!(reading.only_arguments);
    assert!(read(&[], "MPI_Waitall", Arguments::default()).is_none());
}
