//! What a call's arguments add to the library's structures, and whether the two agree.

use snapshot::calls::{Kind, Properties};
use snapshot::{CommId, Envelope, Operation, Peer, Rank, Tag};

use super::communicators::{Communicators, Members};
use super::objects::Objects;
use super::pml::{ANY, Header, tag_of};
use crate::memory::Address;
use crate::mpi::{Arguments, Transfer};

/// One call's arguments, in the rank's own terms.
pub struct Passed<'a> {
    pub objects: &'a Objects<'a>,
    pub comms: &'a Communicators,
    pub members: &'a Members<'a>,
    pub arguments: &'a Arguments,
}

impl Passed<'_> {
    /// The communicator passed, or the one behind the window or file.
    pub fn comm(&self) -> Option<CommId> {
        let Arguments {
            comm, window, file, ..
        } = *self.arguments;
        let handle = Address(comm.or(window).or(file)?);
        let mut all = self.comms.iter();
        all.find_map(|(id, comm)| (comm.handle == handle).then_some(id))
    }

    /// The root's number means something only on the communicator that was passed with it.
    pub fn root_on(&self, comm: Option<CommId>) -> Option<Rank> {
        let comm = self.comm().filter(|&passed| Some(passed) == comm)?;
        match self.members.peer(comm, self.arguments.root?) {
            Peer::Rank(root) => Some(root),
            _ => None,
        }
    }

    /// The operation of a call that makes exactly one, unless nothing of it is known.
    pub fn operation(&self, call: Properties) -> Option<Operation> {
        let envelope = self.envelope(self.transfer(call)?)?;
        Some(match call.kind {
            Kind::Send(mode) => Operation::Send(envelope, mode),
            Kind::Receive => Operation::Receive(envelope),
            _ => Operation::Probe(envelope),
        })
    }

    /// Whether `header` cannot be that of the call's one operation.
    pub fn rule_out(&self, call: Properties, header: &Header) -> bool {
        let differs = |passed: Option<i32>, read| passed.is_some_and(|it| it != ANY && it != read);
        self.transfer(call).is_some_and(|transfer| {
            self.comm().is_some_and(|comm| comm != header.comm)
                || differs(transfer.peer, header.peer)
                || differs(transfer.tag, header.tag)
        })
    }

    /// The handles in the array of a Wait or Test call.
    pub fn requests(&self) -> Option<Vec<Address>> {
        let (array, count) = self.arguments.requests?;
        self.objects.pointers(array, count.into()).ok()
    }

    fn transfer(&self, call: Properties) -> Option<&Transfer> {
        match call.kind {
            Kind::Send(_) if call.blocks() => Some(&self.arguments.send),
            Kind::Receive | Kind::Probe => Some(&self.arguments.receive),
            _ => None,
        }
    }

    fn envelope(&self, transfer: &Transfer) -> Option<Envelope> {
        let comm = self.comm();
        (comm.is_some() || transfer.tag.is_some()).then(|| Envelope {
            comm,
            peer: match (transfer.peer, comm) {
                (Some(ANY), _) => Peer::Any,
                (Some(rank), Some(comm)) => self.members.peer(comm, rank),
                _ => Peer::Unknown,
            },
            tag: transfer.tag.map_or(Tag::Unknown, tag_of),
            bytes: (transfer.datatype.zip(transfer.count))
                .and_then(|(datatype, count)| self.objects.bytes_of(Address(datatype), count)),
        })
    }
}
