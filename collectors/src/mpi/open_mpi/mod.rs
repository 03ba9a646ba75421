//! Reads Open MPI's own structures, with no help from the library or its debug information.

mod arguments;
mod awaited;
mod communicators;
mod layout;
mod ob1;
mod objects;
mod partners;
mod pml;
mod requests;
#[cfg(test)]
mod tests;
mod ucx;
mod waits;

use snapshot::{CommId, Library, MpiState, Phase, Rank, ThreadLevel};

use self::awaited::Finder;
use self::communicators::Communicators;
use self::layout::Layout;
use self::objects::{Objects, inconsistent, layout_of};
use self::pml::{Queues, Traffic};
use self::requests::Requests;
use self::waits::Waits;
use super::common::THREAD_LEVELS;
use super::{CallReading, Copied, Missing, Reader, Reading, Target, ThreadView};
use crate::memory::{Address, Memory};
use crate::worlds::WorldPlace;

/// `ompi_mpi_state` once `MPI_Finalize` has run the callbacks of `MPI_COMM_SELF`.
const PAST_CALLBACKS: u32 = 4;

/// A reader for the process, or `None` if it does not hold Open MPI.
pub(crate) fn open(target: &Target<'_>) -> Option<Result<Box<dyn Reader>, Missing>> {
    let symbol = |name| target.address_of(name);
    symbol("ompi_mpi_comm_world")?;
    let (Some(state), Some(thread_level)) =
        (symbol("ompi_mpi_state"), symbol("ompi_mpi_thread_provided"))
    else {
        return Some(Err(unknown_build("state")));
    };
    let version = target.text("ompi_version_string", 64);
    let layout = version.as_ref().and_then(|it| layout_of(target, it));
    let mut known = layout.zip(Globals::find(target));
    let transport = known
        .as_ref()
        .and_then(|(layout, globals)| pml::selected(&Objects::new(target.memory, layout), globals));
    if let (Some((_, globals)), Some("ucx")) = (&mut known, transport.as_deref()) {
        globals.ucx = Some(ucx::Source::find(target));
    }
    let transport = transport.zip(known.as_ref()).map(|(name, (layout, _))| {
        pml::with_carriers(name, &Objects::new(target.memory, layout), target.symbols)
    });
    let library = Library {
        name: "Open MPI".into(),
        version,
        transport,
    };
    Some(Ok(Box::new(OpenMpi {
        library,
        state,
        thread_level,
        world: target.world.cloned(),
        known,
    })))
}

fn unknown_build(part: &str) -> Missing {
    Missing::UnknownOpenMpi { part: part.into() }
}

/// The library's variables that lead to everything else.
struct Globals {
    world: Address,
    null_communicator: Address,
    communicators: Address,
    windows: Address,
    files: Address,
    selected_pml: Address,
    send_requests: Address,
    receive_requests: Address,
    /// Looked for only if that pml is in use.
    ucx: Option<Result<ucx::Source, Missing>>,
}

impl Globals {
    fn find(target: &Target<'_>) -> Option<Self> {
        let symbol = |name| target.address_of(name);
        Some(Self {
            world: symbol("ompi_mpi_comm_world")?,
            null_communicator: symbol("ompi_mpi_comm_null")?,
            communicators: symbol("ompi_mpi_communicators")?,
            windows: symbol("ompi_mpi_windows")?,
            files: symbol("ompi_file_f_to_c_table")?,
            selected_pml: symbol("mca_pml_base_selected_component")?,
            send_requests: symbol("mca_pml_base_send_requests")?,
            receive_requests: symbol("mca_pml_base_recv_requests")?,
            ucx: None,
        })
    }
}

struct OpenMpi {
    library: Library,
    state: Address,
    thread_level: Address,
    world: Option<WorldPlace>,
    /// `None` for a build that no layout fits.
    known: Option<(&'static Layout, Globals)>,
}

fn phase_of(state: u32) -> Option<Phase> {
    Some(match state {
        0 => Phase::BeforeInit,
        1 => Phase::Initializing,
        2 => Phase::Running,
        3 | PAST_CALLBACKS => Phase::Finalizing,
        5 => Phase::Finalized,
        _ => return None,
    })
}

fn has_world(phase: Phase) -> bool {
    matches!(phase, Phase::Running | Phase::Finalizing)
}

impl Reader for OpenMpi {
    fn library(&self) -> Library {
        self.library.clone()
    }

    fn identity(&self, memory: &dyn Memory) -> Option<(Rank, u32)> {
        let (layout, globals) = self.known.as_ref()?;
        phase_of(memory.u32(self.state).ok()?).filter(|&phase| has_world(phase))?;
        communicators::place_in_world(&Objects::new(memory, layout), globals.world)
    }

