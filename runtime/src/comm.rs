//! Communicators and their handles.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ledger::{CommunicatorEntry, PartnerList, PartnersEntry};
use slab::Slab;

use crate::abi::{ANY_SOURCE, CommHandle, PROC_NULL, ROOT, UNDEFINED};
use crate::attribute::Attributes;
use crate::error::{Class, Result};
use crate::group::{self, Group};
use crate::handler::HandlerSlot;
use crate::record::LEDGER;
use crate::topology::{Neighbours, Topology};
use crate::world::{World, lock};

const WORLD_CONTEXT: u64 = 0;
const SELF_CONTEXT: u64 = 1;

/// Set in derived contexts, and in no others.
const DERIVED: u64 = 1 << 63;

/// Pending requests share it, so it stays in the ledger for as long as they name it.
pub struct Comm {
    /// Keeps its messages apart from those of the members' other communicators.
    pub context: u64,
    /// This process's place in `members`.
    pub rank: usize,
    /// The world rank of each member.
    pub members: Group,
    /// For an intercommunicator, the world rank of each member of the other group.
    pub remote: Option<Group>,
    pub topology: Option<Arc<Topology>>,
    pub attributes: Attributes,
    /// How many contexts have been derived for each purpose.
    derived: Mutex<BTreeMap<u64, u64>>,
    pub handler: HandlerSlot,
    entry: Mutex<CommunicatorEntry>,
    /// The sources and destinations in the ledger, once something has used them.
    lists: OnceLock<[PartnersEntry; 2]>,
}

impl Comm {
    fn new(context: u64, rank: usize, members: Group, remote: Option<Group>) -> Self {
        let others = remote.as_deref().unwrap_or_default();
        Self {
            context,
            rank,
            entry: Mutex::new(LEDGER.add_communicator(context, &members, others, false)),
            members,
            remote,
            topology: None,
            lists: OnceLock::new(),
            attributes: Attributes::default(),
            derived: Mutex::default(),
            handler: HandlerSlot::default(),
        }
    }

    /// Gives `None` if this process is not among `members`, or `remote` is empty.
    pub fn child(&self, context: u64, members: Group, remote: Option<Group>) -> Option<Self> {
        let rank = group::place_of(&members, self.process())?;
        if remote.as_ref().is_some_and(|remote| remote.is_empty()) {
            return None;
        }
        Some(self.bequeath(Self::new(context, rank, members, remote)))
    }

    /// A child with the same groups.
    pub fn twin(&self, context: u64) -> Self {
        self.bequeath(Self::new(
            context,
            self.rank,
            self.members.clone(),
            self.remote.clone(),
        ))
    }

    fn bequeath(&self, child: Self) -> Self {
        child.handler.set(self.handler.get());
        child
    }

    pub fn arranged(self, topology: Option<Arc<Topology>>) -> Self {
        Self { topology, ..self }
    }

    pub fn of(handle: CommHandle) -> Result<Arc<Self>> {
        World::get()?.communicators().get(handle).cloned()
    }

    /// A context that the job has never used.
    pub fn fresh_context() -> Result<u64> {
        Ok(SELF_CONTEXT + 1 + World::get()?.shared.unique_number())
    }

    /// A context for when there is no time to agree on one. Members get the same on their nth call
    /// with one `purpose`. It is a hash, so two others are equal by a chance of one in 2^63.
    pub fn derived_context(&self, purpose: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.context, purpose).hash(&mut hasher);
        let mut derived = lock(&self.derived);
        let count = derived.entry(hasher.finish()).or_default();
        *count += 1;
        count.hash(&mut hasher);
        hasher.finish() | DERIVED
    }

    /// This process's rank in the world.
    pub fn process(&self) -> u32 {
        self.members[self.rank]
    }

    pub fn neighbours(&self) -> Result<Neighbours> {
        let absent = || Class::Topology.because("the communicator has no topology");
        let topology = self.topology.as_ref().ok_or_else(absent)?;
        let neighbours = topology.neighbours(self.rank);
        let record = |list, peers: &[Option<usize>]| {
            let ranks = Vec::from_iter(
                peers
                    .iter()
                    .filter_map(|&it| self.members.get(it?).copied()),
            );
            PartnersEntry::new(&LEDGER, self.context, list, &ranks)
        };
        self.lists.get_or_init(|| {
            [
                record(PartnerList::Sources, &neighbours.sources),
                record(PartnerList::Destinations, &neighbours.destinations),
            ]
        });
        Ok(neighbours)
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The world ranks that the ranks in a call's arguments refer to.
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.members)
    }

    pub fn entry(&self) -> MutexGuard<'_, CommunicatorEntry> {
        lock(&self.entry)
    }

    /// Checks an argument that names one of the [`Comm::peers`]. `role` is what the message calls it.
    pub fn member(&self, rank: c_int, role: &str, class: Class) -> Result<usize> {
        let size = self.peers().len();
        let member = usize::try_from(rank).ok().filter(|&rank| rank < size);
        member.ok_or_else(|| {
            let name = match rank {
                ANY_SOURCE => " (MPI_ANY_SOURCE)",
                PROC_NULL => " (MPI_PROC_NULL)",
                ROOT => " (MPI_ROOT)",
                UNDEFINED => " (MPI_UNDEFINED)",
                _ => "",
            };
            class.because(format!(
                "{role} {rank}{name} is not in a communicator of size {size}"
            ))
        })
    }
}

pub struct Communicators {
    world: Arc<Comm>,
    alone: Arc<Comm>,
    made: Slab<Arc<Comm>>,
}

impl Communicators {
    pub fn new(rank: u32, size: u32) -> Self {
        let world = Comm::new(WORLD_CONTEXT, rank as usize, (0..size).collect(), None);
        world.entry().set_name("MPI_COMM_WORLD");
        let alone = Comm::new(SELF_CONTEXT, 0, [rank].into(), None);
        alone.entry().set_name("MPI_COMM_SELF");
        Self {
            world: Arc::new(world),
            alone: Arc::new(alone),
            made: Slab::new(),
        }
    }

    fn get(&self, handle: CommHandle) -> Result<&Arc<Comm>> {
        match handle {
            CommHandle::WORLD => Ok(&self.world),
            CommHandle::SELF => Ok(&self.alone),
            CommHandle::NULL => Err(Class::Comm.because("the communicator is MPI_COMM_NULL")),
            _ => (handle.key().and_then(|key| self.made.get(key)))
                .ok_or_else(|| Class::Comm.because("the communicator was freed or never made")),
        }
    }

    /// `MPI_COMM_NULL` once the program has freed it.
    pub fn handle_of(&self, comm: &Arc<Comm>) -> CommHandle {
        let made = (self.made.iter()).map(|(key, it)| (CommHandle::from_key(key), it));
        let predefined = [
            (CommHandle::WORLD, &self.world),
            (CommHandle::SELF, &self.alone),
        ];
        let found = predefined
            .into_iter()
            .chain(made)
            .find(|(_, it)| Arc::ptr_eq(it, comm));
        found.map_or(CommHandle::NULL, |(handle, _)| handle)
    }

    pub fn add(&mut self, comm: Comm) -> CommHandle {
        CommHandle::from_key(self.made.insert(Arc::new(comm)))
    }

    pub fn free(&mut self, handle: CommHandle) {
        if let Some(key) = handle.key() {
            self.made.try_remove(key);
        }
    }
}
