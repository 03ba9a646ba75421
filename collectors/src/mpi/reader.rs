//! The contract between the sampler and a reader of MPI state.
//!
//! A reader works in three steps, so that the job is held only to copy: it is opened while the
//! rank runs, it copies while the rank is held, and it describes the copy after the release.

use std::ops::Range;

pub use snapshot::Missing;
use snapshot::{
    Call, Collective, CommId, Communicator, Library, Message, MpiState, Peer, Rank, RequestId,
    Rotation, Tid, Wait,
};

use crate::arch::{Context, addresses_taken};
use crate::memory::{Address, Memory, Symbols, Unreadable};
use crate::name_patterns;
use crate::worlds::WorldPlace;

/// A process, as a reader sees it when it is opened.
pub struct Target<'a> {
    pub memory: &'a dyn Memory,
    pub symbols: &'a dyn Symbols,
    /// As the launcher has it.
    pub world_size: u32,
    /// Present in a job of several worlds.
    pub world: Option<&'a WorldPlace>,
}

impl<'a> Target<'a> {
    /// A process of a job of `job_size` ranks, which are one world unless `world` is given.
    pub(crate) fn within(
        world: Option<&'a WorldPlace>,
        job_size: u32,
        memory: &'a dyn Memory,
        symbols: &'a dyn Symbols,
    ) -> Self {
        let world_size = world.map_or(job_size, |it| it.size);
        Self {
            memory,
            symbols,
            world_size,
            world,
        }
    }
}

impl Target<'_> {
    pub fn address_of(&self, symbol: &str) -> Option<Address> {
        self.symbols.address_of(symbol)
    }

    /// The text at a symbol, cut at `limit` bytes.
    pub fn text(&self, symbol: &str, limit: u64) -> Option<String> {
        self.memory.c_string(self.address_of(symbol)?, limit).ok()
    }

    /// The addresses that the first `BYTES` of a function take, in its order.
    pub fn taken_by<const BYTES: usize>(&self, function: &str) -> Option<Vec<Address>> {
        let start = self.address_of(function)?;
        let code = self.memory.array::<BYTES>(start).ok()?;
        Some(addresses_taken(&code, start.0).map(Address).collect())
    }
}

/// Leaves the address out, so that the gaps of many ranks join.
impl From<Unreadable> for Missing {
    fn from(_: Unreadable) -> Self {
        Self::UnreadableMemory
    }
}

/// Reads the MPI state of one process.
pub trait Reader: Send + Sync {
    fn library(&self) -> Library;

    /// The process's rank and the size of its world, once MPI is initialized.
    fn identity(&self, memory: &dyn Memory) -> Option<(Rank, u32)>;

    /// Whether it reads a ledger, which names each thread's call without the help of a stack.
    fn is_ledger(&self) -> bool {
        false
    }

    /// Copies whatever changes as the rank runs. The job waits for this, so it must be quick.
    /// `memory` caches whole pages, which makes small reads cheap.
    fn copy(&self, memory: &dyn Memory) -> Result<Box<dyn Copied>, Missing>;
}

/// MPI state as it was while the rank was held.
pub trait Copied: Send {
    /// `memory` gives the threads' stacks and all that [`Reader::copy`] touched as they were
    /// then, and anything else as it is now.
    fn describe(&self, memory: &dyn Memory, threads: &[ThreadView<'_>]) -> Reading;
}

/// An unwound thread.
pub struct ThreadView<'a> {
    pub tid: Tid,
    /// The standard's name for the MPI call that the stack shows, such as `MPI_Recv`.
    pub call: Option<&'a str>,
    /// The frames of that call, innermost first. The last is the one that the program called,
    /// which in Fortran is a binding. Empty outside MPI.
    pub frames: Vec<FrameView<'a>>,
    pub arguments: Arguments,
    /// Only a thread that was stopped has one.
    pub context: Option<&'a Context>,
}

impl ThreadView<'_> {
    /// Whether a frame of its call is of one of these functions.
    pub fn is_in(&self, patterns: &str) -> bool {
        self.frames.iter().any(|frame| frame.is_of(patterns))
    }
}

/// What the program passed to a call, as the C binding takes it. What is present is exact.
///
/// A handle is the whole register or slot, so a library with 32-bit handles must cut it. Ranks are
/// the communicator's own, and wildcards are the library's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    pub comm: Option<u64>,
    pub peer_comm: Option<u64>,
    pub group: Option<u64>,
    pub window: Option<u64>,
    pub file: Option<u64>,
    pub root: Option<i32>,
    pub send: Transfer,
    /// Of a probe too, and the other leader and the tag of a call that makes a communicator.
    pub receive: Transfer,
    /// The array of a Wait or Test call, and its length.
    pub requests: Option<(Address, u32)>,
}

/// One direction of a point-to-point call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub count: Option<u64>,
    pub datatype: Option<u64>,
    pub peer: Option<i32>,
    pub tag: Option<i32>,
}

pub struct FrameView<'a> {
    /// The ELF symbol, as it is in the file. Stripped libraries name exported functions only.
    pub symbol: Option<&'a str>,
    /// The frame's part of the stack.
    pub stack: Range<Address>,
    /// What this frame has in those callee-saved registers that could be restored.
    pub saved_registers: Vec<u64>,
}

impl FrameView<'_> {
    pub fn is_of(&self, patterns: &str) -> bool {
        (self.symbol).is_some_and(|symbol| name_patterns::matches(patterns, symbol))
    }
}

/// Where a call was made, as the ledger at an address has noted it.
#[derive(Clone, Copy, Debug)]
pub struct RecordedSite {
    pub ledger: Address,
    pub site: ledger::Site,
}

