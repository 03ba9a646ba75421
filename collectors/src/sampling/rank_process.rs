//! What is learnt about a rank's process once, and kept between samples.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use itertools::Itertools;
use snapshot::{Library, MOST_RANKS, Missing, Pid, Rank};

use super::detours::Detours;
use super::error_handling::ErrorHandling;
use crate::context::Meter;
use crate::image::{AddressSpace, Image};
use crate::memory::{Address, Symbols};
use crate::mpi::{self, Reader, Target};
use crate::process::Exposed;
use crate::python::Interpreter;
use crate::worlds::WorldPlace;

const MOST_WORKERS: usize = 8;
const RANKS_FOR_A_WORKER: usize = 4;

/// What a hold must keep for a rank's copy.
#[derive(Default)]
pub(super) struct CopyPages {
    /// In address order.
    pub pages: Vec<Address>,
    /// They include those that questions touch.
    pub serve_questions: bool,
}

/// How a rank can be read.
#[derive(Default)]
pub(super) enum Access {
    #[default]
    Tracing,
    Ledger(Untraced),
    None,
}

pub(super) struct Untraced {
    pub exposed: Arc<Exposed>,
    pub detours: Detours,
}

pub(super) struct RankProcess {
    pub rank: Rank,
    pub pid: Pid,
    pub image: Arc<dyn Image>,
    pub access: Access,
    /// As [`confirm_ranks`] last gave it.
    pub world_size: u32,
    /// Present in a job of several worlds.
    pub world: Option<WorldPlace>,
    pub space: Option<AddressSpace>,
    /// `None` if MPI state is not wanted.
    pub reader: Option<Result<Box<dyn Reader>, Missing>>,
    /// A verdict may rest on its samples, so whatever could end a wait is read too.
    pub wants_proof: bool,
    /// Where `reader` reads a recorder, the reader of the library beneath it.
    pub underlying: Option<Box<dyn Reader>>,
    pub error_handling: ErrorHandling,
    /// `None` if it runs no Python.
    pub python: Option<Result<Interpreter, Missing>>,
    pub meter: Meter,
    /// What a hold must copy for its variables. `None` if they are not wanted.
    pub variable_pages: Option<Vec<Address>>,
    pub copy: CopyPages,
    /// Its library, which has no table, has been seen to be up.
    pub is_past_init: bool,
    /// The rank and world size that the MPI library itself holds.
    pub identity: Option<(Rank, u32)>,
}

impl RankProcess {
    pub fn new(rank: Rank, pid: Pid, image: Arc<dyn Image>) -> Self {
        Self {
            rank,
            pid,
            image,
            access: Access::default(),
            world_size: MOST_RANKS,
            world: None,
            space: None,
            reader: None,
            wants_proof: false,
            underlying: None,
            error_handling: ErrorHandling::default(),
            python: None,
            meter: Meter::default(),
            variable_pages: None,
            copy: CopyPages::default(),
            is_past_init: false,
            identity: None,
        }
    }

    pub fn is_traceable(&self) -> bool {
        matches!(self.access, Access::Tracing)
    }

    pub fn untraced(&self) -> Option<&Untraced> {
        match &self.access {
            Access::Ledger(untraced) => Some(untraced),
            Access::Tracing | Access::None => None,
        }
    }

    /// Forgets how it was read.
    pub fn start_afresh(&mut self) {
        self.access = Access::default();
        (self.reader, self.underlying, self.identity) = (None, None, None);
        self.is_past_init = false;
    }

    /// Does all that needs no hold. Until MPI is initialized, libraries are still being loaded.
    pub fn prepare(&mut self, wants_mpi_state: bool, size: u32) {
        // The recorder opens its ledger only after the library has come up.
        if (self.identity.is_some() || self.is_past_init)
            && (self.has_ledger() || !self.space.as_ref().is_some_and(expects_ledger))
        {
            return;
        }
        let is_alive = self.read_address_space().is_some();
        let Some(symbols) = self.space.as_ref().filter(|_| is_alive && wants_mpi_state) else {
            return;
        };
        let memory = &*self.image.memory();
        let target = Target::within(self.world.as_ref(), size, memory, symbols);
        let reader = mpi::open_reader(&target).unwrap_or(Err(Missing::NoLibrary));
        self.identity = reader
            .as_ref()
            .ok()
            .and_then(|reader| reader.identity(memory));
        self.reader = Some(reader);
        if self.wants_proof {
            self.error_handling = ErrorHandling::of(symbols, memory);
            let opened = self.has_ledger().then(|| mpi::open_structures(&target));
            self.underlying = opened.flatten().and_then(Result::ok);
        }
    }

