//! Turns a call's arguments into what it waits for.

use snapshot::calls::{self, Kind, Scope};
use snapshot::{
    Call, Certainty, Collective, CommId, Communicator, Envelope, Operation, Peer, Rank, RankSet,
    Request, RequestId, SendMode, Wait,
};

use super::abi::{Abi, Evidence};
use crate::memory::Memory;
use crate::mpi::{Arguments, Transfer};

/// The only communicator whose members are known.
const WORLD: CommId = CommId(0);

pub fn world(size: u32) -> Communicator {
    Communicator {
        members: RankSet::world(size),
        name: Some("MPI_COMM_WORLD".into()),
        ..Communicator::default()
    }
}

pub struct Interpreter<'a> {
    pub memory: &'a dyn Memory,
    pub evidence: Evidence,
    pub size: u32,
    pub requests: &'a mut Vec<Request>,
}

impl Interpreter<'_> {
    pub fn call(&mut self, name: &str, arguments: &Arguments) -> Call {
        let abi = self.evidence.abi_of(arguments.comm);
        let on_world = (abi.zip(arguments.comm)).is_some_and(|(abi, comm)| abi.is_world(comm));
        let comm = on_world.then_some(WORLD);
        let envelope = |transfer| self.envelope(abi, comm, transfer);
        let send = |mode| envelope(arguments.send).map(|it| Operation::Send(it, mode));
        let receive = || envelope(arguments.receive).map(Operation::Receive);
        let call = calls::of(name);
        let operations = match call.kind {
            _ if !call.blocks() => [None, None],
            Kind::Send(mode) => [send(mode), None],
            Kind::Receive => [receive(), None],
            Kind::SendReceive => [send(SendMode::Standard), receive()],
            Kind::Probe => [envelope(arguments.receive).map(Operation::Probe), None],
            _ => [None, None],
        };
        let wait = match (call.kind, call.scope) {
            (Kind::Finalize, _) => collective(Some(WORLD), None),
            (Kind::Collective(_), Scope::Communicator) => {
                collective(comm, self.rank(comm, arguments.root))
            }
            _ => self.wait_for(operations.into_iter().flatten().collect()),
        };
        Call {
            wait,
            ..Call::named(name)
        }
    }

    fn wait_for(&mut self, operations: Vec<Operation>) -> Wait {
        let certainty = match operations.len() {
            0 => return Wait::Unknown,
            1 => Certainty::Exact,
            // Either half of an exchange may be over.
            _ => Certainty::Inferred,
        };
        let first = self.requests.len() as u32;
        self.requests
            .extend(operations.into_iter().map(|operation| Request {
                certainty,
                ..Request::new(operation)
            }));
        Wait::All((first..self.requests.len() as u32).map(RequestId).collect())
    }

    fn rank(&self, comm: Option<CommId>, number: Option<i32>) -> Option<Rank> {
        let number = u32::try_from(number?).ok()?;
        (comm == Some(WORLD) && number < self.size).then_some(Rank(number))
    }

    /// `None` for a transfer with `MPI_PROC_NULL`, which waits for nothing.
    fn envelope(
        &self,
        abi: Option<Abi>,
        comm: Option<CommId>,
        transfer: Transfer,
    ) -> Option<Envelope> {
        let peer = |number| {
            self.rank(comm, Some(number))
                .map_or(Peer::Unknown, Peer::Rank)
        };
        let envelope = transfer.envelope(abi.map(Abi::wildcards), peer)?;
        let bytes = || {
            let size = abi?.size_of(transfer.datatype?, self.memory)?;
            size.checked_mul(transfer.count?)
        };
        Some(Envelope {
            comm,
            bytes: bytes(),
            ..envelope
        })
    }
}

fn collective(comm: Option<CommId>, root: Option<Rank>) -> Wait {
    Wait::Collective(Collective {
        comm,
        root,
        ..Collective::default()
    })
}
