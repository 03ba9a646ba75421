//! Finds the library's variables, with or without their names.

use std::collections::HashSet;

use itertools::Itertools;

use super::layout::{Layout, Site};
use super::pool::{Kind, PER_BLOCK, Pool};
use crate::memory::{Address, Memory, Unreadable};
use crate::mpi::Target;

/// How much of a function is searched for the addresses that it takes.
const CODE_BYTES: usize = 2048;

/// The start of `MPIR_Process_t`, which is the same in every layout.
const RANK: u64 = 0xc;
const SIZE: u64 = 0x10;
const HOSTS: u64 = 0x1c;
const INITIALIZED: u32 = 2;

/// In `MPIDI_UCX_global_t`.
const FIRST_WORKER: u64 = 8;

#[derive(Clone, Copy)]
pub struct Globals {
    pub layout: &'static Layout,
    pub process: Address,
    pub thread_info: Address,
    pub world_state: Address,
}

/// What can be recognized only once MPI is initialized.
#[derive(Clone, Copy)]
pub struct Heaps {
    pub communicators: Pool,
    pub windows: Pool,
    pub requests: Pool,
    /// The endpoint of rank 0, and the place of the first worker's address.
    pub ucx: Option<(Address, Address)>,
    /// `MPIDI_POSIX_global`, in a build that has shared memory of its own.
    pub shared_memory: Option<Address>,
}

fn locate(target: &Target<'_>, site: &Site, fits: impl Fn(Address) -> bool) -> Option<Address> {
    match site {
        Site::Named { symbol } => target.address_of(symbol).filter(|&at| fits(at)),
        Site::Nameless { used_by, skip } => {
            let taken = target.taken_by::<CODE_BYTES>(used_by)?.into_iter();
            taken.unique().skip(*skip).find(|&at| fits(at))
        }
    }
}

impl Globals {
    /// `None` if the library is not of this layout.
    pub fn find(target: &Target<'_>, layout: &'static Layout) -> Option<Self> {
        let small_number = |site, most| {
            let fits = |at| target.memory.u32(at).is_ok_and(|value| value <= most);
            locate(target, site, fits)
        };
        let globals = Self {
            layout,
            process: small_number(&layout.globals.process, 2)?,
            thread_info: small_number(&layout.globals.thread_info, layout.thread_levels[3])?,
            world_state: small_number(&layout.globals.world_state, 2)?,
        };
        globals.pool(target, Kind::Communicator).map(|_| globals)
    }

    fn pool(&self, target: &Target<'_>, kind: Kind) -> Option<Pool> {
        let (at, sites) = (self.layout, &self.layout.globals);
        let (site, object_size, per_block) = match kind {
            Kind::Communicator => (&sites.communicators, at.communicator.size, PER_BLOCK),
            Kind::Window => (&sites.windows, at.window.size, PER_BLOCK),
            Kind::Request => (&sites.requests, at.request.size, at.request.per_block),
        };
        let pool_at = |header| Pool {
            header,
            layout: &at.pool,
            kind,
            object_size,
            per_block,
        };
        let fits = |header| pool_at(header).is_as_expected(target.memory);
        locate(target, site, fits).map(pool_at)
    }

    /// `None` before MPI is initialized, or if the library is not of this layout after all.
    pub fn heaps(&self, target: &Target<'_>) -> Option<Heaps> {
        let (_, size) = self.place_in_world(target.memory)?;
        Some(Heaps {
            communicators: self.pool(target, Kind::Communicator)?,
            windows: self.pool(target, Kind::Window)?,
            requests: self.pool(target, Kind::Request)?,
            ucx: self.ucx(target, size),
            shared_memory: match &self.layout.globals.shared_memory {
                Some(site) => Some(locate(target, site, |_| true)?),
                None => None,
            },
        })
    }

    fn ucx(&self, target: &Target<'_>, size: u32) -> Option<(Address, Address)> {
        let (memory, sites, at) = (target.memory, &self.layout.globals, &self.layout.addresses);
        let table = |device: Address| memory.pointer(device + at.table).ok();
        let is_device =
            |device| table(device).is_some_and(|it| memory.u32(it + at.count) == Ok(size));
        let endpoints = table(locate(target, &sites.device, is_device)?)? + at.entries;
        // An endpoint starts with its worker. Under another network module there is none.
        let (rank, _) = self.place_in_world(memory)?;
        let worker = |rank| {
            let endpoint = memory.pointer(endpoints + u64::from(rank) * at.entry_size);
            memory
                .pointer(endpoint.ok()?)
                .ok()
                .filter(|it| !it.is_null())
        };
        // `MPI_Finalize` frees every endpoint but those on which something is pending.
        let workers: HashSet<Address> = match self.world(memory).ok()?.is_null() {
            true => (0..size).filter_map(worker).collect(),
            false => worker(rank).into_iter().collect(),
        };
        let is_global =
            |at| (memory.pointer(at + FIRST_WORKER)).is_ok_and(|it| workers.contains(&it));
        Some((
            endpoints,
            locate(target, &sites.ucx, is_global)? + FIRST_WORKER,
        ))
    }

    /// The rank and the size of the world.
    pub fn place_in_world(&self, memory: &dyn Memory) -> Option<(u32, u32)> {
        let field = |offset| memory.u32(self.process + offset).ok();
        let (rank, size) = (field(RANK)?, field(SIZE)?);
        (field(0)? == INITIALIZED && rank < size).then_some((rank, size))
    }

    pub fn is_on_one_host(&self, memory: &dyn Memory) -> bool {
        memory.u32(self.process + HOSTS) == Ok(1)
    }

    /// Null once `MPI_Finalize` has run its callbacks, and in a program that has only sessions.
    pub fn world(&self, memory: &dyn Memory) -> Result<Address, Unreadable> {
        memory.pointer(self.process + self.layout.process.world)
    }
}
