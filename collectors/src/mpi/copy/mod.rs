//! Reads the state of any MPI library, by calling its public functions in a copy of the rank.

mod calls;
mod communicators;
mod contexts;
mod frames;
mod learn;
mod library;
mod marks;
mod messages;
mod partners;
mod places;
mod pools;
mod requests;
mod rest;
mod shape;
mod trial;

use snapshot::calls::Kind;
use snapshot::{Phase, Rank, Tid};

use self::calls::Calls;
pub use self::communicators::CONTEXT_BITS;
use self::communicators::Communicators;
use self::library::{Answer, Library, OUT, STATUS, mpi};
pub use self::requests::Shapes;
pub use self::rest::Runners;
use super::common::THREAD_LEVELS;
use super::{CallReading, Missing, Reading, ThreadView};
use crate::memory::{Address, Symbols};
use crate::mpi::abi::Family;
use crate::sandbox::{Sandbox, Stop};

/// How many places in a waiting loop are tried.
const MOST_MOMENTS: usize = 12;

/// What is known of the rank without asking.
pub struct Subject<'a> {
    pub symbols: &'a dyn Symbols,
    pub threads: &'a [ThreadView<'a>],
    /// Of a thread that may call MPI.
    pub thread_pointer: Address,
    /// The threads that wait, rather than work.
    pub at_rest: &'a [Tid],
    pub rank: Rank,
    pub world_size: u32,
}

pub fn read(
    sandbox: &mut Sandbox<'_>,
    runners: &mut Runners,
    subject: &Subject<'_>,
    shapes: &Shapes,
) -> Result<Reading, Missing> {
    let read = Library::open(sandbox, subject.symbols, subject.thread_pointer)
        .and_then(|mut library| subject.read(&mut library, runners, shapes));
    match read {
        Ok(Ok(mut reading)) => {
            reading
                .missing
                .extend(sandbox.is_spent().then_some(Missing::CopyOverran));
            Ok(reading)
        }
        Ok(Err(missing)) => Err(missing),
        Err(Stop::Crashed | Stop::Exit(_)) => Err(Missing::CopyCrashed),
        Err(Stop::Asleep | Stop::Spinning | Stop::Working | Stop::Spent) => {
            Err(Missing::CopyOverran)
        }
    }
}

impl Subject<'_> {
    fn read(
        &self,
        library: &mut Library,
        runners: &mut Runners,
        shapes: &Shapes,
    ) -> Answer<Result<Reading, Missing>> {
        let mut reading = Reading::default();
        reading.state.phase = self.phase(library)?;
        if reading.state.phase != Phase::Running {
            reading.calls = self.calls(|_, name| snapshot::Call::named(name));
            // It may have given up its communicators, but still knows which threads count.
            if reading.state.phase == Phase::Finalizing {
                reading.state.thread_level = library.attempt(thread_level).flatten();
            }
            return Ok(Ok(reading));
        }
        find_free_moment(library, runners)?;
        let world = library.constants.world;
        let (rank, size) = (
            library.number("Comm_rank", world)?,
            library.number("Comm_size", world)?,
        );
        if (rank as u32, size as u32) != (self.rank.0, self.world_size) {
            let (launched, world) = (self.world_size.into(), size as u32 as u64);
            return Ok(Err(Missing::OtherWorld { launched, world }));
        }
        reading.state.thread_level = thread_level(library)?;
        library.let_errors_return();
        let mut comms = Communicators::list(library, self.world_size)?;
        reading.state.unexpected = library.attempt(|it| messages::unreceived(it, &comms.all));
        library.keep_changes();
        if reading.state.unexpected.is_none() {
            reading.missing.push(Missing::CopyHidMessages);
        }
        reading.state.neighbours = partners::graphs(library, &comms.all);
        let mut calls = Calls {
            neighbours: &reading.state.neighbours,
            library,
            comms: &mut comms,
            shapes,
            own: self.rank,
            requests: Vec::new(),
        };
        reading.calls = self.calls(|thread, name| calls.read(thread, name));
        reading.state.requests = calls.requests;
        reading.communicators = comms.listed;
        Ok(Ok(reading))
    }

    fn phase(&self, library: &mut Library) -> Answer<Phase> {
        let mut calls = self
            .threads
            .iter()
            .filter_map(|it| it.call)
            .map(snapshot::calls::of);
        Ok(
            match calls.find(|it| matches!(it.kind, Kind::Init | Kind::Finalize)) {
                Some(call) if call.kind == Kind::Init => Phase::Initializing,
                Some(_) => Phase::Finalizing,
                None if library.setting("Finalized")? != 0 => Phase::Finalized,
                None if library.setting("Initialized")? == 0 => Phase::BeforeInit,
                None => Phase::Running,
            },
        )
    }

    fn calls(
        &self,
        mut read: impl FnMut(&ThreadView<'_>, &str) -> snapshot::Call,
    ) -> Vec<CallReading> {
        let calls = self.threads.iter().filter_map(|thread| {
            let reading = match thread.call? {
                "MPI_Finalize" => CallReading::finalize(thread.tid, None, false),
                name => CallReading {
                    call: read(thread, name),
                    ..CallReading::unread(thread.tid, name)
                },
            };
            Some(reading.polling_if(self.at_rest.contains(&thread.tid)))
        });
        calls.collect()
    }
}

/// A waiting loop may hold the library's lock for most of each pass.
fn find_free_moment(library: &mut Library, runners: &mut Runners) -> Answer<()> {
    let (any, world) = (library.wildcards(), library.constants.world);
    let probe = |it: &mut Library| {
        mpi!(
            it,
            "Iprobe",
            any.any_source,
            any.any_tag,
            world,
            OUT,
            STATUS
        )
    };
    for _ in 0..MOST_MOMENTS {
        if library.attempt(probe).is_some() {
            break;
        }
        runners.advance(library.sandbox)?;
        library.keep_changes();
    }
    Ok(())
}

fn thread_level(library: &mut Library) -> Answer<Option<snapshot::ThreadLevel>> {
    let numbers = match library.constants.family {
        Family::Standard => [0, 1024, 2048, 4096],
        Family::Mpich | Family::OpenMpi => [0, 1, 2, 3],
    };
    let level = library.setting("Query_thread")?;
    Ok(numbers
        .into_iter()
        .zip(THREAD_LEVELS)
        .find(|it| it.0 == level)
        .map(|it| it.1))
}
