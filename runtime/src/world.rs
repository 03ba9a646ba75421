//! The state of an initialized process.

use std::env;
use std::ffi::c_int;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ledger::{Phase, Process, ThreadLevel};

use crate::comm::Communicators;
use crate::engine::Engine;
use crate::error::{Class, Result};
use crate::record::{self, LEDGER};
use crate::shared::{Doorbell, Shared};
use crate::system;
use ledger::launch::{MAX_RANKS, MEMORY_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE, Standing};

static WORLD: OnceLock<World> = OnceLock::new();

pub struct World {
    pub shared: Shared,
    pub thread_level: ThreadLevel,
    pub main_thread: u32,
    /// There are more ranks than processors, so a waiting rank should give way at once.
    pub crowded: bool,
    rank: u32,
    size: u32,
    finalized: AtomicBool,
    engine: Mutex<Engine>,
    communicators: Mutex<Communicators>,
}

/// A panic ends the process, so no lock is ever found poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl World {
    pub fn initialize(thread_level: ThreadLevel) -> Result {
        if Self::is_initialized() {
            return Err(Class::Other.because("MPI has been initialized before"));
        }
        // The process may have forked since the library was loaded.
        record::share();
        let (shared, rank, size) = join_job()
            .map_err(|cause| Class::Other.because(format!("cannot join the job: {cause}")))?;
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let world = WORLD.get_or_init(|| Self {
            shared,
            thread_level,
            main_thread: system::thread_id(),
            crowded: size as usize > processors,
            rank,
            size,
            finalized: AtomicBool::new(false),
            engine: Mutex::new(Engine::new(shared, rank)),
            communicators: Mutex::new(Communicators::new(rank, size)),
        });
        world.enter_phase(Phase::Running);
        Ok(())
    }

    pub fn is_initialized() -> bool {
        WORLD.get().is_some()
    }

    pub fn is_finalized() -> bool {
        WORLD
            .get()
            .is_some_and(|world| world.finalized.load(Ordering::Acquire))
    }

    pub fn get() -> Result<&'static Self> {
        match WORLD.get() {
            None => Err(Class::Other.because("MPI_Init has not been called")),
            Some(_) if Self::is_finalized() => {
                Err(Class::Other.because("MPI_Finalize has been called"))
            }
            Some(world) => Ok(world),
        }
    }

    pub fn enter_phase(&self, phase: Phase) {
        let process = Process {
            phase,
            rank: Some(self.rank),
            size: self.size,
            thread_level: Some(self.thread_level),
            doorbell: Some(self.doorbell().address()),
            ..record::before_init()
        };
        LEDGER.describe_process(&process);
        ledger::check_in(&process, phase);
        if phase == Phase::Finalized {
            self.finalized.store(true, Ordering::Release);
            self.shared.set_standing(self.rank, Standing::Finalized);
        }
    }

    pub fn doorbell(&self) -> &Doorbell {
        &self.shared.inbox(self.rank).doorbell
    }

    pub fn engine(&self) -> MutexGuard<'_, Engine> {
        lock(&self.engine)
    }

    pub fn communicators(&self) -> MutexGuard<'_, Communicators> {
        lock(&self.communicators)
    }

    pub fn say(text: &str) {
        let rank = env::var(RANK_VARIABLE).unwrap_or_else(|_| "0".to_owned());
        // One write, so that the lines of several ranks stay apart.
        let line = format!("mpiwhy: rank {rank}: {text}\n");
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    /// Says why, and exits in a way that makes the launcher end the other ranks.
    pub fn abort(reason: &str, status: c_int) -> ! {
        Self::say(reason);
        if let Some(world) = WORLD.get() {
            world.shared.set_standing(world.rank, Standing::Aborted);
        }
        system::exit_now(status)
    }
}

/// The job's memory, this process's rank, and the number of ranks.
fn join_job() -> std::io::Result<(Shared, u32, u32)> {
    use std::io::Error;
    if env::var_os(MEMORY_VARIABLE).is_none() {
        return Ok((Shared::alone()?, 0, 1));
    }
    let number = |name: &str, limit: u32| {
        let number = env::var(name).ok().and_then(|text| text.parse().ok());
        let number = number.filter(|&number: &u32| number < limit);
        number.ok_or_else(|| Error::other(format!("{name} is not as mpiwhy mpiexec set it")))
    };
    let size = number(SIZE_VARIABLE, MAX_RANKS + 1)?;
    let rank = number(RANK_VARIABLE, size)?;
    let shared = Shared::join(number(MEMORY_VARIABLE, c_int::MAX as u32)? as c_int, size)?;
    system::die_with_parent();
    if !shared.set_standing(rank, Standing::Initialized) {
        return Err(Error::other("another process has been this rank"));
    }
    match shared.absentee() {
        Some(rank) => Err(Error::other(format!(
            "rank {rank} exited without calling MPI_Init"
        ))),
        None => Ok((shared, rank, size)),
    }
}
