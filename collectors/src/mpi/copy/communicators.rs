//! The communicators of a copy, with their names and members.

use itertools::Itertools;
use snapshot::calls::Scope;
use snapshot::{CommId, Communicator, Peer, Rank};

use super::contexts::Contexts;
use super::library::{Answer, Handle, Library, OUT, mpi};
use crate::arch::WORD;
use crate::memory::Address;
use crate::mpi::abi::Family;
use crate::mpi::common::{communicator, count_outsiders, is_made_up_window_name, ranks_in};
use crate::sandbox::{Origin, Stop};

/// In all communicators but the world.
const MOST_MEMBERS: usize = 1 << 22;
const MOST_COMMUNICATORS: usize = 4096;
/// Open MPI's numbers have holes where communicators were freed.
const LONGEST_HOLE: usize = 24;
const MPICH_DIRECT: u32 = 0x8400_0000;
const MPICH_INDIRECT: u32 = 0xc400_0000;
const MPICH_BLOCK: usize = 1 << 12;

/// How far into a window or a file, and into what that points at, its communicator may be.
const HOLDER_BYTES: u64 = 768;

/// The rest of a context tells a window or a file from the communicator that serves it.
pub const CONTEXT_BITS: u64 = 0xffff;

pub struct Comm {
    pub id: CommId,
    pub handle: Handle,
    /// The process that each rank in its messages stands for.
    pub peers: Vec<Peer>,
    pub is_inter: bool,
}

impl Comm {
    pub fn peer(&self, number: i32) -> Peer {
        let known = usize::try_from(number)
            .ok()
            .and_then(|it| self.peers.get(it));
        known.copied().unwrap_or(Peer::Unknown)
    }
}

pub struct Communicators {
    /// The world is the first.
    pub all: Vec<Comm>,
    /// Those, and windows and files.
    pub listed: Vec<Communicator>,
    world_size: u32,
    world_group: Handle,
    contexts: Contexts,
}

impl Communicators {
    pub fn list(library: &mut Library, world_size: u32) -> Answer<Self> {
        let world = library.constants.world;
        let mut comms = Self {
            all: Vec::new(),
            listed: Vec::new(),
            world_size,
            world_group: library.part("Comm_group", world)?,
            contexts: Contexts::learn(library),
        };
        library.keep_changes();
        comms.add(library, world)?;
        let others = match library.constants.family {
            Family::OpenMpi => numbered(library),
            Family::Mpich => pooled(library),
            Family::Standard => Vec::new(),
        };
        for handle in others {
            comms.find(library, handle);
        }
        Ok(comms)
    }

    /// Lists it if it is not listed yet.
    pub fn find(&mut self, library: &mut Library, handle: Handle) -> Option<&Comm> {
        if !self.all.iter().any(|it| it.handle == handle) {
            library.attempt(|it| self.add(it, handle))?;
        }
        self.all.iter().find(|it| it.handle == handle)
    }

    fn add(&mut self, library: &mut Library, handle: Handle) -> Answer<()> {
        let members: usize = self.all.iter().skip(1).map(|it| it.peers.len()).sum();
        (members < MOST_MEMBERS).then_some(()).ok_or(Stop::Spent)?;
        let is_inter = library.number("Comm_test_inter", handle)? != 0;
        let context = self.contexts.of(library, handle).ok_or(Stop::Crashed)?;
        let mut group = |function| {
            let group = library.part(function, handle)?;
            self.members(library, group)
        };
        let local = group("Comm_group")?;
        let remote = is_inter.then(|| group("Comm_remote_group")).transpose()?;
        // Open MPI names each one after its number and its parent.
        let name = library.name("Comm_get_name", handle)?;
        let name = name.filter(|it| !(library.is_open_mpi() && it.starts_with("MPI COMM")));
        let id = self.add_entry(context, name, &local, remote.as_deref());
        self.all.push(Comm {
            id,
            handle,
            peers: remote.unwrap_or(local),
            is_inter,
        });
        Ok(())
    }

    fn add_entry(
        &mut self,
        context: u64,
        name: Option<String>,
        local: &[Peer],
        remote: Option<&[Peer]>,
    ) -> CommId {
        let ((local, has_outsiders), remote) = (ranks_in(local), remote.map(ranks_in));
        self.listed.push(Communicator {
            name,
            has_outsiders: has_outsiders || remote.as_ref().is_some_and(|it| it.1),
            ..communicator(context, &local, remote.as_ref().map(|it| &it.0))
        });
        CommId(self.listed.len() as u32 - 1)
    }

