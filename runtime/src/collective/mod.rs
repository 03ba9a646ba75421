//! Collectives, each planned as a list of steps and then carried out by the engine.
//!
//! Every collective synchronizes, and its messages match only those of the same call with the same
//! root. So ranks that disagree stay in the calls in which they disagree.

mod algorithms;
mod job;
mod party;
mod rooted;
mod steps;
mod trees;

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ledger::{Operation, Text, Thread, Wait};

use crate::call::Call;
use crate::comm::Comm;
use crate::engine::{Engine, RequestKey, Task};
use crate::error::{Error, Result};
use crate::memory::{Buffer, Scratch};
use crate::region::{Region, Staged};
use crate::world::World;
pub use job::Job;
use party::Party;
pub use rooted::Root;
use steps::Step;

/// One rank's part in one collective.
///
/// It names ranks by their *place*. On an intracommunicator that is the rank. On an
/// intercommunicator both groups have places, in an order on which they agree.
pub struct Plan {
    comm: Arc<Comm>,
    pub party: Party,
    name: &'static str,
    record: ledger::Collective,
    tag: u32,
    steps: VecDeque<Step>,
    started: Vec<RequestKey>,
    scratch: Vec<Scratch>,
    inputs: Vec<Staged>,
    outputs: Vec<Staged>,
    /// The first thing that went wrong. The plan goes on, so that no other rank is left waiting.
    failure: Option<Error>,
}

impl Plan {
    /// Counts the collective. Nothing may fail between this and [`Self::run`] or [`Self::start`].
    pub fn enter(call: &mut Call<'_>, comm: &Arc<Comm>, root: Option<Root>) -> Self {
        Self::named(call.name, comm, root)
    }

    fn named(name: &'static str, comm: &Arc<Comm>, root: Option<Root>) -> Self {
        let record = ledger::Collective {
            context: comm.context,
            sequence: comm.entry().enter_collective(),
            root: root.and_then(|root| root.in_world(comm)),
        };
        // Some members of an intercommunicator are not told the root.
        let known_to_all = record.root.filter(|_| comm.remote.is_none());
        let mut signature = DefaultHasher::new();
        (name.strip_suffix("_c").unwrap_or(name), known_to_all).hash(&mut signature);
        // In the ledger, only the tag tells these messages from those of another collective.
        (comm.context, record.sequence).hash(&mut signature);
        Self {
            comm: Arc::clone(comm),
            party: Party::of(comm),
            name,
            record,
            tag: signature.finish() as u32 >> 1,
            steps: VecDeque::new(),
            started: Vec::new(),
            scratch: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            failure: None,
        }
    }

    /// Zeroed memory that lasts as long as the plan.
    pub fn scratch(&mut self, len: usize) -> Buffer {
        self.scratch.push_mut(Scratch::new(len)).buffer()
    }

    /// The region's data, packed.
    pub fn input(&mut self, region: &Region) -> Buffer {
        self.inputs.push_mut(region.to_send()).buffer()
    }

    /// Room for what will be the region's data when the plan ends.
    pub fn output(&mut self, region: &Region) -> Buffer {
        self.outputs.push_mut(region.to_receive()).buffer()
    }

    pub fn inputs(&mut self, regions: &[Region]) -> Vec<Buffer> {
        regions.iter().map(|region| self.input(region)).collect()
    }

    pub fn outputs(&mut self, regions: &[Region]) -> Vec<Buffer> {
        regions.iter().map(|region| self.output(region)).collect()
    }

    /// Carries the plan out, and tells the ledger that the call is in it.
    pub fn run(&mut self, call: &mut Call<'_>) -> Result {
        let thread = call.thread;
        call.entry.set_wait(Wait::Collective(self.record));
        let outcome = call.block(|engine| Ok(self.advance(engine, thread)?.then_some(())));
        thread.note_progress();
        outcome
    }

    /// Waits for requests outside the plan, and tells the ledger that the call is in it meanwhile.
    pub fn wait_for(&self, call: &mut Call<'_>, keys: &[RequestKey]) -> Result {
        call.awaits(keys.iter().copied())?;
        call.entry.set_wait(Wait::Collective(self.record));
        for &key in keys {
            call.block(|engine| Ok(engine.outcome(key)?.map(drop)))?;
        }
        Ok(())
    }

    /// Has the engine carry the plan out, as a request.
    pub fn start(self, call: &Call<'_>) -> Result<RequestKey> {
        Ok(self.start_on(&mut World::get()?.engine(), call.thread))
    }

    pub fn start_on(self, engine: &mut Engine, thread: &Thread) -> RequestKey {
        let operation = Operation::Collective(Text::new(self.name), self.record);
        engine.start_task(thread, &Arc::clone(&self.comm), operation, Box::new(self))
    }
}
