//! Communicators, their members, and the hidden ones behind windows, files and collectives.

use std::collections::HashMap;

use snapshot::calls::Scope;
use snapshot::{CommId, Communicator, Peer, Rank, RankSet};

use super::Globals;
use super::layout::Text;
use super::objects::{Objects, inconsistent};
use crate::arch::WORD;
use crate::memory::Address;
use crate::mpi::Missing;
use crate::mpi::common::{communicator, count_outsiders, is_made_up_window_name, ranks_in};
use crate::worlds::WorldPlace;

const INTER: u32 = 0x1;
const NAME_IS_SET: u32 = 0x2;
const INTRINSIC: u32 = 0x4;
const ALLOW_OVERTAKING: u32 = 0x8;

/// How far into a window's or file's private data its communicator may be.
const WINDOW_MODULE_BYTES: u64 = 2048;
const FILE_MODULE_BYTES: u64 = 128;
/// `c_coll` starts with a function and a module for each of these.
const BLOCKING_COLLECTIVES: u64 = 17;

pub struct Comm {
    pub address: Address,
    /// The pml's own state for it. Null while the communicator is being made.
    pub pml: Address,
    /// Whether the program has it as a communicator, a window or a file.
    pub scope: Scope,
    /// The program's handle: the window or file if it serves one, otherwise `address`.
    pub handle: Address,
    /// `mpi_assert_allow_overtaking` is set, so its messages are not numbered.
    pub allows_overtaking: bool,
    /// An intercommunicator's hidden communicator for its local group.
    pub local_comm: Address,
    context: u64,
    name: Option<String>,
    flags: u32,
    local_group: Address,
    remote_group: Address,
}

/// The communicators of one rank, indexed by [`CommId`].
#[derive(Default)]
pub struct Communicators {
    all: Vec<Comm>,
    by_address: HashMap<Address, CommId>,
    /// The `ompi_proc_t` entries of each group but the world's, whose order is known.
    groups: HashMap<Address, Vec<Address>>,
    pub world: Option<CommId>,
    world_group: Address,
    world_size: u32,
    own_process: Address,
}

/// The world ranks in each group. Processes outlive groups, so these can be read after the release.
pub struct Members<'a> {
    comms: &'a Communicators,
    groups: HashMap<Address, Vec<Peer>>,
}

/// The process's rank and the size of its world.
pub fn place_in_world(objects: &Objects<'_>, world: Address) -> Option<(Rank, u32)> {
    let (memory, layout) = (objects.memory, objects.layout);
    let group = memory
        .pointer(world + layout.communicator.local_group)
        .ok()?;
    let rank = memory.u32(world + layout.communicator.my_rank).ok()?;
    let size = memory.u32(group + layout.group.count).ok()?;
    (objects.is_a(group, "ompi_group_t") && rank < size).then_some((Rank(rank), size))
}

impl Communicators {
    pub fn copy(objects: &Objects<'_>, globals: &Globals) -> Result<Self, Missing> {
        let (memory, layout) = (objects.memory, objects.layout);
        let broken = || inconsistent("communicators");
        let (rank, world_size) = place_in_world(objects, globals.world).ok_or_else(broken)?;
        let world_group = memory.pointer(globals.world + layout.communicator.local_group)?;
        let processes = memory.pointer(world_group + layout.group.processes)?;
        let mut comms = Self {
            world_group,
            world_size,
            own_process: memory.pointer(processes + u64::from(rank.0) * WORD)?,
            ..Self::default()
        };
        for (slot, address) in (0..).zip(objects.pointer_array(globals.communicators)?) {
            // A slot that is reserved for a new communicator holds 1, or the parent.
            if address.0 > 1
                && address != globals.null_communicator
                && memory.u32(address + layout.communicator.index)? == slot
            {
                comms.add(objects, address, slot)?;
            }
        }
        comms.world = Some(comms.at(globals.world).ok_or_else(broken)?);
        comms.find_windows(objects, globals.windows)?;
        comms.find_files(objects, globals.files)?;
        Ok(comms)
    }

    fn add(&mut self, objects: &Objects<'_>, address: Address, slot: u32) -> Result<(), Missing> {
        let (memory, at) = (objects.memory, &objects.layout.communicator);
        if !objects.is_a(address, "ompi_communicator_t") {
            return Err(inconsistent("communicators"));
        }
        let flags = memory.u32(address + at.flags)?;
        let comm = Comm {
            address,
            pml: memory.pointer(address + at.pml)?,
            scope: Scope::Communicator,
            handle: address,
            allows_overtaking: memory.u32(address + at.assertions)? & ALLOW_OVERTAKING != 0,
            context: match at.extended_context {
                // The first word is zero unless the communicator descends from a session.
                Some(words) => {
                    let base = memory.u64(address + words)?;
                    base.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ memory.u64(address + words + WORD)?
                }
                None => slot.into(),
            },
            name: match at.name {
                _ if flags & NAME_IS_SET == 0 => None,
                Text::Inline(name) => objects.name(address + name)?,
                Text::Pointer(name) => objects.name(memory.pointer(address + name)?)?,
            },
            flags,
            local_group: memory.pointer(address + at.local_group)?,
            remote_group: memory.pointer(address + at.remote_group)?,
            local_comm: memory.pointer(address + at.local_comm)?,
        };
        self.add_group(objects, comm.local_group)?;
        self.add_group(objects, comm.remote_group)?;
        self.by_address
            .insert(address, CommId(self.all.len() as u32));
        self.all.push(comm);
        Ok(())
    }

