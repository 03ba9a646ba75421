//! An MPI call in progress, and the one place where a rank waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger::{CallEntry, Posture, Site, Thread, Wait};

use crate::abi::{CommHandle, Status};
use crate::comm::Comm;
use crate::engine::{Engine, Outcome, RequestKey};
use crate::error::Result;
use crate::world::World;

/// How long a rank with a processor to itself looks for an answer before it sleeps.
const SPIN: Duration = Duration::from_micros(20);

pub struct Call<'a> {
    pub name: &'static str,
    site: Option<Site>,
    pub thread: &'a Thread,
    pub entry: CallEntry<'a>,
    /// The communicator whose error handler takes this call's error.
    pub subject: Option<(CommHandle, Arc<Comm>)>,
}

impl<'a> Call<'a> {
    pub fn enter(thread: &'a Thread, name: &'static str, site: Option<Site>) -> Self {
        // Reports call a large-count form by the plain name, as they do for a frame of a stack.
        let plain = name.strip_suffix("_c").unwrap_or(name);
        Self {
            name,
            site,
            thread,
            entry: thread.enter_from(site, plain, Wait::Unknown, Posture::Working),
            subject: None,
        }
    }

    /// The communicator that the call is on. Ask before checking any other argument, so that an
    /// error goes to its handler.
    pub fn on(&mut self, handle: CommHandle) -> Result<Arc<Comm>> {
        let comm = Comm::of(handle)?;
        self.subject = Some((handle, Arc::clone(&comm)));
        Ok(comm)
    }

    /// Sends the call's error to the handler of a request's or a message's communicator.
    pub fn concerns(&mut self, comm: Option<Arc<Comm>>) {
        let named = |(comm, world): (_, &World)| (world.communicators().handle_of(&comm), comm);
        self.subject = comm.zip(World::get().ok()).map(named);
    }

    /// Moves messages until `ready` gives a value, sleeping whenever there is nothing to do.
    pub fn block<T>(
        &mut self,
        mut ready: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        self.block_recording(|engine, _| ready(engine))
    }

    /// Like [`Call::block`], where `ready` also tells the ledger what the call still waits for.
    pub fn block_recording<T>(
        &mut self,
        mut ready: impl FnMut(&mut Engine, &mut CallEntry<'_>) -> Result<Option<T>>,
    ) -> Result<T> {
        let world = World::get()?;
        let doorbell = world.doorbell();
        loop {
            // Read first: whatever the engine then misses rings after this.
            let seen = doorbell.rings();
            let mut engine = world.engine();
            engine.progress(self.thread);
            if let Some(value) = ready(&mut engine, &mut self.entry)? {
                return Ok(value);
            }
            drop(engine);

            self.entry.set_posture(Posture::Asleep(seen));
            if !world.crowded {
                let start = Instant::now();
                while doorbell.rings() == seen && start.elapsed() < SPIN {
                    std::hint::spin_loop();
                }
            }
            doorbell.sleep_while(seen);
            self.entry.set_posture(Posture::Working);
        }
    }

    /// Moves messages once, and asks `ready` once.
    pub fn poll<T>(
        &mut self,
        ready: impl FnOnce(&mut Engine, &mut CallEntry<'_>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let world = World::get()?;
        let mut engine = world.engine();
        engine.progress(self.thread);
        let value = ready(&mut engine, &mut self.entry)?;
        drop(engine);
        if value.is_none() && world.crowded {
            std::thread::yield_now();
        }
        Ok(value)
    }

    /// Tells the ledger that the call waits for all of these requests.
    pub fn awaits(&mut self, keys: impl IntoIterator<Item = RequestKey>) -> Result {
        let mut engine = World::get()?.engine();
        for key in keys {
            engine.mark_awaited(key, &self.entry);
        }
        self.entry.set_wait(Wait::All);
        Ok(())
    }

    /// Waits for a request of the call's own, and frees it.
    pub fn conclude(&mut self, key: RequestKey) -> Result<Outcome> {
        let mut recorded = false;
        self.block_recording(|engine, entry| {
            let outcome = engine.outcome(key)?;
            if outcome.is_some() {
                engine.conclude(key);
            } else if !std::mem::replace(&mut recorded, true) {
                engine.mark_awaited(key, entry);
                entry.set_wait(Wait::All);
            }
            Ok(outcome)
        })
    }

    /// Like [`Call::conclude`], where the request's failure is the call's.
    pub fn finish(&mut self, key: RequestKey) -> Result<Status> {
        let outcome = self.conclude(key)?;
        outcome
            .failure
            .map_or(Ok(outcome.status), |(failure, _)| Err(failure))
    }

    /// Waits for the sends that the program has no request for, which must leave before it ends.
    pub fn finish_unattended_sends(&mut self) -> Result {
        let mut sends = World::get()?.engine().unattended_sends();
        // As a call of its own, or the rank would seem to have joined the collective that follows.
        self.thread.interrupt(|| {
            let mut call = Call::enter(self.thread, "MPI_Waitall", self.site);
            call.awaits(sends.iter().copied())?;
            call.block(|engine| {
                while sends
                    .pop_if(|key| !engine.is_unattended_send(*key))
                    .is_some()
                {}
                Ok(sends.is_empty().then_some(()))
            })
        })
    }
}
