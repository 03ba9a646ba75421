//! Communicators, and what a context number says about them.

use std::collections::HashMap;

use itertools::Itertools;
use snapshot::{CommId, Communicator, Peer};

use super::globals::Heaps;
use super::layout::Layout;
use super::members::Group;
use crate::memory::{Address, Memory};
use crate::mpi::Missing;
use crate::mpi::common::communicator;

const LONGEST_NAME: u64 = 128;
const INTERCOMMUNICATOR: u32 = 1;
/// `MPI_COMM_WORLD` in the standard ABI. `MPI_COMM_SELF` follows it, there and in memory.
const STANDARD_WORLD: u64 = 0x101;

/// `ADIOI_FileD`.
const FILE_COOKIE: u32 = 2_487_376;
const FILE_COMMUNICATOR: u64 = 0x40;

/// The number by which messages are matched. Its low bits set apart the traffic of collectives,
/// and the hidden communicators that MPICH derives from each of the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u16);

impl Context {
    pub fn is_internal(self) -> bool {
        self != self.of_parent()
    }

    pub fn of_communicator(self) -> Self {
        Self(self.0 & !1)
    }

    fn of_parent(self) -> Self {
        Self(self.0 & !0xf)
    }

    /// Which of the hidden communicators it is, from 1 to 7, or 0 for the program's own.
    pub fn derivation(self) -> u16 {
        (self.0 & 0xf) >> 1
    }
}

#[derive(Clone, Copy)]
pub struct Comm {
    pub address: Address,
    handle: u32,
    /// These two differ in an intercommunicator.
    pub send_context: Context,
    pub receive_context: Context,
    pub rank: i32,
    /// That of its next nonblocking collective.
    pub next_tag: i32,
    local: Group,
    remote: Option<Group>,
}

impl Comm {
    /// `None` for one that is still being put together.
    fn read(memory: &dyn Memory, layout: &Layout, address: Address) -> Option<Self> {
        let at = &layout.communicator;
        let field = |offset| memory.u32(address + offset).ok();
        let context = |offset| memory.u16(address + offset).ok().map(Context);
        let is_inter = field(at.kind)? == INTERCOMMUNICATOR;
        let (local, remote) = Group::pair(memory, &at.members, address, is_inter)?;
        let rank = field(at.rank)?;
        let sizes_agree = field(at.local_size)? == local.size
            && remote.is_none_or(|remote| field(at.remote_size) == Some(remote.size));
        (sizes_agree && rank < local.size).then_some(Self {
            address,
            handle: field(0)?,
            send_context: context(at.context)?,
            receive_context: context(at.receive_context)?,
            rank: rank as i32,
            next_tag: field(at.next_tag)? as i32,
            local,
            remote,
        })
    }

    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    pub fn size(&self) -> u32 {
        self.local.size
    }

    pub fn is_solitary(&self) -> bool {
        !self.is_inter() && self.local.size == 1
    }
}

/// All of a rank's communicators.
#[derive(Default)]
pub struct Comms {
    all: HashMap<Address, Comm>,
    /// `None` where two claim a context, as one from `MPI_Comm_idup` may until it has its own.
    by_receive_context: HashMap<Context, Option<Address>>,
    by_send_context: HashMap<Context, Vec<Address>>,
    world: Address,
}

impl Comms {
    pub fn copy(
        memory: &dyn Memory,
        layout: &Layout,
        heaps: &Heaps,
        world: Address,
    ) -> Result<Self, Missing> {
        let predefined = [world, world + layout.communicator.size];
        let mut comms = Self {
            world,
            ..Self::default()
        };
        let addresses = predefined
            .into_iter()
            .chain(heaps.communicators.objects(memory)?);
        for comm in addresses.filter_map(|address| Comm::read(memory, layout, address)) {
            let claim = comms.by_receive_context.entry(comm.receive_context);
            let owner = claim.or_insert(Some(comm.address));
            if owner.is_some_and(|owner| owner != comm.address && predefined.contains(&owner)) {
                continue;
            }
            owner.take_if(|owner| *owner != comm.address);
            let senders = comms.by_send_context.entry(comm.send_context);
            senders.or_default().push(comm.address);
            comms.all.insert(comm.address, comm);
        }
        Ok(comms)
    }