    fn add_group(&mut self, objects: &Objects<'_>, group: Address) -> Result<(), Missing> {
        if group == self.world_group || self.groups.contains_key(&group) {
            return Ok(());
        }
        if !objects.is_a(group, "ompi_group_t") {
            return Err(inconsistent("groups"));
        }
        let (memory, at) = (objects.memory, &objects.layout.group);
        let count = memory.u32(group + at.count)?;
        let processes = objects.pointers(memory.pointer(group + at.processes)?, count.into())?;
        self.groups.insert(group, processes);
        Ok(())
    }

    fn find_windows(&mut self, objects: &Objects<'_>, table: Address) -> Result<(), Missing> {
        let (memory, at) = (objects.memory, &objects.layout.window);
        for window in objects.pointer_array(table)? {
            if window.is_null() || !objects.is_a(window, "ompi_win_t") {
                continue;
            }
            let module = memory.pointer(window + at.module)?;
            let group = memory.pointer(window + at.group)?;
            if let Some(id) = self.duplicate_in(objects, module, WINDOW_MODULE_BYTES, group) {
                let name = objects.name(window + at.name)?;
                let name = name.filter(|name| !is_made_up_window_name(name));
                let name = name.unwrap_or("a window".into());
                self.assign(id, Scope::Window, window, name);
            }
        }
        Ok(())
    }

    fn find_files(&mut self, objects: &Objects<'_>, table: Address) -> Result<(), Missing> {
        let (memory, at) = (objects.memory, &objects.layout.file);
        let files = objects.pointer_array(table)?;
        for file in files.into_iter().filter(|file| !file.is_null()) {
            let Some(size) = objects.size_as(file, "ompi_file_t") else {
                continue;
            };
            let Some(parent) = self.at(memory.pointer(file + at.comm)?) else {
                continue;
            };
            let group = self.get(parent).local_group;
            // OMPIO keeps its communicator in the module's data, and ROMIO one pointer further.
            let data = memory.pointer(file + size - at.module_before_end)?;
            let mut places = [Some(data), memory.pointer(data).ok()]
                .into_iter()
                .flatten();
            let found =
                places.find_map(|at| self.duplicate_in(objects, at, FILE_MODULE_BYTES, group));
            if let Some(id) = found.filter(|&id| id != parent) {
                self.assign(id, Scope::File, file, "a file".into());
            }
        }
        Ok(())
    }

    /// The first communicator that a component's private data points at, if it is a duplicate:
    /// one that shares `group` with its parent. This spares us a layout for each component.
    fn duplicate_in(
        &self,
        objects: &Objects<'_>,
        data: Address,
        bytes: u64,
        group: Address,
    ) -> Option<CommId> {
        let id = objects.words(data, bytes).find_map(|word| self.at(word))?;
        let comm = self.get(id);
        (comm.local_group == group && comm.flags & INTRINSIC == 0).then_some(id)
    }

    fn assign(&mut self, id: CommId, scope: Scope, handle: Address, name: String) {
        let comm = &mut self.all[id.0 as usize];
        (comm.scope, comm.handle, comm.name) = (scope, handle, Some(name));
    }

    pub fn at(&self, address: Address) -> Option<CommId> {
        self.by_address.get(&address).copied()
    }

