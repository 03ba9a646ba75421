//! Shows a rank's threads to its MPI reader, which says what each one's call waits for.

use snapshot::Missing;

use super::sample::ThreadSample;
use crate::arguments::{self, Chain};
use crate::image::AddressSpace;
use crate::memory::Memory;
use crate::mpi::{Copied, FrameView, Reading, ThreadView};
use crate::unwind::MachineFrame;
use crate::worlds::WorldPlace;

pub(super) struct CallReader<'a> {
    pub space: &'a AddressSpace,
    pub memory: &'a dyn Memory,
    pub job_size: u32,
    pub world: Option<&'a WorldPlace>,
}

impl CallReader<'_> {
    /// The calls move from the reading to their threads.
    pub fn read(
        &self,
        copied: &dyn Copied,
        threads: &mut [ThreadSample],
    ) -> Result<Reading, Missing> {
        let mut reading = self.describe(copied, threads, false)?;
        for call in reading.calls.drain(..) {
            let thread = threads.iter_mut().find(|it| it.number() == call.tid);
            if let Some(thread) = thread.filter(|it| !it.is_surely_outside_mpi()) {
                thread.call = Some(call);
            }
        }
        Ok(reading)
    }

    /// The same with the recorder in the place of the program.
    pub fn read_underlying(
        &self,
        copied: &dyn Copied,
        threads: &mut [ThreadSample],
    ) -> Option<Reading> {
        let mut reading = self.describe(copied, threads, true).ok()?;
        for call in reading.calls.drain(..) {
            let thread = threads.iter_mut().find(|it| it.number() == call.tid)?;
            thread.add_underlying(call);
        }
        Some(reading)
    }

    fn describe(
        &self,
        copied: &dyn Copied,
        threads: &[ThreadSample],
        is_beneath: bool,
    ) -> Result<Reading, Missing> {
        self.in_the_jobs_numbers(copied.describe(self.memory, &self.views(threads, is_beneath)))
    }

    pub fn in_the_jobs_numbers(&self, mut reading: Reading) -> Result<Reading, Missing> {
        reading.check_is_within(self.job_size)?;
        if let Some(world) = self.world {
            reading.renumber(world);
        }
        Ok(reading)
    }

    /// A reader that `is_beneath` a recorder sees only the frames beneath that.
    pub fn views<'a>(&self, threads: &'a [ThreadSample], is_beneath: bool) -> Vec<ThreadView<'a>> {
        let depth = |call: &[MachineFrame]| match is_beneath {
            true => super::underlying::depth(call),
            false => Some(call.len()),
        };
        let views = threads.iter().map(|thread| {
            let frames = thread.frames();
            let call = thread.stack_call.as_ref();
            let call = call.and_then(|it| Some((&*it.name, depth(&frames[..it.depth])?)));
            let arguments = call.and_then(|(name, depth)| {
                let chain = Chain::new(frames, self.space, self.memory);
                arguments::recover(&chain, self.memory, name, depth)
            });
            let in_call = 0..call.map_or(0, |(_, depth)| depth);
            ThreadView {
                tid: thread.number(),
                call: call.map(|(name, _)| name),
                frames: in_call.map(|index| view(frames, index)).collect(),
                arguments: arguments.unwrap_or_default(),
                context: thread.context.as_ref(),
            }
        });
        views.collect()
    }
}

fn view(frames: &[MachineFrame], index: usize) -> FrameView<'static> {
    let frame = &frames[index];
    // A signal handler may have its own stack, with other threads' between it and this one.
    let caller = frames.get(index + 1).filter(|it| it.is_calling());
    FrameView {
        symbol: frame.symbol(),
        stack: frame.registers.sp..caller.unwrap_or(frame).registers.sp,
        saved_registers: frame.saved_registers().collect(),
    }
}