    pub fn members(&self, library: &mut Library, group: Handle) -> Answer<Vec<Peer>> {
        let world = self.world_size;
        let peer = |number: i32| match u32::try_from(number) {
            Ok(rank) if rank < world => Peer::Rank(Rank(rank)),
            _ => Peer::Outsider,
        };
        if group == self.world_group {
            return Ok((0..world as i32).map(peer).collect());
        }
        let size = library.number("Group_size", group)?;
        let count = u32::try_from(size)
            .ok()
            .filter(|&it| it <= snapshot::MOST_RANKS);
        let bytes = 4 * u64::from(count.ok_or(Stop::Crashed)?);
        let theirs = library.buffer;
        let numbers = (0..size).flat_map(i32::to_ne_bytes).collect_vec();
        library.sandbox.write(theirs, &numbers)?;
        let ours = theirs + bytes;
        mpi!(
            library,
            "Group_translate_ranks",
            group,
            size,
            theirs,
            self.world_group,
            ours
        )?;
        let places = (0..bytes).step_by(4);
        let peers = places.map(|at| library.int(ours + at).map(peer));
        let mut peers = peers.collect::<Answer<Vec<_>>>()?;
        count_outsiders(&mut peers);
        Ok(peers)
    }

    /// Stands a communicator in for a window or a file.
    pub fn of_holder(
        &mut self,
        library: &mut Library,
        scope: Scope,
        holder: Handle,
    ) -> Option<CommId> {
        let is_file = scope == Scope::File;
        // ROMIO may hold a lock throughout its call, and then tells nothing.
        let members = library.attempt(|it| {
            let group = it.part(
                if is_file {
                    "File_get_group"
                } else {
                    "Win_get_group"
                },
                holder,
            )?;
            self.members(it, group)
        });
        let (object, name) = match is_file {
            true => (Some(Address(holder.0)), "a file".into()),
            false => {
                let name = library
                    .attempt(|it| it.name("Win_get_name", holder))
                    .flatten();
                let name = name.filter(|it| !is_made_up_window_name(it));
                (
                    library.object(holder).ok(),
                    name.unwrap_or("a window".into()),
                )
            }
        };
        let mut held = |hops| object.map_or(Vec::new(), |it| self.held_by(library, it, hops));
        let members = members.or_else(|| Some(self.all[*held(0).first()?].peers.clone()))?;
        let alike = held(1)
            .into_iter()
            .map(|it| &self.all[it])
            .filter(|it| it.peers == members);
        // Any choice will do that all members make. Without one, alike holders count as one.
        let context = alike.map(|it| self.listed[it.id.0 as usize].context).max();
        let context = context.unwrap_or(0) | ((1 + u64::from(is_file)) * (CONTEXT_BITS + 1));
        Some(self.add_entry(context, Some(name), &members, None))
    }

    /// The places in `all` of the communicators that an object refers to.
    fn held_by(&self, library: &mut Library, object: Address, hops: u32) -> Vec<usize> {
        let mut found = Vec::new();
        for offset in (0..HOLDER_BYTES).step_by(WORD as usize) {
            let Ok(word) = library.pointer(object + offset) else {
                break;
            };
            let halves = [word.0, word.0 >> 32].map(|it| library.handle_in(it));
            let is_pointer = library.sandbox.origin(word) == Some(Origin::Private);
            let pointee = is_pointer.then(|| library.handle_of(word).ok()).flatten();
            let is_it = |it: &Comm| halves.contains(&it.handle) || pointee == Some(it.handle);
            match self.all.iter().position(is_it) {
                Some(place) => found.push(place),
                None if is_pointer && hops > 0 => {
                    found.extend(self.held_by(library, word, hops - 1))
                }
                None => {}
            }
        }
        found
    }
}

/// By the numbers that Fortran knows them by. The first three are predefined.
fn numbered(library: &mut Library) -> Vec<Handle> {
    let (mut handles, mut hole) = (Vec::new(), 0);
    for number in 3..MOST_COMMUNICATORS as i32 {
        match library.evaluate("Comm_f2c", &[number.into()]) {
            Ok(0) if hole < LONGEST_HOLE => hole += 1,
            Ok(0) | Err(_) => break,
            Ok(handle) => {
                handles.push(Handle(handle));
                hole = 0;
            }
        }
    }
    handles
}

/// A library that checks no arguments would describe a freed communicator too, so this looks at
/// the objects. They are first used in their order.
fn pooled(library: &mut Library) -> Vec<Handle> {
    let mut handles = Vec::new();
    for first in std::iter::once(MPICH_DIRECT).chain((MPICH_INDIRECT..).step_by(MPICH_BLOCK)) {
        library.attempt(|it| mpi!(it, "Comm_test_inter", Handle(first.into()), OUT));
        let Some(block) = library.pools.block(library.sandbox, first) else {
            break;
        };
        for handle in (first..).take(MPICH_BLOCK) {
            let Some((object, references)) = block.object(library.sandbox, handle) else {
                break;
            };
            let mut body = (3 * WORD..block.object_bytes).step_by(WORD as usize);
            let was_used =
                body.any(|at| library.pointer(object + at).is_ok_and(|it| !it.is_null()));
            if !was_used || handles.len() == MOST_COMMUNICATORS {
                return handles;
            }
            handles.extend((references > 0).then_some(Handle(handle.into())));
        }
    }
    handles
}