    pub fn get(&self, id: CommId) -> &Comm {
        &self.all[id.0 as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (CommId, &Comm)> {
        (0..).map(CommId).zip(&self.all)
    }

    /// The `ompi_proc_t` entries of those whom the communicator's messages go to, by rank.
    pub fn remote_processes(
        &self,
        objects: &Objects<'_>,
        id: CommId,
    ) -> Result<Vec<Address>, Missing> {
        if let Some(processes) = self.groups.get(&self.get(id).remote_group) {
            return Ok(processes.clone());
        }
        let world = self.world_group + objects.layout.group.processes;
        objects.pointers(objects.memory.pointer(world)?, self.world_size.into())
    }

    /// Those that have a member besides this process.
    pub fn shared(&self) -> impl Iterator<Item = (CommId, &Comm)> {
        self.iter().filter(|(_, comm)| {
            let size = self.groups.get(&comm.local_group).map(Vec::len);
            comm.flags & INTER != 0 || size.unwrap_or(self.world_size as usize) > 1
        })
    }

    /// For each hidden communicator that carries out the collectives of another, that other. An
    /// intercommunicator has one for its local group, and han several.
    pub fn served(&self, objects: &Objects<'_>) -> HashMap<CommId, CommId> {
        let mut served = HashMap::new();
        for (id, whole) in self.iter() {
            let han = han_parts(objects, whole.address).unwrap_or_default();
            let parts = han.into_iter().chain([whole.local_comm]);
            served.extend(parts.filter_map(|part| Some((self.at(part)?, id))));
        }
        // han may serve an intercommunicator's local group.
        let outermost = |whole| *served.get(whole).unwrap_or(whole);
        served
            .iter()
            .map(|(&part, whole)| (part, outermost(whole)))
            .collect()
    }

    pub fn members(
        &self,
        objects: &Objects<'_>,
        world: Option<&WorldPlace>,
    ) -> Result<Members<'_>, Missing> {
        let (memory, at) = (objects.memory, &objects.layout.process);
        let own_job = memory.u32(self.own_process + at.job).ok();
        let peer = |entry: Address| {
            let (job, rank) = if entry.0 & 1 == 1 {
                // A process not yet contacted is its packed name, with 15 bits of its job's number
                // within the launcher and the 16 that tell launchers apart.
                let job = (entry.0 >> 1 & 0x7fff | entry.0 & 0xffff_0000) as u32;
                let is_own = job == own_job? & !0x8000;
                (if is_own { own_job? } else { job }, (entry.0 >> 32) as u32)
            } else if objects.is_a(entry, "ompi_proc_t") {
                let field = |offset| memory.u32(entry + offset).ok();
                (field(at.job)?, field(at.rank)?)
            } else {
                return None;
            };
            if job == own_job? {
                return (rank < self.world_size).then_some(Peer::Rank(Rank(rank)));
            }
            let of_our_launcher = world.filter(|_| own_job.is_some_and(|it| it >> 16 == job >> 16));
            let relative = of_our_launcher.and_then(|it| it.rank_of(job & 0xffff, rank));
            Some(relative.map_or(Peer::Outsider, Peer::Rank))
        };
        let groups = self.groups.iter().map(|(&group, entries)| {
            let peers = entries.iter().map(|&entry| peer(entry));
            let mut peers: Vec<_> = peers.collect::<Option<_>>()?;
            count_outsiders(&mut peers);
            Some((group, peers))
        });
        let groups = groups
            .collect::<Option<_>>()
            .ok_or_else(|| inconsistent("groups"))?;
        Ok(Members {
            comms: self,
            groups,
        })
    }
}

/// The hidden communicators, within and between hosts, on which han runs `whole`'s collectives.
fn han_parts(objects: &Objects<'_>, whole: Address) -> Option<Vec<Address>> {
    let (memory, layout) = (objects.memory, objects.layout);
    let table = memory
        .pointer(whole + layout.communicator.collectives)
        .ok()?;
    let entries = objects.words(table, BLOCKING_COLLECTIVES * 2 * WORD);
    let mut modules = entries.skip(1).step_by(2);
    let (module, size) = modules
        .find_map(|module| Some((module, objects.size_as(module, "mca_coll_han_module_t")?)))?;
    let own_fields = module + objects.size_as(module, "mca_coll_base_module_t")?;
    let pairs = [
        memory.pointer(own_fields + layout.han.low_pair).ok()?,
        memory.pointer(own_fields + layout.han.up_pair).ok()?,
        module + size - layout.han.levels_before_end,
    ];
    let parts = pairs.map(|pair| objects.words(pair, 2 * WORD));
    Some(parts.into_iter().flatten().collect())
}

impl Members<'_> {
    /// The process that a communicator's messages call `rank`.
    pub fn peer(&self, comm: CommId, rank: i32) -> Peer {
        let Ok(rank) = u32::try_from(rank) else {
            return Peer::Unknown;
        };
        match self.groups.get(&self.comms.get(comm).remote_group) {
            Some(peers) => peers.get(rank as usize).copied().unwrap_or(Peer::Unknown),
            None if rank < self.comms.world_size => Peer::Rank(Rank(rank)),
            None => Peer::Unknown,
        }
    }

    pub fn describe(&self) -> Vec<Communicator> {
        let sets = (self.groups.iter()).map(|(&group, peers)| (group, ranks_in(peers)));
        let sets: HashMap<Address, (RankSet, bool)> = sets.collect();
        let world = (RankSet::world(self.comms.world_size), false);
        let describe = |comm: &Comm| {
            let (local, local_outsiders) = sets.get(&comm.local_group).unwrap_or(&world);
            let (remote, remote_outsiders) = sets.get(&comm.remote_group).unwrap_or(&world);
            Communicator {
                name: comm.name.clone(),
                has_outsiders: *local_outsiders || *remote_outsiders,
                ..communicator(
                    comm.context,
                    local,
                    (comm.flags & INTER != 0).then_some(remote),
                )
            }
        };
        self.comms.all.iter().map(describe).collect()
    }
}
