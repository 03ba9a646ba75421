//! Reads MPICH's own structures, with no help from the library or its debug information.

mod communicators;
mod globals;
mod layout;
mod members;
mod partners;
mod pool;
mod requests;
mod threads;
mod traffic;
mod waits;

use std::collections::HashMap;

use snapshot::{Library, Phase, Rank, RequestId, ThreadLevel};

use self::communicators::{Comms, Table};
use self::globals::{Globals, Heaps};
use self::layout::{LAYOUTS, Layout};
use self::requests::{Copier, Queues, Work};
use self::waits::Waits;
use super::common::THREAD_LEVELS;
use super::ucx::Ucx;
use super::{CallReading, Copied, Missing, Reader, Reading, Target, ThreadView};
use crate::memory::{Address, Memory};

/// A reader for the process, or `None` unless it holds a build of MPICH that a layout fits.
pub(crate) fn open(target: &Target<'_>) -> Option<Result<Box<dyn Reader>, Missing>> {
    let text = |name| target.text(name, 64);
    let (version, device) = (text("MPII_Version_string")?, text("MPII_Version_device")?);
    let (globals, heaps) = LAYOUTS.iter().find_map(|layout| {
        let is_named = version.starts_with(&layout.version_prefix) && device == layout.device;
        let globals = Globals::find(target, is_named.then_some(layout)?)?;
        match globals.place_in_world(target.memory) {
            Some(_) => Some((globals, Some(globals.heaps(target)?))),
            None => Some((globals, None)),
        }
    })?;
    let transport = heaps.map(|heaps| {
        let shares_memory = globals.layout.shared_memory.is_some();
        match (heaps.ucx, shares_memory) {
            (Some(_), true) => "ch4:ucx and shared memory".to_owned(),
            (None, true) => "ch4:ofi and shared memory".to_owned(),
            (_, false) => device,
        }
    });
    Some(Ok(Box::new(Mpich {
        library: Library {
            name: "MPICH".into(),
            version: Some(version),
            transport,
        },
        globals,
        heaps,
        has_other_worlds: target.world.is_some(),
        ucx: Ucx::open(target).unwrap_or(Err(Missing::MpichNetwork)),
    })))
}

struct Mpich {
    library: Library,
    globals: Globals,
    /// `None` if MPI was not initialized when the reader was opened.
    heaps: Option<Heaps>,
    has_other_worlds: bool,
    ucx: Result<Ucx, Missing>,
}

impl Reader for Mpich {
    fn library(&self) -> Library {
        self.library.clone()
    }

    fn identity(&self, memory: &dyn Memory) -> Option<(Rank, u32)> {
        let (rank, size) = self.heaps.and(self.globals.place_in_world(memory))?;
        Some((Rank(rank), size))
    }

    fn copy(&self, memory: &dyn Memory) -> Result<Box<dyn Copied>, Missing> {
        let globals = &self.globals;
        let world = globals.world(memory)?;
        let states = (
            memory.u32(globals.process)?,
            memory.u32(globals.world_state)?,
        );
        let phase = match states {
            (0, 0) => Phase::BeforeInit,
            (0, _) => Phase::Finalized,
            (1, _) => Phase::Initializing,
            (_, 1) if world.is_null() => Phase::Finalizing,
            _ => Phase::Running,
        };
        let level = memory.u32(globals.thread_info)?;
        let mut levels = globals.layout.thread_levels.into_iter().zip(THREAD_LEVELS);
        let size = globals.place_in_world(memory).map(|(_, size)| size);
        Ok(Box::new(Held {
            phase,
            thread_level: size.and(levels.find(|it| it.0 == level)).map(|it| it.1),
            structures: size.map(|size| self.copy_structures(memory, world, size)),
        }))
    }
}