impl RecordedSite {
    /// A return address that no ledger has noted, and whose callers are unknown.
    pub fn at(address: Address) -> Option<Self> {
        let (ledger, site) = (Address(0), ledger::Site::new(address.0)?);
        Some(Self { ledger, site })
    }

    pub fn return_address(self) -> Address {
        Address(self.site.address())
    }

    /// The callers never change, so they need not be read during a hold.
    pub fn path(self, memory: &dyn Memory, with_callers: bool) -> ledger::Path {
        let fetch = |at, buffer: &mut _| with_callers && memory.read(Address(at), buffer).is_ok();
        ledger::read::path_to(&fetch, self.ledger.0, self.site)
    }
}

/// One rank's MPI state in one sample.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The table that every [`snapshot::CommId`] in this reading indexes.
    pub communicators: Vec<Communicator>,
    /// The table that every [`snapshot::StackId`] in this reading indexes.
    pub sites: Vec<RecordedSite>,
    pub state: MpiState,
    pub calls: Vec<CallReading>,
    /// Where each thread's call returns to, as a ledger tells it.
    pub call_sites: Vec<(Tid, RecordedSite)>,
    /// Changes when the rank sends or receives a message or completes a collective, and not when
    /// it polls in vain.
    pub progress: Option<u64>,
    /// Unexpected messages that announce a pending send, by that request's address in its sender.
    pub announcements: Vec<(Address, Message)>,
    /// The addresses of the sends whose envelopes only their announcements tell.
    pub announced_sends: Vec<(Address, RequestId)>,
    pub missing: Vec<Missing>,
    /// No queue could be read, so the calls rest on their arguments.
    pub only_arguments: bool,
}

impl Reading {
    /// Turns a reader's numbers, which count from its own world, into the job's.
    pub fn renumber(&mut self, world: &WorldPlace) {
        let (by, size) = (world.first, world.job_size);
        let rotation = Rotation { by, size };
        rotation.state(&mut self.state);
        for comm in &mut self.communicators {
            rotation.communicator(comm);
            comm.is_inferred |= world.is_guessed;
        }
        (self.calls.iter_mut()).for_each(|it| rotation.call(&mut it.call));
        for (_, message) in &mut self.announcements {
            if let Peer::Rank(rank) = &mut message.envelope.peer {
                *rank = rotation.rank(*rank);
            }
        }
    }

    /// A reader knows the size of the world only from the rank's memory, which may be damaged.
    pub fn check_is_within(&self, world_size: u32) -> Result<(), Missing> {
        let members = self.communicators.iter().map(|comm| &comm.members);
        let epochs = self.state.history.iter().flat_map(|it| &it.epochs);
        let partners = epochs.flatten().filter_map(|epoch| epoch.kind.partners());
        match members.chain(partners).filter_map(|set| set.last()).max() {
            Some(rank) if rank.0 >= world_size => Err(Missing::StrayRank {
                rank: rank.0.into(),
                size: world_size.into(),
            }),
            _ => Ok(()),
        }
    }
}

/// The MPI call of one thread.
#[derive(Clone, Debug)]
pub struct CallReading {
    pub tid: Tid,
    pub call: Call,
    /// Equal in two samples only if the thread stayed in one call between them. `None` leaves the
    /// proof to a watch on the return address.
    pub identity: Option<u64>,
    pub activity: CallActivity,
}

impl CallReading {
    /// A call of which nothing but the name is known.
    pub fn unread(tid: Tid, name: &str) -> Self {
        Self {
            tid,
            call: Call::named(name),
            identity: None,
            activity: CallActivity::Working,
        }
    }

    /// `MPI_Finalize`, once it has run the program's callbacks.
    pub fn finalize(tid: Tid, world: Option<CommId>, is_waiting: bool) -> Self {
        let mut reading = Self::unread(tid, "MPI_Finalize");
        reading.call.wait = Wait::Collective(Collective {
            comm: world,
            ..Collective::default()
        });
        // A process finalizes once.
        reading.identity = Some(0);
        reading.polling_if(is_waiting)
    }

    pub fn polling_if(mut self, is_waiting: bool) -> Self {
        if is_waiting {
            self.activity = CallActivity::Polling;
        }
        self
    }
}

/// How a thread spends its time inside a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallActivity {
    /// It sleeps, and has dealt with everything sent to it so far.
    Asleep,
    /// It is in the library's waiting loop, and sees what has arrived whenever it gets to run.
    Polling,
    /// It does something else, or nothing shows that it waits.
    Working,
    /// The library is one whose waiting cannot be told from its working.
    Unknown,
}

#[cfg(test)]
mod tests {
    use snapshot::{Epoch, EpochKind, RankSet, Stage};

    use super::*;

    #[test]
    fn a_reading_may_name_no_rank_outside_the_job() {
        let mut with_members = Reading::default();
        with_members.communicators.push(Communicator {
            members: RankSet::world(5),
            ..Communicator::default()
        });
        let mut with_partners = Reading::default();
        let history = with_partners.state.history.get_or_insert_default();
        std::sync::Arc::make_mut(history).epochs = Some(vec![Epoch {
            window: CommId(0),
            kind: EpochKind::Access(Rank(4).into()),
            stage: Stage::Open,
            site: None,
        }]);
        for reading in [with_members, with_partners] {
            assert!(reading.check_is_within(5).is_ok());
            let reason = reading.check_is_within(4).unwrap_err().to_string();
            assert_eq!(reason, "its MPI state names rank 4, in a job of 4");
        }
    }
}