    fn copy(&self, memory: &dyn Memory) -> Result<Box<dyn Copied>, Missing> {
        let state = memory.u32(self.state)?;
        let mut copy = Held {
            phase: phase_of(state).ok_or_else(|| unknown_build("state"))?,
            is_past_callbacks: state == PAST_CALLBACKS,
            world: self.world.clone(),
            ..Held::default()
        };
        if !has_world(copy.phase) {
            return Ok(Box::new(copy));
        }
        let level = memory.u32(self.thread_level)?;
        copy.thread_level = THREAD_LEVELS.get(level as usize).copied();
        copy.missing = self.copy_structures(memory, &mut copy).err();
        Ok(Box::new(copy))
    }
}

impl OpenMpi {
    /// Leaves in `copy` whatever was read before an error.
    fn copy_structures(&self, memory: &dyn Memory, copy: &mut Held) -> Result<(), Missing> {
        let known = self.known.as_ref();
        let (layout, globals) = known.ok_or_else(|| unknown_build("communicators and requests"))?;
        let objects = Objects::new(memory, layout);
        let comms = Communicators::copy(&objects, globals)?;
        let (_, comms) = copy.comms.insert((layout, comms));
        let name = pml::selected(&objects, globals).unwrap_or("unnamed".into());
        copy.queues = Some(match (name.as_str(), &globals.ucx) {
            ("ob1", _) => Box::new(ob1::Ob1::copy(&objects, globals, comms)?),
            ("ucx", Some(Ok(ucx))) => Box::new(ucx.copy(&objects)?),
            ("ucx", Some(Err(missing))) => return Err(missing.clone()),
            ("ucx", None) => return Err(Missing::PmlNotChosen),
            _ => return Err(Missing::UnknownPml { name }),
        });
        Ok(())
    }
}

/// What was read while the rank was held.
#[derive(Default)]
struct Held {
    phase: Phase,
    is_past_callbacks: bool,
    world: Option<WorldPlace>,
    thread_level: Option<ThreadLevel>,
    comms: Option<(&'static Layout, Communicators)>,
    queues: Option<Box<dyn Queues>>,
    missing: Option<Missing>,
}

impl Copied for Held {
    fn describe(&self, memory: &dyn Memory, threads: &[ThreadView<'_>]) -> Reading {
        let mut reading = Reading {
            state: MpiState {
                phase: self.phase,
                thread_level: self.thread_level,
                ..MpiState::default()
            },
            missing: self.missing.iter().cloned().collect(),
            ..Reading::default()
        };
        if let Some((layout, comms)) = &self.comms {
            let objects = Objects::new(memory, layout);
            match self.describe_structures(&objects, comms, threads, &mut reading) {
                Ok(()) => return reading,
                Err(missing) => reading.missing.push(missing),
            }
        }
        reading.calls = self.calls(threads, None, |it, name| CallReading::unread(it.tid, name));
        reading
    }
}

impl Held {
    fn describe_structures(
        &self,
        objects: &Objects<'_>,
        comms: &Communicators,
        threads: &[ThreadView<'_>],
        reading: &mut Reading,
    ) -> Result<(), Missing> {
        let members = comms.members(objects, self.world.as_ref())?;
        let queues = self.queues.as_ref();
        let traffic = match queues.map(|it| it.traffic(objects, comms, threads)) {
            Some(Ok(traffic)) => {
                reading.progress = traffic.progress;
                reading.missing.extend(traffic.lacks.clone());
                (reading.missing).extend(traffic.torn.then(|| inconsistent("requests")));
                traffic
            }
            Some(Err(missing)) => {
                reading.missing.push(missing);
                Traffic {
                    torn: true,
                    ..Traffic::default()
                }
            }
            None => Traffic::default(),
        };
        let mut waits = Waits {
            objects,
            comms,
            members: &members,
            traffic: &traffic,
            finder: Finder::new(objects, &traffic.pending),
            requests: Requests::new(objects, comms, &members, &traffic),
            is_alone: threads.iter().filter_map(|thread| thread.call).count() == 1,
        };
        reading.calls = self.calls(threads, comms.world, |thread, name| {
            waits.read(thread, name)
        });
        for emptying in threads.iter().filter_map(|it| waits.for_buffer(it)) {
            reading.calls.retain(|it| it.tid != emptying.tid);
            reading.calls.push(emptying);
        }
        reading.communicators = members.describe();
        reading.state.neighbours = partners::neighbours(objects, comms, &members);
        let is_whole = reading.missing.is_empty();
        waits
            .requests
            .describe(&members, is_whole, &mut reading.state);
        Ok(())
    }

    fn calls(
        &self,
        threads: &[ThreadView<'_>],
        world: Option<CommId>,
        mut read: impl FnMut(&ThreadView<'_>, &str) -> CallReading,
    ) -> Vec<CallReading> {
        let calls = threads.iter().filter_map(|thread| match thread.call? {
            "MPI_Finalize" if self.is_past_callbacks => Some(waits::finalize(thread, world)),
            name => Some(read(thread, name)),
        });
        calls.collect()
    }
}