impl Mpich {
    fn copy_structures(
        &self,
        memory: &dyn Memory,
        world: Address,
        world_size: u32,
    ) -> Result<Structures, Missing> {
        let layout = self.globals.layout;
        let heaps = self.heaps.ok_or(Missing::InitializedDuringAttach)?;
        let comms = Comms::copy(memory, layout, &heaps, world)?;
        let copier = Copier {
            memory,
            layout,
            heaps: &heaps,
            comms: &comms,
            ucx: &self.ucx,
            is_on_one_host: self.globals.is_on_one_host(memory),
        };
        Ok(Structures {
            queues: copier.copy()?,
            layout,
            heaps,
            comms,
            world_size,
            has_other_worlds: self.has_other_worlds,
        })
    }
}

/// What was read while the rank was held.
struct Held {
    phase: Phase,
    thread_level: Option<ThreadLevel>,
    /// `None` outside the life of MPI.
    structures: Option<Result<Structures, Missing>>,
}

struct Structures {
    layout: &'static Layout,
    heaps: Heaps,
    comms: Comms,
    queues: Queues,
    world_size: u32,
    has_other_worlds: bool,
}

impl Copied for Held {
    fn describe(&self, memory: &dyn Memory, threads: &[ThreadView<'_>]) -> Reading {
        let mut reading = Reading::default();
        reading.state.phase = self.phase;
        reading.state.thread_level = self.thread_level;
        let mut waits = match &self.structures {
            Some(Ok(structures)) => Some(structures.describe(memory, threads, &mut reading)),
            Some(Err(missing)) => {
                reading.missing.push(missing.clone());
                None
            }
            None => None,
        };
        let is_finalizing = self.phase == Phase::Finalizing;
        let calls = threads.iter().filter_map(|thread| {
            Some(match (thread.call?, &mut waits) {
                ("MPI_Finalize", Some(waits)) if let Some(it) = waits.before_finalize(thread) => it,
                ("MPI_Finalize", _) if is_finalizing => threads::finalize(thread),
                (name, Some(waits)) => waits.read(thread, name),
                (name, None) => CallReading::unread(thread.tid, name),
            })
        });
        reading.calls = calls.collect();
        if let Some(waits) = waits {
            reading.communicators = waits.table.listed;
            reading.state.requests = waits.requests;
        }
        // The communicators that would give those messages a meaning are gone.
        reading.state.unexpected.take_if(|_| is_finalizing);
        reading
    }
}

impl Structures {
    /// Fills in all that does not depend on the threads' calls.
    fn describe<'a>(
        &'a self,
        memory: &'a dyn Memory,
        threads: &[ThreadView<'_>],
        reading: &mut Reading,
    ) -> Waits<'a> {
        let Queues {
            pending,
            unexpected,
            progress,
            is_congested,
            has_just_ended,
            missing,
        } = &self.queues;
        let mut table = Table {
            memory,
            layout: self.layout,
            heaps: &self.heaps,
            comms: &self.comms,
            world_size: self.world_size,
            listed: Vec::new(),
            ids: HashMap::new(),
        };
        if let Some(world) = self.comms.world() {
            table.id(world);
        }
        if self.has_other_worlds {
            table.list_all();
        }
        reading.state.neighbours = partners::neighbours(&mut table);
        let mut messages = Vec::new();
        for &inbound in unexpected.iter().flatten() {
            if let Some(message) = traffic::message(&mut table, inbound) {
                let announced = inbound.senders_request.map(|request| (request, message));
                reading.announcements.extend(announced);
                messages.push(message);
            }
        }
        for (id, pending) in (0..).map(RequestId).zip(pending) {
            if matches!(pending.work, Work::LocalSend { .. }) {
                reading.announced_sends.push((pending.address, id));
            }
        }
        reading.state.unexpected = unexpected.as_ref().map(|_| messages);
        reading.state.requests_complete = missing.is_none();
        reading.missing.extend(missing.clone());
        reading.state.congested = *is_congested;
        if *is_congested {
            reading.missing.push(Missing::MpichOutOfBuffers);
        }
        reading.progress = *progress;
        Waits {
            requests: traffic::requests(&mut table, pending),
            table,
            pending,
            has_just_ended: *has_just_ended,
            is_complete: missing.is_none(),
            is_alone: threads.iter().filter_map(|thread| thread.call).count() == 1,
        }
    }
}