    pub fn at(&self, address: Address) -> Option<&Comm> {
        self.all.get(&address)
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Comm> {
        self.all.values().sorted_by_key(|it| it.address)
    }

    pub fn world(&self) -> Option<&Comm> {
        self.at(self.world)
    }

    pub fn receiving_on(&self, context: Context) -> Option<&Comm> {
        self.at((*self.by_receive_context.get(&context.of_communicator())?)?)
    }

    /// An intercommunicator sends on the other group's context, which may mean another thing here.
    pub fn sending_on(&self, context: Context) -> impl Iterator<Item = &Comm> {
        let addresses = self.by_send_context.get(&context.of_communicator());
        addresses.into_iter().flatten().map(|at| &self.all[at])
    }

    /// The program's communicator that `comm` is, or serves.
    pub fn parent<'a>(&'a self, comm: &'a Comm) -> Option<&'a Comm> {
        match comm.receive_context.derivation() {
            0 => Some(comm),
            _ => self.receiving_on(comm.receive_context.of_parent()),
        }
    }
}

/// The communicators that a reading mentions. Listing members takes time, so no others are listed.
pub struct Table<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'static Layout,
    pub heaps: &'a Heaps,
    pub comms: &'a Comms,
    pub world_size: u32,
    pub listed: Vec<Communicator>,
    pub ids: HashMap<Address, Option<CommId>>,
}

impl<'a> Table<'a> {
    /// The entry for the program's communicator that `comm` is, or serves.
    pub fn id(&mut self, comm: &Comm) -> Option<CommId> {
        let parent = self.comms.parent(comm)?;
        if let Some(&id) = self.ids.get(&parent.address) {
            return id;
        }
        let id = self.describe(parent).map(|description| {
            self.listed.push(description);
            CommId(self.listed.len() as u32 - 1)
        });
        self.ids.insert(parent.address, id);
        id
    }

    /// Lists those too that the reading does not mention, for the sake of their other halves.
    pub fn list_all(&mut self) {
        for comm in self.comms.in_order() {
            self.id(comm);
        }
    }

    fn describe(&self, comm: &Comm) -> Option<Communicator> {
        let ranks = |group: Group| group.ranks(self.memory, self.world_size);
        let remote = comm.remote.map_or(Some(None), |it| ranks(it).map(Some))?;
        // The two groups of an intercommunicator hold the same pair, swapped.
        let context = comm.send_context.0.min(comm.receive_context.0);
        let found = communicator(context.into(), &ranks(comm.local)?, remote.as_ref());
        let size = comm.local.size + comm.remote.map_or(0, |it| it.size);
        Some(Communicator {
            name: self.name_at(comm.address + self.layout.communicator.name),
            has_outsiders: found.members.len() < size as usize,
            ..found
        })
    }

    fn name_at(&self, address: Address) -> Option<String> {
        let name = self.memory.c_string(address, LONGEST_NAME).ok();
        name.filter(|name| !name.is_empty())
    }

    /// Names the private communicator of a window or a file, unless it has a name.
    pub fn call_it(&mut self, id: CommId, name: String) {
        self.listed[id.0 as usize].name.get_or_insert(name);
    }

    /// Who is meant by a source or destination given on `comm`.
    pub fn peer(&self, comm: &Comm, index: i32) -> Peer {
        let group = comm.remote.unwrap_or(comm.local);
        match index {
            _ if index == self.layout.any_source => Peer::Any,
            _ => group.peer(self.memory, index, self.world_size),
        }
    }

    pub fn of_handle(&self, handle: u64) -> Option<&'a Comm> {
        let comms = self.comms;
        match handle.checked_sub(STANDARD_WORLD) {
            _ if !self.layout.handles_are_addresses => {
                let mut all = comms.all.values();
                all.find(|comm| comm.handle == handle as u32)
            }
            Some(index @ (0 | 1)) => comms.at(comms.world + index * self.layout.communicator.size),
            _ => comms.at(Address(handle)),
        }
    }

    /// A window's communicator and name.
    pub fn of_window(&self, handle: u64) -> Option<(&'a Comm, Option<String>)> {
        let window = match self.layout.handles_are_addresses {
            true => Address(handle),
            false => self.heaps.windows.object(self.memory, handle as u32)?,
        };
        let at = &self.layout.window;
        let comm = self.memory.pointer(window + at.communicator).ok()?;
        Some((self.comms.at(comm)?, self.name_at(window + at.name)))
    }

    pub fn of_file(&self, handle: u64) -> Option<&'a Comm> {
        let file = Some(Address(handle)).filter(|&it| self.memory.u32(it) == Ok(FILE_COOKIE))?;
        self.of_handle(self.memory.u64(file + FILE_COMMUNICATOR).ok()?)
    }

    /// The communicator of a send, from the context and sender in its UCX tag.
    pub fn of_send(&self, context: Context, sender: i32, to: Peer) -> Option<&'a Comm> {
        let comms = self.comms;
        let possible = comms.sending_on(context).filter(|comm| comm.rank == sender);
        match possible.collect_vec()[..] {
            [only] => Some(only),
            ref several => {
                let reaches = |comm: &&&Comm| {
                    let group = comm.remote.unwrap_or(comm.local);
                    (0..group.size as i32)
                        .any(|it| group.member(self.memory, it, self.world_size) == to)
                };
                several.iter().filter(reaches).exactly_one().ok().copied()
            }
        }
    }
}