    /// To follow a copy of a live rank. Had it opened a ledger since [`Self::prepare`], the copy
    /// would show a rank that runs MPI without one.
    pub fn confirm_reader(&self) -> Result<(), Missing> {
        match &self.space {
            Some(space) if !self.has_ledger() => {
                mpi::ledger::confirm_unused(space, &*self.image.memory())
            }
            _ => Ok(()),
        }
    }

    /// `None` once the process is gone.
    pub fn read_address_space(&mut self) -> Option<&AddressSpace> {
        let space = AddressSpace::of(self.image.clone())?;
        self.python = Interpreter::find(&space, &*self.image.memory());
        Some(self.space.insert(space))
    }

    /// Its rank in its own `MPI_COMM_WORLD`.
    pub fn own_rank(&self) -> Rank {
        Rank(self.rank.0 - self.world.as_ref().map_or(0, |it| it.first))
    }

    pub fn job_size(&self) -> u32 {
        self.world
            .as_ref()
            .map_or(self.world_size, |it| it.job_size)
    }

    pub fn has_ledger(&self) -> bool {
        matches!(&self.reader, Some(Ok(reader)) if reader.is_ledger())
    }

    /// Whether it is sure to make no MPI call that a ledger would not show.
    pub fn hides_no_call(&self) -> bool {
        let is_yet_to_start = |space: &AddressSpace| match space.address_of("MPI_Init") {
            // No preloaded library can come between a program and an MPI that is linked into it.
            Some(entry) if space.is_in_executable(entry) => false,
            Some(_) => expects_ledger(space) && self.identity.is_none(),
            None => true,
        };
        let space = self.space.as_ref().filter(|_| self.is_traceable());
        self.has_ledger() || space.is_some_and(is_yet_to_start)
    }

    /// For a process whose MPI state is not wanted.
    pub fn look_up_library(&self, size: u32) -> Option<Library> {
        let reader = mpi::open_reader(&Target {
            memory: &*self.image.memory(),
            symbols: self.space.as_ref().filter(|_| self.reader.is_none())?,
            world_size: size,
            world: None,
        });
        Some(reader?.ok()?.library())
    }

    pub fn library(&self) -> Option<Library> {
        Some(self.reader.as_ref()?.as_ref().ok()?.library())
    }
}

/// How many threads pay off for so many ranks.
pub(super) fn workers_for(ranks: usize) -> usize {
    let processors = thread::available_parallelism().map_or(1, usize::from);
    (ranks / RANKS_FOR_A_WORKER).clamp(1, processors.min(MOST_WORKERS))
}

pub(super) fn in_parallel<T>(
    items: impl Iterator<Item = T> + Send,
    workers: usize,
    work: impl Fn(T) + Sync,
) {
    let queue = Mutex::new(items);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..workers {
            // A thread that cannot be started leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

pub(super) fn expects_ledger(space: &AddressSpace) -> bool {
    let mut names = ledger::SYMBOLS.iter();
    names.any(|name| space.address_of(name).is_some())
}

/// Checks the launcher's numbering against MPI's own, and gives the size of the world.
///
/// MPI's is taken if it is consistent. Otherwise a rank that disagrees loses its MPI state, whose
/// peers would be other ranks than they seem.
pub(super) fn confirm_ranks(processes: &mut [RankProcess], launched: u32) -> u32 {
    let identities: Option<Vec<_>> = processes.iter().map(|process| process.identity).collect();
    let consistent = identities.filter(|all| {
        processes.iter().all(|process| process.world.is_none())
            && all.iter().map(|(_, size)| size).all_equal()
            && all.iter().all_unique()
            && all
                .iter()
                .all(|(rank, size)| rank.0 < *size && *size <= MOST_RANKS)
    });
    let size = consistent
        .as_ref()
        .and_then(|all| all.first())
        .map_or(launched, |&(_, size)| size);
    for process in processes {
        let size = process.world.as_ref().map_or(size, |it| it.size);
        process.world_size = size;
        match process.identity {
            Some((rank, _)) if consistent.is_some() => process.rank = rank,
            Some(identity) if identity != (process.own_rank(), size) => {
                let (launched, world) = (size.into(), identity.1.into());
                process.reader = Some(Err(Missing::OtherWorld { launched, world }));
            }
            _ => {}
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{LiveImage, Pages};

    #[test]
    fn a_lone_rank_is_not_believed_that_its_world_is_past_the_limit() {
        for (claimed, believed) in [(9, 9), (MOST_RANKS, MOST_RANKS), (MOST_RANKS + 1, 4)] {
            let image = Arc::new(LiveImage::new(Pid(7), Pages::open));
            let mut processes = [RankProcess::new(Rank(1), Pid(7), image)];
            processes[0].identity = Some((Rank(1), claimed));
            assert_eq!(confirm_ranks(&mut processes, 4), believed);
            let has_lost_its_state = matches!(processes[0].reader, Some(Err(_)));
            assert_eq!(has_lost_its_state, claimed != believed);
        }
    }
}
